#include "ledger.h"

enum { SLOW_MS = 40, WINDOW_STEPS = 3 };

int suspensions;
totals unattributed;
static const open_scope *open_scopes[MAX_OPEN];
static int open_count;

const char *name_of(int name) {
    static const char *const names[NAMES] = {"a0",  "b0", "op0", "a1",  "b1", "op1", "a2",  "b2",
                                             "op2", "a3", "b3",  "op3", "a4", "b4",  "op4", "step"};
    return names[name];
}

bool is_op(int name) {
    return name % 3 == 2;
}

static void add(totals *sum, int name, uint64_t host_ns, uint64_t reported_ns) {
    sum->calls[name]++;
    sum->host_ns[name] += host_ns;
    sum->reported_ns[name] += reported_ns;
}

/* A batch is timed as its first member is. */
static stagetimer_timing timing_of(const open_scope *scope) {
    return scope->to.count && !is_op(scope->name) ? scope->to.members[0]->timing : STAGETIMER_HOST;
}

void scope_began(open_scope *scope, const binding *to, int name) {
    *scope = (open_scope){*to, name, fake_now(NULL), work_done_at(), suspensions > 0};
    EXPECT(open_count < MAX_OPEN);
    open_scopes[open_count++] = scope;
}

static void trace(const open_scope *scope, uint64_t end) {
    pipeline *owner = scope->to.members[0]->owner;
    add(&owner->traced, scope->name, end - (scope->start > owner->origin ? scope->start : owner->origin), 0);
}

/* Returns its time on the host. */
uint64_t scope_ends(const open_scope *scope) {
    const stagetimer_timing timing = timing_of(scope);
    const uint64_t end = timing == STAGETIMER_SYNC && !suspensions ? work_done_at() : fake_now(NULL);
    const bool lost_time = timing != STAGETIMER_HOST && (scope->was_skipped || suspensions);
    const uint64_t ns = end - scope->start;
    int at = 0;
    while (open_scopes[at] != scope) {
        at++;
    }
    open_scopes[at] = open_scopes[--open_count];
    for (int i = 0; i < scope->to.count; i++) {
        request *member = scope->to.members[i];
        add(&member->charged, scope->name, ns,
            timing == STAGETIMER_EVENTS && !lost_time ? work_done_at() - scope->device_start : ns);
        member->lost_time |= lost_time && !member->is_finished;
        member->may_have_lost_time |= timing == STAGETIMER_EVENTS && !member->is_finished;
    }
    if (scope->to.count) {
        trace(scope, end);
    } else if (!scope->to.is_off) {
        add(&unattributed, scope->name, ns, ns);
    }
    return scope->to.is_off ? 0 : ns;
}

void check_totals(stagetimer *timer, const totals *expected, bool with_reported) {
    stagetimer_stage stages[NAMES + 4] = {{0}};
    const size_t count = stagetimer_stages(timer, stages, NAMES + 4);
    for (int name = 0; name < NAMES; name++) {
        stagetimer_stage found = {0};
        for (size_t i = 0; i < count; i++) {
            found = !strcmp(stages[i].name, name_of(name)) ? stages[i] : found;
        }
        EXPECT_EQ(found.calls, expected->calls[name]);
        EXPECT_EQ(found.total_ns, expected->host_ns[name]);
        EXPECT(found.self_ns <= found.total_ns && found.min_ns <= found.max_ns &&
               found.max_ns <= found.total_ns);
        if (with_reported && found.calls && !is_op(name)) {
            EXPECT_EQ(stagetimer_seconds(timer, name_of(name)) * 1e9 + 0.5, expected->reported_ns[name]);
        }
    }
}

void check_request(const request *checked) {
    check_totals(checked->timer, &checked->charged, false);
    EXPECT_EQ(stagetimer_value(checked->timer, "forward", "tokens"), checked->tokens);
    EXPECT_EQ(stagetimer_value(checked->timer, "forward", "level"), checked->level);
    EXPECT_EQ(stagetimer_value(checked->timer, "forward", "first_token") * 1e6 + 0.5,
              checked->first_token < 0 ? 0 : checked->first_token / 1e3);
}

void request_began(request *began, pipeline *owner, bool is_explicit) {
    static int made;
    began->owner = owner;
    began->timing = owner->timing;
    began->start = fake_now(NULL);
    began->is_explicit = is_explicit;
    began->flight = owner->mode == FLIGHT ? owner->profiles : 0;
    began->first_token = -1;
    snprintf(began->id, sizeof began->id, "r%d", ++made);
    stagetimer_set_id(began->timer, began->id);
}

static const char *trace_of(const char *id, const char *mode) {
    static char path[128];
    snprintf(path, sizeof path, "logs/%s-%s-global-rank0.trace.json", id, mode);
    return path;
}

/* Reading the trace checks that each of its tracks is nested. */
static totals take_trace(const char *path) {
    totals found = {0};
    for (int ops = 0; ops < 2; ops++) {
        for (const char *line = outline(path, ops ? "op" : "stage"); *line; line = strchr(line, '\n') + 1) {
            for (int name = 0; name < NAMES; name++) {
                if (!strncmp(line, name_of(name), strlen(name_of(name)))) {
                    add(&found, name, MS(strtoull(strchr(line, '+') + 1, NULL, 10)), 0);
                }
            }
        }
    }
    EXPECT_EQ(remove(path), 0);
    return found;
}

/* A request's own file has its scopes that have ended, and those that are open. */
static void check_flight(const request *flown, uint64_t ns, bool has_failed) {
    const char *path = trace_of(flown->id, "full_stages");
    if (flown->flight != flown->owner->profiles || flown->owner->mode != FLIGHT ||
        (ns <= MS(SLOW_MS) && !has_failed)) {
        return;
    }
    totals expected = flown->charged;
    for (int i = 0; i < open_count; i++) {
        for (int member = 0; member < open_scopes[i]->to.count; member++) {
            expected.calls[open_scopes[i]->name] += open_scopes[i]->to.members[member] == flown;
        }
    }
    const totals found = take_trace(path);
    for (int name = 0; name < NAMES; name++) {
        EXPECT_EQ(found.calls[name], expected.calls[name]);
        EXPECT(found.host_ns[name] >= flown->charged.host_ns[name]);
    }
}

/* `end` is when its clock stopped. Under a suspension, whether the device had answered already is up to the
 * library. */
void request_finished(request *finished, stagetimer_outcome outcome, uint64_t end) {
    pipeline *owner = finished->owner;
    const bool incomplete = is_incomplete(finished->timer);
    EXPECT(incomplete == finished->lost_time || (incomplete && suspensions && finished->may_have_lost_time));
    finished->is_finished = true;
    check_totals(finished->timer, &finished->charged, !incomplete && !suspensions);
    EXPECT_BETWEEN(stagetimer_seconds(finished->timer, "forward") * 1e9 + 0.5, end - finished->start,
                   fake_now(NULL) - finished->start);
    check_flight(finished, stage_of(finished->timer, "forward").total_ns, outcome == STAGETIMER_FAILED);
    owner->outcomes[outcome]++;
    owner->incomplete += incomplete;
    owner->labelled += finished->has_label && outcome == STAGETIMER_SUCCEEDED;
    owner->tokens += finished->tokens;
    for (int name = 0; name < NAMES && !incomplete && outcome == STAGETIMER_SUCCEEDED; name++) {
        const uint64_t ns = finished->charged.reported_ns[name];
        owner->runs[name] += finished->charged.calls[name] && !is_op(name);
        owner->sum_ns[name] += ns;
        owner->max_ns[name] = ns > owner->max_ns[name] ? ns : owner->max_ns[name];
    }
}

/* The sum of the samples whose lines start with `metric` and have `part`. */
static double sum_of_samples(const char *page, const char *metric, const char *part) {
    double sum = 0;
    for (const char *line = page; *line; line = strchr(line, '\n') + 1) {
        char copy[256] = "";
        if (!strncmp(line, metric, strlen(metric))) {
            memcpy(copy, line, strcspn(line, "\n"));
            sum += strstr(copy, part) ? strtod(strrchr(copy, ' '), NULL) : 0;
        }
    }
    return sum;
}

void check_summary(const pipeline *checked) {
    stagetimer_stage_summary stages[NAMES + 4] = {{0}};
    const size_t count = stagetimer_summary(checked->timer, stages, NAMES + 4);
    for (int name = 0; name < NAMES; name++) {
        stagetimer_stage_summary found = {0};
        for (size_t i = 0; i < count; i++) {
            found = !strcmp(stages[i].name, name_of(name)) ? stages[i] : found;
        }
        EXPECT_EQ(found.requests, checked->runs[name]);
        EXPECT_EQ(found.mean_ns, found.requests ? checked->sum_ns[name] / found.requests : 0);
        EXPECT_EQ(found.max_ns, found.requests ? checked->max_ns[name] : 0);
    }
    for (int outcome = 0; outcome < 3; outcome++) {
        EXPECT_EQ(stagetimer_requests(checked->timer, (stagetimer_outcome)outcome),
                  checked->outcomes[outcome]);
    }
    const char *page = formatted(stagetimer_format_prometheus, checked->timer);
    EXPECT_EQ(sum_of_samples(page, "stagetimer_dropped_total", "incomplete"), checked->incomplete);
    EXPECT_EQ(sum_of_samples(page, "stagetimer_dropped_total", ""), checked->incomplete);
    EXPECT_EQ(sum_of_samples(page, "stagetimer_requests_total", "succeeded\",size="), checked->labelled);
    EXPECT_EQ(sum_of_samples(page, "stagetimer_count_total", "tokens"), checked->tokens);
}

static const char *profile_id(const pipeline *profiled) {
    static char id[32];
    snprintf(id, sizeof id, "p%p", (const void *)profiled);
    return id;
}

/* `to_follow` may be NULL. */
void start_some_profile(pipeline *profiled, request *to_follow) {
    const profile_mode mode = (profile_mode)(1 + below(3));
    const stagetimer_profile_desc desc = {.id = profile_id(profiled),
                                          .steps = mode == WINDOW ? WINDOW_STEPS : 0,
                                          .slower_than_ns = mode == FLIGHT ? MS(SLOW_MS) : 0,
                                          .max_files = 100000};
    EXPECT_EQ(
        stagetimer_profile_start(to_follow && mode == WINDOW ? to_follow->timer : profiled->timer, &desc),
        STAGETIMER_OK);
    profiled->mode = mode;
    profiled->profiles++;
    profiled->origin = fake_now(NULL);
    memset(&profiled->traced, 0, sizeof profiled->traced);
}

/* A whole profile has exactly the scopes that overlap it, clipped. A window has some of those. */
void stop_and_check_profile(pipeline *profiled) {
    const uint64_t end =
        profiled->timing != STAGETIMER_HOST && !suspensions ? work_done_at() : fake_now(NULL);
    for (int i = 0; i < open_count; i++) {
        if (open_scopes[i]->to.count && open_scopes[i]->to.members[0]->owner == profiled) {
            trace(open_scopes[i], end);
        }
    }
    EXPECT_EQ(stagetimer_profile_stop(profiled->timer), STAGETIMER_OK);
    if (profiled->mode != FLIGHT) {
        const totals found =
            take_trace(trace_of(profile_id(profiled), profiled->mode == WHOLE ? "full_stages" : "3_steps"));
        for (int name = 0; name < NAMES; name++) {
            const totals *expected = &profiled->traced;
            EXPECT_BETWEEN(found.calls[name], profiled->mode == WHOLE ? expected->calls[name] : 0,
                           expected->calls[name]);
            EXPECT_BETWEEN(found.host_ns[name], profiled->mode == WHOLE ? expected->host_ns[name] : 0,
                           expected->host_ns[name]);
        }
    }
    profiled->mode = NO_PROFILE;
}
