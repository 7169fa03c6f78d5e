/* The model: what each request, summary and profile should hold, kept by plain addition. One thread at a time
 * uses it. */
#pragma once
#include "world.h"

/* A scope's name tells its depth, so that none is inside its namesake: two stages and an op for each, then
 * "step". */
enum { DEPTHS = 5, STEP = 3 * DEPTHS, NAMES, MAX_MEMBERS = 4, MAX_OPEN = 256 };

const char *name_of(int name);
bool is_op(int name);

typedef struct {
    uint64_t calls[NAMES], host_ns[NAMES], reported_ns[NAMES];
} totals;

typedef enum { NO_PROFILE, WHOLE, WINDOW, FLIGHT } profile_mode;

typedef struct {
    stagetimer *timer;
    stagetimer_timing timing;
    uint64_t outcomes[3], labelled, incomplete;
    uint64_t runs[NAMES], sum_ns[NAMES], max_ns[NAMES]; /* of the whole requests */
    double tokens;
    profile_mode mode;
    int profiles; /* how many it has started */
    uint64_t origin;
    totals traced;
} pipeline;

typedef struct {
    stagetimer *timer;
    pipeline *owner;
    stagetimer_timing timing;
    char id[16];
    uint64_t start;
    int holders;
    int flight; /* the profile that records it, or 0 */
    bool is_explicit, is_finished, has_label, lost_time, may_have_lost_time;
    totals charged;
    double tokens, level, first_token;
} request;

/* What a thread's scopes are charged to. With no members, that is the unattributed time unless it `is_off`.
 */
typedef struct {
    request *members[MAX_MEMBERS];
    int count;
    bool is_off;
} binding;

typedef struct {
    binding to;
    int name;
    uint64_t start, device_start;
    bool was_skipped;
} open_scope;

extern int suspensions;
extern totals unattributed;

/* `scope_began` comes after the library's call, and `scope_ends` before it. */
void scope_began(open_scope *scope, const binding *to, int name);
uint64_t scope_ends(const open_scope *scope);

void check_totals(stagetimer *timer, const totals *expected, bool with_reported);
void check_request(const request *checked);
void request_began(request *began, pipeline *owner, bool is_explicit);
void request_finished(request *finished, stagetimer_outcome outcome, uint64_t end);
void check_summary(const pipeline *checked);

void start_some_profile(pipeline *profiled, request *to_follow);
void stop_and_check_profile(pipeline *profiled);
