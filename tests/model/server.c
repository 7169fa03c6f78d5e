#define _POSIX_C_SOURCE 200809L
#include "server.h"
#ifndef _WIN32
#include <sys/wait.h>
#endif

enum { SPANS = 4 };

pipeline pipelines[PIPELINES];
uint64_t queues[QUEUES];
int64_t next_step;

static devices devices_in_use;
static request *slots[SLOTS]; /* the requests that any thread may pick up */
static struct {
    stagetimer_span span;
    binding to;
    open_scope open; /* `open.to` is NULL while it is not in use */
} spans[SPANS];

place outside_requests(void) {
    static binding nobody = {.timing = STAGETIMER_HOST};
    return (place){.to = &nobody};
}

request *hold(request *held) {
    if (held) {
        held->holders++;
    }
    return held;
}

void wait_for_queues(void) {
    for (int i = 0; i < QUEUES; i++) {
        advance(higher(queues[i], fake_now(NULL)) - fake_now(NULL));
    }
}

/* Under a profile, a finish may wait for the queue to place the device's times, after the request's clock has
 * stopped. The ledger knows nothing of that wait, so it is made to be none. */
static void before_a_finish(const pipeline *owner) {
    if (owner->mode) {
        wait_for_queues();
    }
}

static void finish(request *finished) {
    const stagetimer_outcome outcome = one_in(5) ? (stagetimer_outcome)below(3) : STAGETIMER_SUCCEEDED;
    if (finished->is_explicit && !finished->is_finished) {
        before_a_finish(finished->owner);
        const uint64_t end = fake_now(NULL);
        stagetimer_finish(finished->timer, outcome);
        request_finished(finished, outcome, end);
    }
}

static void let_go(request *held) {
    if (held && !--held->holders) {
        finish(held);
        check_request(held);
        stagetimer_destroy(held->timer);
        free(held);
    }
}

static void let_go_of_members(const binding *to) {
    for (int i = 0; i < to->count; i++) {
        let_go(to->members[i]);
    }
}

static void offer(request *offered) {
    request **slot = &slots[below(SLOTS)];
    request *earlier = *slot;
    *slot = hold(offered);
    let_go(earlier);
}

static request *new_request(pipeline *owner) {
    request *made = calloc(1, sizeof *made);
    made->timer = stagetimer_request(owner->timer, NULL);
    request_began(made, owner, true);
    return made;
}

/* ---- Scopes and blocks ---- */

/* A window of steps may close, and be written, when any scope begins or ends. */
static void before_a_scope(const binding *to) {
    if (to->owner && to->owner->mode == WINDOW) {
        wait_for_queues();
    }
}

uint64_t end_scope(const open_scope *scope) {
    before_a_scope(scope->to);
    return scope_ends(scope);
}

int choose_name(place at) {
    before_a_scope(at.to);
    return one_in(3) && !at.is_in_step ? STEP : 3 * at.depth + (int)below(3);
}

place inside_scope(place at, const open_scope *scope, int name) {
    at.scope = scope;
    at.depth++;
    at.is_in_step |= name == STEP;
    return at;
}

stagetimer_scope push_scope(int name) {
    return name == STEP  ? stagetimer_push_step(next_step++)
           : is_op(name) ? stagetimer_push_op(name_of(name), one_in(2) ? "[[4]]" : NULL)
                         : stagetimer_push(name_of(name));
}

/* Often the first open one, so that tasks meet in one request. */
static request *pick_member(const pipeline *owner) {
    request *picked = slots[below(SLOTS)];
    for (int i = 0; i < SLOTS && (!picked || picked->owner != owner || picked->is_finished) && !one_in(8);
         i++) {
        picked = slots[i];
    }
    return picked;
}

void choose_use(block *use, int which, bool always_batch) {
    binding *to = &use->to;
    *use = (block){.count = one_in(3) ? 1 : 1 + below(MAX_MEMBERS)};
    if (!always_batch && one_in(6)) {
        use->count = 1;
        use->timers[0] = stagetimer_totals(pipelines[which].timer);
        to->owner = &pipelines[which];
        return;
    }
    for (size_t i = 0; i < use->count; i++) {
        request *picked = pick_member(&pipelines[which]);
        bool is_new = picked && picked->owner == &pipelines[which];
        use->timers[i] = is_new ? picked->timer : NULL;
        for (int earlier = 0; earlier < to->count; earlier++) {
            is_new = is_new && to->members[earlier] != picked;
        }
        if (is_new) {
            to->members[to->count++] = hold(picked);
        }
    }
    to->owner = to->count ? &pipelines[which] : NULL;
    to->is_off = !to->count;
    to->is_batch = always_batch || use->count > 1;
}

/* A USE of what the task is charging already only goes on with that block. */
place use_began(block *use, place at) {
    const binding *outer = at.to;
    binding *to = &use->to;
    binding_began(to);
    if (outer->count && to->count && outer->owner != to->owner) {
        scope_began(&use->row, at.to, at.scope, OTHER_PIPELINE);
        at.scope = &use->row;
    }
    for (int i = 0; i < to->count; i++) {
        at.is_in[to->owner - pipelines] = true;
    }
    const bool goes_on = to->owner && to->owner == outer->owner && !to->is_batch && !outer->is_batch &&
                         to->members[0] == outer->members[0];
    at.to = goes_on ? at.to : to;
    at.bindings++;
    return at;
}

/* A forward's first sync lies inside the other pipeline's op, so the caller has waited for the queues. */
place forward_began(block *forward, place at, int which) {
    request *started = hold(calloc(1, sizeof *started));
    *forward = (block){.to = {.owner = &pipelines[which], .members = {started}, .count = 1},
                       .started = started,
                       .outcome = one_in(5) ? STAGETIMER_FAILED : STAGETIMER_SUCCEEDED,
                       .was_skipped = suspensions > 0};
    started->timer = stagetimer_retain(stagetimer_current());
    request_began(started, &pipelines[which], false);
    stagetimer_set_outcome(started->timer, forward->outcome);
    at = use_began(forward, at);
    offer(started);
    return at;
}

void block_ends(block *ending) {
    request *started = ending->started;
    if (started) {
        const bool has_device = started->timing != STAGETIMER_HOST;
        before_a_finish(started->owner);
        if (ending->row.to) {
            wait_for_queues();
        }
        started->lost_time |= has_device && (ending->was_skipped || suspensions);
        ending->earliest_end =
            has_device && !ending->was_skipped && !suspensions ? work_done_at() : fake_now(NULL);
        if (started->timing == STAGETIMER_EVENTS) {
            started->owner->device_busy_until = higher(started->owner->device_busy_until, work_done_at());
        }
    }
    if (ending->row.to) {
        scope_ends(&ending->row);
    }
}

void block_ended(block *ended) {
    if (ended->started) {
        request_finished(ended->started, ended->outcome, ended->earliest_end);
    }
    let_go_of_members(&ended->to);
}

/* ---- Values, spans, and stages that were measured elsewhere ---- */

/* A count that may be negative. It is given only inside a stage of the same block. */
static void accept_or_reject(place at) {
    const double amount = (double)below(10) - 4;
    const open_scope *stage = at.scope;
    while (stage && stage->to == at.to && (is_op(stage->name) || stage->name == STEP)) {
        stage = stage->outer;
    }
    if (stage && stage->to == at.to) {
        stagetimer_count("accepted", amount);
        count_accepted(at.to, stage->name, amount);
    }
}

static void give_value(const binding *to) {
    const uint32_t kind = below(4);
    const double amount = 1 + below(100);
    if (kind == 0) {
        stagetimer_mark("first_token");
        give_mark(to);
    } else if (kind == 1) {
        advance(MS(1)); /* so that one level is the latest */
        stagetimer_gauge("level", amount);
        give_level(to, amount);
    } else {
        stagetimer_count("tokens", amount);
        count_tokens(to, amount);
    }
}

static void end_span(int which) {
    if (spans[which].open.to) {
        scope_ends(&spans[which].open);
        stagetimer_end(&spans[which].span);
        spans[which].open.to = NULL;
        let_go_of_members(&spans[which].to);
    }
}

/* The rows of a worker's request that ran two calls of one stage, and then idled for 1 ms. */
static void add_remote_stages(stagetimer *timer, const binding *to) {
    const uint64_t ms = below(3);
    const uint64_t now = fake_now(NULL);
    const stagetimer_stage rows[] = {{"forward", 1, MS(3 * ms + 2), MS(2), MS(3 * ms + 2), MS(3 * ms + 2),
                                      .last_end_ns = (int64_t)MS(3 * ms + 2)},
                                     {name_of(REMOTE_STAGE), 2, MS(3 * ms), MS(3 * ms), MS(ms), MS(2 * ms),
                                      .depth = 1, .first_start_ns = MS(1),
                                      .last_end_ns = (int64_t)MS(3 * ms + 1)}};
    const bool is_under = one_in(2);
    row stage = one_call(now - MS(3 * ms + 1), now - MS(1));
    stage.calls = 2;
    stage.min_ns = MS(ms);
    stage.max_ns = MS(2 * ms);
    EXPECT_EQ(stagetimer_add_stages(timer, is_under ? name_of(REMOTE) : NULL, rows, 2), STAGETIMER_OK);
    charge(to, REMOTE_STAGE, stage);
    if (is_under) {
        charge(to, REMOTE, one_call(now - MS(3 * ms + 2), now));
    }
}

/* For the request, batch or totals that the task is charging. It is no part of that block. */
static void time_elsewhere(const binding *current) {
    const int which = (int)below(SPANS);
    binding to = *current;
    memset(to.is_cut, 0, sizeof to.is_cut);
    end_span(which);
    if (!to.owner) {
        return;
    }
    if (one_in(4)) {
        const uint64_t ns = MS(below(4));
        stagetimer_add(stagetimer_current(), name_of(ADDED), ns);
        charge(&to, ADDED, one_call(fake_now(NULL) - ns, fake_now(NULL)));
    } else if (one_in(3)) {
        add_remote_stages(stagetimer_current(), &to);
    } else {
        for (int i = 0; i < to.count; i++) {
            hold(to.members[i]);
        }
        spans[which].to = to;
        spans[which].span = stagetimer_begin(stagetimer_current(), name_of(SPAN));
        scope_began(&spans[which].open, &spans[which].to, NULL, SPAN);
    }
}

/* ---- What an operator or another part of the server does meanwhile ---- */

static void change_settings(pipeline *changed) {
    const uint32_t change = below(4);
    if (change == 0 && devices_in_use == CHANGING_DEVICES) {
        changed->timing = (stagetimer_timing)below(3);
        stagetimer_set_timing(changed->timer, changed->timing);
    } else if (change == 1 && devices_in_use == CHANGING_DEVICES) {
        stagetimer_set_device(changed->timer, two_queue_device());
    } else if (change == 2) {
        stagetimer_set_measures(changed->timer,
                                one_in(4) ? STAGETIMER_MEASURE_CPU | STAGETIMER_MEASURE_MEMORY : 0);
    } else {
        stagetimer_set_log(changed->timer, capture_log, NULL);
    }
}

/* The child starts from nothing, and serves a request of its own, whatever the other threads were in the
 * middle of. */
static void fork_and_serve(const pipeline *served) {
#ifndef _WIN32
    int status = 0;
    fflush(NULL);
    if (!fork()) {
        page scraped = {NULL, NULL, 0};
        scrape(&scraped, served->timer);
        /* A clock that is a hook cannot be read during a fork, so there the calls keep the parent's time. */
        EXPECT(sum_of(&scraped, "stage_seconds_total", "", "") == 0 || clock_is_a_hook());
        stagetimer_profile_discard(served->timer);
        stagetimer *own = stagetimer_request(served->timer, "child");
        {
            STAGETIMER_USE(own);
            STAGETIMER_OP("work");
            advance(MS(7));
        }
        stagetimer_finish(own, STAGETIMER_SUCCEEDED);
        EXPECT_EQ(stage_of(own, "work").total_ns, MS(7));
        EXPECT_EQ(stagetimer_requests(served->timer, STAGETIMER_SUCCEEDED), 1);
        EXPECT_EQ(stage_of(stagetimer_totals(served->timer), "forward").calls, 1);
        EXPECT_EQ(stage_of(stagetimer_totals(served->timer), "step").calls, 0);
        _exit(0);
    }
    EXPECT(wait(&status) > 0 && status == 0);
#endif
    (void)served;
}

static void look_after_request(request *picked) {
    static const char *const late_labels[] = {"", "small", "large"};
    char text[256];
    if (one_in(3)) {
        finish(picked);
    } else if (one_in(2) && !picked->group) {
        const char *label = late_labels[below(3)];
        stagetimer_set_label(picked->timer, "size", label);
        picked->has_label = picked->is_finished ? picked->has_label : *label != '\0';
    } else {
        stagetimer_format_table(picked->timer, text, sizeof text);
        stagetimer_format_open(picked->timer, text, sizeof text);
        check_request(picked);
    }
}

static void reset(pipeline *chosen) {
    stagetimer_reset(one_in(2) ? chosen->timer : stagetimer_totals(chosen->timer));
    settle_open_calls(chosen);
    forget_page(&chosen->since_reset.scraped);
    memset(&chosen->since_reset, 0, sizeof chosen->since_reset);
}

static void look_at_pipeline(pipeline *chosen) {
    const uint32_t action = below(16);
    if (action < 5) {
        check_metrics(chosen);
    } else if (action < 9 && !suspensions) {
        check_totals(chosen);
    } else if (action < 12) {
        check_summary(chosen);
    } else if (action == 12 && !suspensions) {
        reset(chosen);
    } else if (action == 13) {
        fork_and_serve(chosen);
    }
}

static void interfere(pipeline *chosen) {
    request *picked = slots[below(SLOTS)];
    const uint32_t action = below(40);
    if (action < 12) {
        offer(new_request(chosen));
    } else if (action < 28 && picked) {
        look_after_request(picked);
    } else if (action < 32) {
        change_settings(chosen);
    } else if (action < 34 && chosen->mode) {
        wait_for_queues();
        stop_and_check_profile(chosen);
    } else if (action < 36 && !chosen->mode) {
        start_some_profile(chosen, picked && picked->owner == chosen && !picked->is_finished ? picked : NULL);
    } else if (action >= 36) {
        look_at_pipeline(chosen);
    }
}

void do_something(place at) {
    const uint32_t action = below(12);
    if (action < 3) {
        advance(MS(below(3)));
    } else if (action < 5) {
        *here.idle_at = work_done_at() + MS(below(5));
    } else if (action < 8) {
        give_value(at.to);
        accept_or_reject(at);
    } else if (action == 8 && at.to->count && at.depth && one_in(6)) {
        check_metrics(at.to->owner); /* while a request is in some stage */
    } else if (action == 8) {
        time_elsewhere(at.to);
    } else {
        interfere(&pipelines[below(PIPELINES)]);
    }
}

static void put_marker_in_each_queue(stagetimer *timer) {
    const workplace own = here;
    for (int i = 0; i < QUEUES; i++) {
        here = (workplace){fake_now, advance, &queues[i], i};
        STAGETIMER_USE(stagetimer_totals(timer));
        STAGETIMER_SCOPE("tie");
    }
    here = own;
    stagetimer_reset(timer);
}

/* Each pipeline has two requests at once from the start, so that a scope with no binding is unattributed. */
void open_server(devices given) {
    const bool with_devices = given != NO_DEVICES;
    const stagetimer_desc desc = fake_desc();
    devices_in_use = given;
    has_steady_devices = given == STEADY_DEVICES;
    stagetimer_configure(stagetimer_default(), &desc);
    advance(MS(1)); /* or the counter would have no rate yet */
    for (int i = 0; i < PIPELINES; i++) {
        pipelines[i].timer = fake_clock_timer();
        pipelines[i].timing = with_devices ? (stagetimer_timing)i : STAGETIMER_HOST;
        if (with_devices) {
            stagetimer_set_device(pipelines[i].timer, two_queue_device());
            stagetimer_set_timing(pipelines[i].timer, pipelines[i].timing);
            put_marker_in_each_queue(pipelines[i].timer);
        }
        slots[i] = hold(new_request(&pipelines[i]));
        slots[PIPELINES + i] = hold(new_request(&pipelines[i]));
    }
}

void close_server(void) {
    int warned_of_pops = 0;
    destroy_handlers();
    for (int i = 0; i < SPANS; i++) {
        end_span(i);
    }
    for (int i = 0; i < SLOTS; i++) {
        let_go(slots[i]);
    }
    wait_for_queues();
    for (pipeline *each = pipelines; each < pipelines + PIPELINES; each++) {
        if (each->mode) {
            stop_and_check_profile(each);
        }
        check_metrics(each);
        check_totals(each);
        check_summary(each);
        EXPECT_HAS(formatted(stagetimer_format_open, each->timer), "\"requests\":[]");
        warned_of_pops += each->has_warned_of_pop;
        forget_page(&each->since_reset.scraped);
        stagetimer_destroy(each->timer);
    }
    check_rows(stagetimer_unattributed(), &unattributed, true);
    EXPECT_EQ(occurrences(logged(), "was never popped"), warned_of_pops + unattributed_missed_pop);
    EXPECT(next_step > 50);
    EXPECT_EQ(live_markers(), 0);
}
