/* The model: what each request, each pipeline's totals, summary and metrics, and each profile should hold,
 * kept by plain addition. One thread at a time uses it. */
#pragma once
#include "page.h"

/* A scope's name tells its depth, so that none is inside its namesake: two stages and an op for each. */
enum { DEPTHS = 5, MAX_MEMBERS = 4, MAX_OPEN = 512 };
enum {
    STEP = 3 * DEPTHS,
    SPAN,
    ADDED,
    REMOTE, /* what stagetimer_add_stages puts its rows under... */
    REMOTE_STAGE,
    OTHER_PIPELINE, /* the op around another pipeline's work. It can recurse, so only its calls are checked */
    FORWARD,        /* only a pipeline's totals have it in the ledger */
    NAMES
};

#define NEVER UINT64_MAX

/* A request in a group above 0 has one label for all its life. The others may change theirs at any time. */
enum { GROUPS = 3 };

const char *name_of(int name);
bool is_op(int name);
const char *label_of(int group);

typedef struct {
    uint64_t calls, host_ns, reported_ns, min_ns, max_ns;
    uint64_t paused_ns;             /* the library's own writing, which only a trace includes */
    uint64_t first_start, last_end; /* on the fake clock */
    unsigned batch_size;
    bool not_popped;
    bool is_marked; /* timed by events */
    /* Of a marked call. It is 0 if the device did not time the call, and NEVER if the device did not begin
     * it. */
    uint64_t device_end;
    uint64_t settled_ns; /* what the metrics' seconds have had of it already */
} row;

typedef struct {
    row rows[NAMES];
} totals;

/* What the metrics file under one group's labels. */
typedef struct {
    double stage_ns[NAMES], tokens;
    double accepted[NAMES], most_accepted[NAMES]; /* a count that can fall, and the most that a scrape saw */
    uint64_t intervals, interval_ns;
} labelled;

typedef enum { NO_PROFILE, WHOLE, WINDOW, FLIGHT } profile_mode;

typedef struct {
    stagetimer *timer;
    stagetimer_timing timing;
    uint64_t incomplete;
    uint64_t device_busy_until; /* for the scopes that are timed by events */
    bool has_warned_of_pop;
    bool has_unclear_seconds; /* some call's live time may have come from an estimate of its start */
    profile_mode mode;
    int profiles; /* how many it has started */
    uint64_t origin;
    totals traced;
    struct {
        uint64_t outcomes[3], labelled;
        uint64_t runs[NAMES], sum_ns[NAMES], max_ns[NAMES]; /* of the whole requests */
        totals all;
        double highest_level, latest_level;
        labelled groups[GROUPS];
        bool has_unclear_intervals;
        bool has_unclear_shares; /* a member finished while the device could not be asked about its batch */
        page scraped;
    } since_reset;
} pipeline;

typedef struct {
    stagetimer *timer;
    pipeline *owner;
    stagetimer_timing timing;
    char id[16];
    uint64_t start, settled_ns, paused_ns;
    const void *task; /* that has its FORWARD open; NULL for an explicit request */
    int holders, group;
    int flight; /* the profile that records it, or 0 */
    bool is_explicit, is_finished, has_label, lost_time, may_have_lost_time;
    /* Its finish found a scope with markers open on another task, and could only estimate that scope's start.
     */
    bool has_unclear_cut;
    bool has_marked_step, has_unclear_intervals;
    bool is_unsuccessful; /* it has finished as failed or cancelled */
    bool has_gap;         /* the end of a step after `last_step_end` is not known */
    totals charged;
    uint64_t inner_ns[NAMES]; /* of its scopes right inside those of each name */
    double tokens, level, first_token;
    uint64_t steps, last_step_end, longest_interval_ns;
} request;

/* What a FORWARD, a USE or a span charges. With no members, that is its owner's totals. With no owner either,
 * it is the unattributed time unless it `is_off`. */
typedef struct {
    pipeline *owner;
    request *members[MAX_MEMBERS];
    bool is_cut[MAX_MEMBERS]; /* the member has finished, and gets nothing more from this block */
    int count;
    bool is_batch, is_off;
    stagetimer_timing timing;
} binding;

/* A scope or a span. */
typedef struct open_scope {
    binding *to;
    const struct open_scope *outer; /* the scope around it on the same task, or NULL */
    int name;
    uint64_t start, device_start;
    uint64_t settled_ns, paused_ns;
    bool was_skipped, not_popped;
    bool has_ended;   /* a span whose one request has finished */
    const void *task; /* stands for the task that it is on */
} open_scope;

extern __thread const void *running_handler; /* NULL while the thread runs its own task */
extern int suspensions;
/* Each queue was idle at its first marker, and no device or timing changes. So the library knows exactly when
 * a queue reaches a marker. */
extern bool has_steady_devices;
extern totals unattributed;
extern bool unattributed_missed_pop;
extern open_scope *open_scopes[MAX_OPEN];
extern int open_count;

/* ---- ledger.c ---- */

void add_call(totals *sum, int name, row call);
row one_call(uint64_t start, uint64_t end);
bool charges(const binding *to, const request *member);
/* For a binding whose members are filled in. */
void binding_began(binding *began);
/* `scope_began` comes after the library's call, and `scope_ends` before it. */
void scope_began(open_scope *scope, binding *to, const open_scope *outer, int name);
uint64_t scope_ends(const open_scope *scope);
void charge(const binding *to, int name, row call);
/* For a scrape, a reading of the totals or a reset: gives the metrics' seconds the time of open calls. */
void settle_open_calls(pipeline *owner);
void count_tokens(const binding *to, double amount);
/* `stage` is the innermost stage around the count. */
void count_accepted(const binding *to, int stage, double amount);
void give_level(const binding *to, double level);
void give_mark(const binding *to);
/* The library has spent `ns` on writing, which the calling task's scopes leave out. */
void pause_task(uint64_t ns);
void request_began(request *began, pipeline *owner, bool is_explicit);
/* After the library's call. `earliest_end` is before any wait for the device. */
void request_finished(request *finished, stagetimer_outcome outcome, uint64_t earliest_end);

/* ---- checks.c ---- */

void check_rows(stagetimer *timer, const totals *expected, bool with_reported);
void check_self_times(const request *finished);
void check_request(const request *checked);
void check_totals(pipeline *checked);
void check_summary(const pipeline *checked);
void check_metrics(pipeline *checked);

/* ---- profiles.c ---- */

void trace(const open_scope *scope, uint64_t end);
void check_flight(const request *flown, bool has_failed);
void start_some_profile(pipeline *profiled, request *to_follow);
void stop_and_check_profile(pipeline *profiled);
