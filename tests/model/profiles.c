/* The ledger's profiles: what each trace should have. */
#include "ledger.h"

enum { SLOW_MS = 40, WINDOW_STEPS = 3 };

void trace(const open_scope *scope, uint64_t end) {
    pipeline *owner = scope->to->owner;
    add_call(&owner->traced, scope->name, one_call(higher(scope->start, owner->origin), end));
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
            for (int name = 0; name < FORWARD; name++) {
                if (!strncmp(line, name_of(name), strlen(name_of(name)))) {
                    add_call(&found, name, one_call(0, MS(strtoull(strchr(line, '+') + 1, NULL, 10))));
                }
            }
        }
    }
    EXPECT_EQ(remove(path), 0);
    return found;
}

/* A request's own file has the scopes that it was charged for. */
void check_flight(const request *flown, bool has_failed) {
    if (flown->flight != flown->owner->profiles || flown->owner->mode != FLIGHT ||
        (stage_of(flown->timer, "forward").total_ns <= MS(SLOW_MS) && !has_failed)) {
        return;
    }
    EXPECT_EQ(stagetimer_profile_flush(flown->owner->timer), STAGETIMER_OK);
    const totals found = take_trace(trace_of(flown->id, "full_stages"));
    for (int name = 0; name <= STEP; name++) {
        EXPECT_EQ(found.rows[name].calls, flown->charged.rows[name].calls);
        EXPECT_EQ(found.rows[name].host_ns,
                  flown->charged.rows[name].host_ns + flown->charged.rows[name].paused_ns);
    }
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

static void *write_slowly(void) {
    advance(MS(3));
    pause_task(MS(3));
    return NULL;
}

static void end_writing(void *unused) {
    (void)unused;
}

/* The disk is slow wherever the library can wait for the device, and so can take its writing off the scopes.
 */
static void stop_profile(const pipeline *profiled) {
    const bool is_slow = profiled->mode != FLIGHT && !suspensions;
    stagetimer_set_writing_hooks(write_slowly, is_slow ? end_writing : NULL);
    EXPECT_EQ(stagetimer_profile_stop(profiled->timer), STAGETIMER_OK);
    stagetimer_set_writing_hooks(NULL, NULL);
}

/* A whole profile has exactly the scopes that overlap it, clipped. A window has some of those. */
void stop_and_check_profile(pipeline *profiled) {
    for (int i = 0; i < open_count; i++) {
        if (open_scopes[i]->to->owner == profiled && open_scopes[i]->name != SPAN) {
            trace(open_scopes[i], fake_now(NULL));
        }
    }
    stop_profile(profiled);
    if (profiled->mode != FLIGHT) {
        const bool is_whole = profiled->mode == WHOLE;
        const totals found = take_trace(trace_of(profile_id(profiled), is_whole ? "full_stages" : "3_steps"));
        for (int name = 0; name < FORWARD; name++) {
            const row *wanted = &profiled->traced.rows[name];
            EXPECT_BETWEEN(found.rows[name].calls, is_whole ? wanted->calls : 0, wanted->calls);
            EXPECT_BETWEEN(found.rows[name].host_ns, is_whole ? wanted->host_ns : 0, wanted->host_ns);
        }
    }
    profiled->mode = NO_PROFILE;
}
