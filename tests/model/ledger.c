#include "ledger.h"

int suspensions;
bool has_steady_devices;
totals unattributed;
bool unattributed_missed_pop;
open_scope *open_scopes[MAX_OPEN];
int open_count;
static request *open_requests[MAX_OPEN];
static int open_request_count;
__thread const void *running_handler;

static const void *this_task(void) {
    return running_handler ? running_handler : &here;
}

const char *name_of(int name) {
    static const char *const names[NAMES] = {
        "a0",  "b0", "op0", "a1",  "b1",   "op1",   "a2",    "b2",     "op2",    "a3",       "b3",
        "op3", "a4", "b4",  "op4", "step", "queue", "added", "remote", "worker", "Pipeline", "forward"};
    return names[name];
}

bool is_op(int name) {
    return name < STEP ? name % 3 == 2 : name == OTHER_PIPELINE;
}

const char *label_of(int group) {
    static const char *const labels[GROUPS] = {"", "512", "1024"};
    return labels[group];
}

row one_call(uint64_t start, uint64_t end) {
    const uint64_t ns = end - start;
    return (row){.calls = 1,
                 .host_ns = ns,
                 .reported_ns = ns,
                 .min_ns = ns,
                 .max_ns = ns,
                 .first_start = start,
                 .last_end = end};
}

static row call_until(const open_scope *scope, uint64_t end) {
    row call = one_call(scope->start, end - scope->paused_ns);
    call.last_end = end;
    call.paused_ns = scope->paused_ns;
    return call;
}

void add_call(totals *sum, int name, row call) {
    row *to = &sum->rows[name];
    to->min_ns = to->calls ? lower(to->min_ns, call.min_ns) : call.min_ns;
    to->max_ns = higher(to->max_ns, call.max_ns);
    to->first_start = to->calls ? lower(to->first_start, call.first_start) : call.first_start;
    to->last_end = higher(to->last_end, call.last_end);
    to->batch_size = (unsigned)higher(to->batch_size, call.batch_size);
    to->not_popped |= call.not_popped;
    to->calls += call.calls;
    to->host_ns += call.host_ns;
    to->paused_ns += call.paused_ns;
    to->reported_ns += call.reported_ns;
}

/* A batch gives nothing to a member that has finished. Returns NULL for one that gets nothing. */
static request *payer(const binding *to, int i) {
    return to->is_cut[i] || (to->is_batch && to->members[i]->is_finished) ? NULL : to->members[i];
}

bool charges(const binding *to, const request *member) {
    for (int i = 0; i < to->count; i++) {
        if (payer(to, i) == member) {
            return true;
        }
    }
    return false;
}

/* A batch is timed in the most exact way that any member has, and those come first in the enum. */
void binding_began(binding *began) {
    began->timing = began->owner && !began->count ? began->owner->timing : STAGETIMER_HOST;
    for (int i = 0; i < began->count; i++) {
        began->timing = (stagetimer_timing)lower(began->timing, began->members[i]->timing);
    }
}

static stagetimer_timing timing_of(const open_scope *scope) {
    return is_op(scope->name) || scope->name == SPAN ? STAGETIMER_HOST : scope->to->timing;
}

void scope_began(open_scope *scope, binding *to, const open_scope *outer, int name) {
    *scope = (open_scope){.to = to,
                          .outer = outer,
                          .name = name,
                          .start = fake_now(NULL),
                          .device_start = work_done_at(),
                          .was_skipped = suspensions > 0,
                          .task = this_task()};
    EXPECT(open_count < MAX_OPEN);
    open_scopes[open_count++] = scope;
    if (timing_of(scope) == STAGETIMER_EVENTS && !has_steady_devices) {
        to->owner->has_unclear_seconds = true;
    }
}

static uint64_t so_far_ns(const open_scope *scope) {
    const uint64_t now = fake_now(NULL) - scope->paused_ns;
    if (timing_of(scope) != STAGETIMER_EVENTS) {
        return now - scope->start;
    }
    return scope->was_skipped ? 0 : now - lower(scope->device_start, now);
}

/* The metrics split a batch's time among the members that have not finished, or among all if none is left.
 * Work for no request has no labels. */
static void share_out(const binding *to, int name, double ns) {
    labelled *groups = to->owner->since_reset.groups;
    int sharers = 0;
    for (int i = 0; i < to->count; i++) {
        sharers += payer(to, i) != NULL;
    }
    groups[0].stage_ns[name] += to->count ? 0 : ns;
    for (int i = 0; i < to->count; i++) {
        groups[to->members[i]->group].stage_ns[name] += !sharers       ? ns / to->count
                                                        : payer(to, i) ? ns / sharers
                                                                       : 0;
    }
}

static void settle(open_scope *scope) {
    if (!scope->has_ended && !(suspensions && timing_of(scope) == STAGETIMER_EVENTS)) {
        share_out(scope->to, scope->name, (double)(so_far_ns(scope) - scope->settled_ns));
        scope->settled_ns = so_far_ns(scope);
    }
}

void settle_open_calls(pipeline *owner) {
    for (int i = 0; i < open_count; i++) {
        if (open_scopes[i]->to->owner == owner) {
            settle(open_scopes[i]);
        }
    }
    for (int i = 0; i < open_request_count; i++) {
        request *open = open_requests[i];
        const uint64_t ns = fake_now(NULL) - open->start - open->paused_ns;
        if (open->owner == owner) {
            owner->since_reset.groups[open->group].stage_ns[FORWARD] += (double)(ns - open->settled_ns);
            open->settled_ns = ns;
        }
    }
}

/* A step that the device timed ends on the device. One that ends before the last has no interval, and if its
 * true end is not known, then neither has the next. */
static void follow_step(request *member, row call) {
    const uint64_t end = call.device_end ? call.device_end : call.last_end;
    member->has_marked_step |= call.is_marked;
    member->has_unclear_intervals |= call.is_marked && !has_steady_devices;
    member->owner->since_reset.has_unclear_intervals |= member->has_unclear_intervals;
    if (end == NEVER || end < member->last_step_end) {
        member->has_gap |= end == NEVER || !call.device_end;
        return;
    }
    if (member->steps++ && !member->has_gap) {
        labelled *group = &member->owner->since_reset.groups[member->group];
        const bool brought_token = !member->is_unsuccessful || member->is_finished;
        group->intervals += brought_token;
        group->interval_ns += brought_token ? end - member->last_step_end : 0;
        member->longest_interval_ns = higher(member->longest_interval_ns, end - member->last_step_end);
    }
    member->last_step_end = end;
    member->has_gap = false;
}

static void charge_member(const binding *to, request *member, int name, row call) {
    /* Added rows keep the batch sizes that they come with. */
    call.batch_size = to->is_batch && name != REMOTE && name != REMOTE_STAGE ? (unsigned)to->count : 0;
    add_call(&member->charged, name, call);
    if (name == STEP) {
        follow_step(member, call);
    }
}

/* The totals get a call once. */
static void charge_pipeline(const binding *to, int name, row call) {
    add_call(&to->owner->since_reset.all, name, call);
    share_out(to, name, (double)call.reported_ns - (double)call.settled_ns);
}

void charge(const binding *to, int name, row call) {
    for (int i = 0; i < to->count; i++) {
        if (payer(to, i)) {
            charge_member(to, to->members[i], name, call);
        }
    }
    if (to->owner) {
        charge_pipeline(to, name, call);
        to->owner->has_warned_of_pop |= call.not_popped && !to->count;
    } else if (!to->is_off) {
        add_call(&unattributed, name, call);
        unattributed_missed_pop |= call.not_popped;
    }
}

/* A scope's time comes off the self time of the request's innermost scope around it on the same task. */
static void cover_outer_scope(const open_scope *scope, request *member, uint64_t ns) {
    const open_scope *outer = scope->outer;
    while (outer && !charges(outer->to, member)) {
        outer = outer->outer;
    }
    if (outer) {
        member->inner_ns[outer->name] += ns;
    }
}

/* Returns its time on the host. */
uint64_t scope_ends(const open_scope *scope) {
    const binding *to = scope->to;
    const stagetimer_timing timing = timing_of(scope);
    const bool lost_time = timing != STAGETIMER_HOST && (scope->was_skipped || suspensions);
    row call = call_until(scope, timing == STAGETIMER_SYNC && !suspensions ? work_done_at() : fake_now(NULL));
    int at = 0;
    while (open_scopes[at] != scope) {
        at++;
    }
    open_scopes[at] = open_scopes[--open_count];
    call.not_popped = scope->not_popped;
    call.settled_ns = scope->settled_ns;
    if (scope->has_ended) {
        return 0;
    }
    if (timing == STAGETIMER_EVENTS) {
        call.reported_ns = lost_time ? call.host_ns : work_done_at() - scope->device_start - scope->paused_ns;
        call.is_marked = true;
        call.device_end = lost_time ? 0 : work_done_at();
        to->owner->device_busy_until = higher(to->owner->device_busy_until, work_done_at());
    }
    charge(to, scope->name, call);
    for (int i = 0; i < to->count; i++) {
        request *member = to->members[i];
        cover_outer_scope(scope, member, payer(to, i) ? call.host_ns : 0);
        member->lost_time |= lost_time && !member->is_finished;
        member->may_have_lost_time |= timing == STAGETIMER_EVENTS && !member->is_finished;
    }
    if (to->owner && scope->name != SPAN) {
        trace(scope, call.last_end);
    }
    return to->is_off ? 0 : call.host_ns;
}

/* In a batch, the pipeline gets a count for each member that does. Otherwise it gets the count once. */
void count_tokens(const binding *to, double amount) {
    if (!to->owner) {
        return;
    }
    if (!to->count) {
        to->owner->since_reset.groups[0].tokens += amount;
    }
    for (int i = 0; i < to->count; i++) {
        request *member = to->members[i];
        member->tokens += payer(to, i) ? amount : 0;
        to->owner->since_reset.groups[member->group].tokens += payer(to, i) || !to->is_batch ? amount : 0;
    }
}

void count_accepted(const binding *to, int stage, double amount) {
    for (int i = 0; i < to->count; i++) {
        labelled *group = &to->owner->since_reset.groups[to->members[i]->group];
        group->accepted[stage] += payer(to, i) || !to->is_batch ? amount : 0;
    }
}

void give_level(const binding *to, double level) {
    if (to->owner) {
        double *highest = &to->owner->since_reset.highest_level;
        *highest = level > *highest ? level : *highest;
        to->owner->since_reset.latest_level = level;
    }
    for (int i = 0; i < to->count; i++) {
        if (payer(to, i) && level > to->members[i]->level) {
            to->members[i]->level = level;
        }
    }
}

void give_mark(const binding *to) {
    for (int i = 0; i < to->count; i++) {
        if (payer(to, i) && to->members[i]->first_token < 0) {
            to->members[i]->first_token = (double)(fake_now(NULL) - to->members[i]->start);
        }
    }
}

void pause_task(uint64_t ns) {
    for (int i = 0; i < open_count; i++) {
        open_scopes[i]->paused_ns +=
            open_scopes[i]->task == this_task() && open_scopes[i]->name != SPAN ? ns : 0;
    }
    for (int i = 0; i < open_request_count; i++) {
        open_requests[i]->paused_ns += open_requests[i]->task == this_task() ? ns : 0;
    }
}

void request_began(request *began, pipeline *owner, bool is_explicit) {
    static int made;
    EXPECT(open_request_count < MAX_OPEN);
    open_requests[open_request_count++] = began;
    began->owner = owner;
    began->timing = owner->timing;
    began->start = fake_now(NULL);
    began->is_explicit = is_explicit;
    began->task = is_explicit ? NULL : this_task();
    began->flight = owner->mode == FLIGHT ? owner->profiles : 0;
    began->first_token = -1;
    began->group = (int)below(GROUPS);
    began->has_label = began->group > 0;
    snprintf(began->id, sizeof began->id, "r%d", ++made);
    stagetimer_set_id(began->timer, began->id);
    if (began->has_label) {
        stagetimer_set_label(began->timer, "size", label_of(began->group));
    }
}

/* A finish counts the request's open scopes and spans up to now. Their blocks give it nothing afterwards. It
 * waits for the device only for the scopes of its own task. One with markers counts from when the device
 * began it. */
static void clip_open_scopes(request *finished) {
    const uint64_t now = fake_now(NULL);
    for (int i = 0; i < open_count; i++) {
        open_scope *scope = open_scopes[i];
        if (charges(scope->to, finished)) {
            row call = call_until(scope, now);
            const bool is_asked = scope->task == this_task() && !suspensions;
            if (is_asked && timing_of(scope) != STAGETIMER_HOST && !scope->was_skipped) {
                EXPECT_EQ(work_done_at(), fake_now(NULL));
            }
            call.is_marked = timing_of(scope) == STAGETIMER_EVENTS;
            if (call.is_marked && (suspensions || scope->was_skipped)) {
                finished->lost_time = true;
            } else if (call.is_marked) {
                call.reported_ns = so_far_ns(scope);
                call.device_end = scope->device_start <= now ? now : NEVER;
                finished->has_unclear_cut |= !is_asked && !has_steady_devices;
            }
            charge_member(scope->to, finished, scope->name, call);
            cover_outer_scope(scope, finished, call.host_ns);
            if (scope->name == SPAN && !scope->to->is_batch) {
                call.settled_ns = scope->settled_ns;
                charge_pipeline(scope->to, SPAN, call);
                scope->has_ended = true;
            } else if (scope->to->is_batch) {
                settle(scope);
            }
        }
    }
    for (int i = 0; i < open_count; i++) {
        binding *to = open_scopes[i]->to;
        for (int member = 0; member < to->count; member++) {
            to->is_cut[member] |= to->members[member] == finished;
        }
    }
}

/* Under a suspension, whether the device had answered already is up to the library. */
void request_finished(request *finished, stagetimer_outcome outcome, uint64_t earliest_end) {
    pipeline *owner = finished->owner;
    const binding alone = {.owner = owner, .members = {finished}, .count = 1};
    const bool incomplete = is_incomplete(finished->timer);
    const uint64_t latency_ns = stage_of(finished->timer, "forward").total_ns;
    row forward = one_call(finished->start, finished->start + latency_ns);
    int at = 0;
    while (open_requests[at] != finished) {
        at++;
    }
    open_requests[at] = open_requests[--open_request_count];
    forward.settled_ns = finished->settled_ns;
    finished->is_unsuccessful = outcome != STAGETIMER_SUCCEEDED;
    clip_open_scopes(finished);
    owner->since_reset.has_unclear_shares |= suspensions && finished->may_have_lost_time;
    finished->has_unclear_intervals |= suspensions && finished->has_marked_step;
    owner->since_reset.has_unclear_intervals |= finished->has_unclear_intervals;
    EXPECT(incomplete == finished->lost_time || (incomplete && suspensions && finished->may_have_lost_time));
    for (int name = 0; name < FORWARD && finished->has_unclear_cut && !incomplete; name++) {
        row *cut = &finished->charged.rows[name];
        const uint64_t ns = (uint64_t)(stagetimer_seconds(finished->timer, name_of(name)) * 1e9 + 0.5);
        if (!is_op(name)) {
            EXPECT_BETWEEN(ns, cut->reported_ns, cut->reported_ns + cut->host_ns);
            cut->reported_ns = ns;
        }
    }
    finished->is_finished = true;
    check_rows(finished->timer, &finished->charged, !incomplete && !suspensions);
    check_self_times(finished);
    forward.reported_ns = (uint64_t)(stagetimer_seconds(finished->timer, "forward") * 1e9 + 0.5);
    EXPECT_BETWEEN(latency_ns + finished->paused_ns, earliest_end - finished->start,
                   fake_now(NULL) - finished->start);
    EXPECT_EQ(forward.reported_ns, latency_ns);
    charge_pipeline(&alone, FORWARD, forward);
    check_flight(finished, outcome == STAGETIMER_FAILED);
    owner->incomplete += incomplete;
    owner->since_reset.outcomes[outcome]++;
    owner->since_reset.labelled += finished->has_label && outcome == STAGETIMER_SUCCEEDED;
    for (int name = 0; name < FORWARD && outcome == STAGETIMER_SUCCEEDED; name++) {
        const row *charged = &finished->charged.rows[name];
        owner->has_warned_of_pop |= charged->not_popped;
        if (!incomplete && charged->calls && !is_op(name)) {
            owner->since_reset.runs[name]++;
            owner->since_reset.sum_ns[name] += charged->reported_ns;
            owner->since_reset.max_ns[name] = higher(owner->since_reset.max_ns[name], charged->reported_ns);
        }
    }
}
