/* A request's steps. A binding gathers them, and each flush hands them over as one run, which a batch's
 * members share. */
#pragma once
#include "../base/names.h"

enum {
    STAGETIMER_MAX_STEPS_ = 10000,
    /* A step has several parts if it is entered twice, or runs on two threads. */
    STAGETIMER_MAX_STEP_PARTS_ = 4 * STAGETIMER_MAX_STEPS_,
    STAGETIMER_STEPS_IN_RUN_ = 256
};

/* A step that is timed by events comes twice: when it ends on the host, which gives its place among the
 * request's steps, and when the device has answered. */
typedef struct {
    int64_t index;
    uint64_t start_ticks, end_ticks, host_ticks;
    uint64_t host_ns; /* in a reader's copy */
    uint64_t device_ns;
    const stagetimer_name_ *around; /* the scope that it ran in, or NULL */
    uint32_t place;                 /* keeps a reader's sort stable */
    uint8_t task;                   /* enough of its number to tell tasks apart */
    bool awaits_device, is_answer, device_timed;
} stagetimer_step_record_;

typedef struct {
    stagetimer_step_record_ *items;
    size_t count, capacity;
} stagetimer_steps_;

/* Returns false without memory. */
STAGETIMER_NOINLINE_ bool stagetimer_append_step_(stagetimer_steps_ *steps,
                                                  const stagetimer_step_record_ *step) {
    void *items = stagetimer_grow_(steps->items, &steps->capacity, steps->count, sizeof *step);
    if (items) {
        steps->items = (stagetimer_step_record_ *)items;
        steps->items[steps->count++] = *step;
    }
    return items != NULL;
}

/* Its steps follow it, and never change. */
typedef struct {
    size_t refs; /* atomic */
    size_t count;
    double ns_per_tick;
} stagetimer_step_run_;

/* A copy with one reference. NULL without memory. */
static inline stagetimer_step_run_ *stagetimer_new_run_(const stagetimer_steps_ *steps, double ns_per_tick) {
    const size_t bytes = steps->count * sizeof *steps->items;
    stagetimer_step_run_ *run = (stagetimer_step_run_ *)malloc(sizeof *run + bytes);
    if (run) {
        run->refs = 1;
        run->count = steps->count;
        run->ns_per_tick = ns_per_tick;
        memcpy(run + 1, steps->items, bytes);
    }
    return run;
}

static inline void stagetimer_release_run_(stagetimer_step_run_ *run) {
    if (run && !STAGETIMER_SUBTRACT_(run->refs, 1)) {
        free(run);
    }
}

/* The time from the end of one of a request's steps to the end of its next. */
typedef struct {
    uint64_t ns;
    uint64_t from_ticks, to_ticks;
    int64_t from_index, to_index;
} stagetimer_interval_between_;

/* The latest of a request's steps. */
typedef struct {
    uint64_t count; /* of the steps so far, where one that is entered twice in a row counts once */
    int64_t index;
    uint64_t first_part_ticks, end_ticks; /* the ends of its first part, and of its latest */
    const stagetimer_name_ *around;       /* the scope around its latest part... */
    bool has_moved;                       /* ...is unexpectedly another than that around the part before */
    uint64_t
        moves_at; /* the count of the step after the last that moved. Such a step is expected to move too */
    uint8_t task;
} stagetimer_last_step_;

/* When a device reached a marker. All zeros is "not known". */
typedef struct {
    uint64_t ticks; /* on the host's clock, as an estimate */
    int64_t ns;     /* on the device's own clock, so the time between two such moments is exact... */
    uint32_t clock; /* ...if both have the same number here */
} stagetimer_reached_;

/* The moment that lies `ns` after another, or before it for negative `ns`. */
STAGETIMER_COLD_ stagetimer_reached_ stagetimer_moment_after_(stagetimer_reached_ moment, int64_t ns,
                                                              double ns_per_tick) {
    moment.ticks += (uint64_t)(int64_t)((double)ns / ns_per_tick + (ns < 0 ? -0.5 : 0.5));
    moment.ns += ns;
    return moment;
}

/* A step that has ended on the host. Its interval waits until the device has answered for this step and for
 * every earlier one. */
typedef struct {
    stagetimer_step_record_ step;
    stagetimer_reached_ end;
    bool follows_gap; /* timing was off for some time between the step before and this one */
} stagetimer_lined_up_;

typedef struct {
    stagetimer_lined_up_ *items; /* those from `first` up to `count` are waiting */
    size_t first, count, capacity;
    uint64_t joined_ticks;        /* when the latest step to join ended on the host */
    stagetimer_reached_ last_end; /* of the latest step that has left the line */
    bool has_gap; /* some later step's end is not known, so no interval starts at `last_end` */
} stagetimer_step_line_;

/* One request's steps. All zeros is none. */
typedef struct {
    stagetimer_step_run_ **runs; /* counted */
    size_t run_count, run_capacity;
    size_t part_count;  /* of the steps in those runs */
    bool is_cut;        /* the list has reached its limit... */
    uint64_t cut_ticks; /* ...at the step that started then */
    stagetimer_last_step_ last;
    stagetimer_interval_between_ longest;
    stagetimer_step_line_ *line; /* NULL until a step is timed by events */
} stagetimer_step_list_;

/* Returns false without memory. */
static inline bool stagetimer_append_run_(stagetimer_step_list_ *list, stagetimer_step_run_ *run) {
    void *runs = list->run_count < list->run_capacity
                     ? list->runs
                     : stagetimer_grow_(list->runs, &list->run_capacity, list->run_count, sizeof(void *));
    list->runs = runs ? (stagetimer_step_run_ **)runs : list->runs;
    if (runs && run) {
        STAGETIMER_ADD_(run->refs, 1);
        list->runs[list->run_count++] = run;
        list->part_count += run->count;
    }
    return runs && run;
}

STAGETIMER_NOINLINE_ void stagetimer_free_step_list_(stagetimer_step_list_ *list) {
    while (list->runs && list->run_count) {
        stagetimer_release_run_(list->runs[--list->run_count]);
    }
    free(list->runs);
    free(list->line ? list->line->items : NULL);
    free(list->line);
    memset(list, 0, sizeof *list);
}
