/* What a pipeline warns about, once each. A trouble may be raised anywhere, also under a lock. Its warning is
 * logged later, when no lock is held. */
#pragma once
#include "../base/platform.h"

/* Its name; its reason in stagetimer_dropped_total, if detail is lost (those come first); the variable, if
 * that has a bad value; and the warning, or the values that the variable takes. */
#define STAGETIMER_TROUBLES_(X)                                                                              \
    X(TOO_DEEP, "depth", NULL, "scopes nest more than 256 deep; deeper time adds up under (other)")          \
    X(TOO_MANY_NAMES, "names", NULL,                                                                         \
      "the process has over 65536 distinct names; new ones add up under (other), so keep ids and counters "  \
      "out of names")                                                                                        \
    X(TOO_MANY_PATHS, "paths", NULL,                                                                         \
      "the process has over 131072 call paths; new ones add up under (other), so nest fewer stages that "    \
      "are named at run time")                                                                               \
    X(TOO_MANY_SHAPES, "shapes", NULL,                                                                       \
      "ops have had too many different shapes; an op with a new shape is timed without it")                  \
    X(TOO_MANY_STEPS, "steps", NULL,                                                                         \
      "a request has over 10000 steps; later ones count in its times, but are not listed one by one")        \
    X(NO_FREE_MARKER, "markers", NULL,                                                                       \
      "too many scopes are waiting for the device, so some get no device time")                              \
    X(NO_MEMORY, "memory", NULL, "out of memory; some timings are missing")                                  \
    X(PROFILE_FULL, "events", NULL,                                                                          \
      "the profile reached max_bytes, so its trace lacks the later events; raise max_bytes, or profile "     \
      "fewer steps")                                                                                         \
    X(TOO_MANY_FILES, "files", NULL,                                                                         \
      "the flight recorder has written max_files, and writes no more until it is started again")             \
    X(FILE_TOO_LATE, "forgotten", NULL,                                                                      \
      "the flight recorder forgot a file's events before it could write them; raise max_bytes")              \
    X(SUMMARY_FULL, "summary", NULL,                                                                         \
      "the summary and the metrics have over 512 stages or 4096 series; new stages add up under (other), "   \
      "and new values get no percentiles")                                                                   \
    X(TOO_MANY_VALUES, "values", NULL,                                                                       \
      "over 1024 names of counts, gauges and marks; new counts add up under (other), and the rest are left " \
      "out")                                                                                                 \
    X(TOO_MANY_LABELS, "labels", NULL,                                                                       \
      "a request's ninth label is ignored, or labels have over 64 combinations and new ones go under "       \
      "(other); use few labels, with few values")                                                            \
    X(TIME_MISSING, "incomplete", NULL, NULL)                                                                \
    X(LOG_LINE_LOST, "log", NULL, NULL)                                                                      \
    X(NO_NAME, NULL, NULL, "a name is NULL or empty; it is shown as (unnamed)")                              \
    X(CLOCK_STEPPED_BACK, NULL, NULL, "the clock stepped back; that jump counts as no time")                 \
    X(UNBOUND_THREAD, NULL, NULL,                                                                            \
      "a scope ran on a thread with no request while one was open, and is unattributed; bind the thread "    \
      "with STAGETIMER_USE")                                                                                 \
    X(MIXED_BATCH, NULL, NULL,                                                                               \
      "a batch holds requests of several pipelines, or a pipeline or its totals; only requests of the "      \
      "first member's pipeline are charged")                                                                 \
    X(ENDED_ELSEWHERE, NULL, NULL,                                                                           \
      "a scope ended on another thread or task than it began on, and is not timed; give each coroutine a "   \
      "task with stagetimer_task_create, or use stagetimer_begin and _end")                                  \
    X(LATE_POP, NULL, NULL,                                                                                  \
      "a scope ended after an outer scope had already ended it, so its time is cut short; end scopes "       \
      "innermost first, and give each coroutine a task with stagetimer_task_create")                         \
    X(NEVER_ENDS, NULL, NULL,                                                                                \
      "many pushed forwards have joined one that is still open; if they are requests of their own, an "      \
      "earlier stagetimer_push_forward was never popped")                                                    \
    X(TASK_IS_RUNNING, NULL, NULL,                                                                           \
      "another thread is running that task; switch away from a task before another thread switches to it "   \
      "or destroys it")                                                                                      \
    X(STAGE_NAMED_FORWARD, NULL, NULL,                                                                       \
      "\"forward\" is the name of a whole request, so a stage of that name is shown as \"forward (inner)\"") \
    X(NEGATIVE_TIME, NULL, NULL, "stagetimer_add was given a negative time, which is left out")              \
    X(MISSED_POP, NULL, NULL, NULL)                                                                          \
    X(BAD_LABEL_KEY, NULL, NULL, NULL)                                                                       \
    X(MIXED_VALUE, NULL, NULL, NULL)                                                                         \
    X(BAD_ENABLED, NULL, "STAGETIMER_ENABLED", "1 or 0")                                                     \
    X(BAD_LOG, NULL, "STAGETIMER_LOG", "1 or 0")                                                             \
    X(BAD_ASCII, NULL, "STAGETIMER_ASCII", "1 or 0")                                                         \
    X(BAD_CLOCK, NULL, "STAGETIMER_CLOCK", "auto or monotonic")                                              \
    X(BAD_TIMING, NULL, "STAGETIMER_TIMING", "sync, events or host")                                         \
    X(BAD_MEASURE, NULL, "STAGETIMER_MEASURE", "any of cpu,memory")

#define STAGETIMER_TROUBLE_NAME_(name, reason, variable, text) STAGETIMER_##name##_,
#define STAGETIMER_TROUBLE_ROW_(name, reason, variable, text) {reason, variable, text},

typedef enum { STAGETIMER_TROUBLES_(STAGETIMER_TROUBLE_NAME_) STAGETIMER_TROUBLE_KINDS_ } stagetimer_trouble_;

typedef struct {
    const char *reason, *variable;
    const char *text; /* NULL if it is only counted */
} stagetimer_trouble_row_;

static inline const stagetimer_trouble_row_ *stagetimer_about_(unsigned trouble) {
    static const stagetimer_trouble_row_ rows[] = {STAGETIMER_TROUBLES_(STAGETIMER_TROUBLE_ROW_)};
    return &rows[trouble];
}

/* Every field is atomic. */
typedef struct {
    stagetimer_atomic64_ raised, logged; /* a bit for each */
    bool reads_variables;                /* false for a pipeline from a file with STAGETIMER_NO_ENVIRONMENT */
    stagetimer_atomic64_ counts[STAGETIMER_TROUBLE_KINDS_];
} stagetimer_troubles_;

STAGETIMER_COLD_ void stagetimer_count_trouble_(stagetimer_troubles_ *troubles, stagetimer_trouble_ trouble,
                                                uint64_t times) {
    STAGETIMER_ADD_(troubles->counts[trouble], times);
    __atomic_or_fetch(&troubles->raised, (uint64_t)(times > 0) << trouble, __ATOMIC_RELEASE);
}

/* The bits of those that have been raised and not yet logged. The caller is to log them. */
static inline uint64_t stagetimer_take_troubles_(stagetimer_troubles_ *troubles) {
    const uint64_t raised = STAGETIMER_LOAD_(troubles->raised);
    return STAGETIMER_RARELY_(raised != STAGETIMER_LOAD_(troubles->logged))
               ? raised & ~__atomic_fetch_or(&troubles->logged, raised, __ATOMIC_ACQ_REL)
               : 0;
}
