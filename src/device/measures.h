/* Measures: values that the library takes itself, from readings at each stage's two ends. What the system or
 * the device does not give is left out. */
#pragma once
#include "../core/values.h"
#include "hooks.h"

typedef enum {
    /* Each of these is the rise of a reading between the stage's ends: */
    STAGETIMER_CPU_SECONDS_,
    STAGETIMER_RUNNABLE_SECONDS_,
    STAGETIMER_PROCESS_CPU_SECONDS_,
    STAGETIMER_DEVICE_WAIT_SECONDS_,
    STAGETIMER_DEVICE_WAIT_CPU_SECONDS_, /* the part of that which was spent spinning */
    STAGETIMER_MINOR_FAULTS_,
    STAGETIMER_MAJOR_FAULTS_,
    /* Memory comes in pairs. Add a `side` to the first of a pair: 0 for the host, and 1 for the device. */
    STAGETIMER_PEAK_BYTES_,
    STAGETIMER_DEVICE_PEAK_BYTES_,
    STAGETIMER_GROWTH_BYTES_,
    STAGETIMER_DEVICE_GROWTH_BYTES_,
    STAGETIMER_END_BYTES_, /* for SGLang's checkpoints only */
    STAGETIMER_DEVICE_END_BYTES_,
    STAGETIMER_MEASURES_
} stagetimer_measure_;

static inline const char *stagetimer_measure_name_(int measure) {
    static const char *const names[STAGETIMER_MEASURES_] = {"cpu_seconds",
                                                            "runnable_seconds",
                                                            "process_cpu_seconds",
                                                            "device_wait_seconds",
                                                            "device_wait_cpu_seconds",
                                                            "minor_faults",
                                                            "major_faults",
                                                            "host_bytes",
                                                            "device_bytes",
                                                            "host_growth_bytes",
                                                            "device_growth_bytes",
                                                            "host_end_bytes",
                                                            "device_end_bytes"};
    return names[measure];
}

static inline bool stagetimer_is_peak_(int measure) {
    return measure == STAGETIMER_PEAK_BYTES_ || measure == STAGETIMER_DEVICE_PEAK_BYTES_;
}

static inline stagetimer_kind_ stagetimer_measure_kind_(int measure) {
    return stagetimer_is_peak_(measure) || measure >= STAGETIMER_END_BYTES_ ? STAGETIMER_GAUGE_VALUE_
                                                                            : STAGETIMER_MEASURE_VALUE_;
}

/* Which measure a value's name is, or -1 for one of the program's own. */
STAGETIMER_COLD_ int stagetimer_measure_of_(const stagetimer_name_ *name) {
    int measure = STAGETIMER_MEASURES_ - 1;
    while (measure >= 0 && (name->kind != stagetimer_measure_kind_(measure) ||
                            strcmp(name->text, stagetimer_measure_name_(measure)) != 0)) {
        measure--;
    }
    return measure;
}

typedef struct {
    uint64_t rising[STAGETIMER_PEAK_BYTES_]; /* nanoseconds and faults */
    uint64_t bytes[2];                       /* on the host and on the device */
    uint64_t high_water_bytes;
} stagetimer_reading_;

/* A thread's own. */
typedef struct stagetimer_readings_ {
    const stagetimer_name_ *names[STAGETIMER_MEASURES_];
    uint64_t wait_ns, wait_cpu_ns; /* all that it has waited for devices */
    stagetimer_reading_ at_start[STAGETIMER_MAX_FRAMES_];
} stagetimer_readings_;

/* A reading has three parts. This, the slowest, is the furthest outside the stage's time. */
STAGETIMER_NOINLINE_ void stagetimer_read_memory_and_faults_(stagetimer_reading_ *reading,
                                                             stagetimer_settings_ *settings) {
    const stagetimer_usage_ usage = stagetimer_read_usage_();
    if (settings->chosen.measures & STAGETIMER_MEASURE_MEMORY) {
        reading->bytes[0] = stagetimer_resident_bytes_();
        reading->bytes[1] = stagetimer_device_bytes_(settings);
        reading->high_water_bytes = usage.peak_bytes;
    }
    if (settings->chosen.measures & STAGETIMER_MEASURE_CPU) {
        reading->rising[STAGETIMER_MINOR_FAULTS_] = usage.minor_faults;
        reading->rising[STAGETIMER_MAJOR_FAULTS_] = usage.major_faults;
    }
}

/* This is just outside it. */
static inline void stagetimer_read_runnable_(stagetimer_reading_ *reading, const stagetimer_lane_ *lane) {
    if (lane->settings->chosen.measures & STAGETIMER_MEASURE_CPU) {
        reading->rising[STAGETIMER_RUNNABLE_SECONDS_] = stagetimer_runnable_ns_();
    }
}

/* And this is inside. Linux takes the core away at a reading of a CPU clock if the thread's turn is used up,
 * and that wait belongs to the stage that used it up. */
STAGETIMER_NOINLINE_ void stagetimer_read_cpu_times_(stagetimer_reading_ *reading,
                                                     const stagetimer_lane_ *lane) {
    if (!(lane->settings->chosen.measures & STAGETIMER_MEASURE_CPU)) {
        return;
    }
    reading->rising[STAGETIMER_CPU_SECONDS_] = stagetimer_cpu_ns_(STAGETIMER_THREAD_CPU_);
    reading->rising[STAGETIMER_PROCESS_CPU_SECONDS_] = stagetimer_cpu_ns_(STAGETIMER_PROCESS_CPU_);
    if (stagetimer_has_device_(lane->settings)) {
        reading->rising[STAGETIMER_DEVICE_WAIT_SECONDS_] = lane->thread->readings->wait_ns;
        reading->rising[STAGETIMER_DEVICE_WAIT_CPU_SECONDS_] = lane->thread->readings->wait_cpu_ns;
    }
}

STAGETIMER_NOINLINE_ void stagetimer_begin_measures_(stagetimer_frame_ *frame) {
    stagetimer_thread_ *thread = frame->lane->thread;
    if (!thread->readings) {
        thread->readings = (stagetimer_readings_ *)calloc(1, sizeof *thread->readings);
    }
    if (!thread->readings) {
        stagetimer_raise_(frame->lane->target->pipeline, STAGETIMER_NO_MEMORY_);
        return;
    }
    stagetimer_reading_ *start = &thread->readings->at_start[frame - thread->frames];
    memset(start, 0xFF, sizeof *start); /* STAGETIMER_UNKNOWN_ */
    stagetimer_read_memory_and_faults_(start, frame->lane->settings);
    stagetimer_read_runnable_(start, frame->lane);
    frame->start_ticks = stagetimer_lane_now_(frame->lane);
    stagetimer_read_cpu_times_(start, frame->lane);
    frame->flags |= STAGETIMER_MEASURED_;
}

/* A peak goes into the trace, at `ticks`. */
STAGETIMER_NOINLINE_ void stagetimer_give_measure_(const stagetimer_frame_ *frame, int measure, double amount,
                                                   uint64_t ticks) {
    stagetimer_thread_ *thread = frame->lane->thread;
    const stagetimer_name_ **name = &thread->readings->names[measure];
    if (!*name) {
        *name = stagetimer_value_name_(frame->lane->target->pipeline, stagetimer_measure_name_(measure),
                                       stagetimer_measure_kind_(measure), true);
    }
    if (*name) {
        stagetimer_give_value_(thread, frame->node, *name, amount, ticks,
                               stagetimer_is_peak_(measure) && frame->flags & STAGETIMER_TRACED_);
    }
}

/* The process's high-water mark shows a peak between the ends,
 * if that was its highest so far. When it came is not known, so the trace has it in the middle. */
static inline void stagetimer_give_memory_(const stagetimer_frame_ *frame, int side,
                                           const stagetimer_reading_ *start, const stagetimer_reading_ *end,
                                           uint64_t now_ticks) {
    const uint64_t before = start->bytes[side];
    const uint64_t after = end->bytes[side];
    if (before != STAGETIMER_UNKNOWN_) {
        stagetimer_give_measure_(frame, STAGETIMER_PEAK_BYTES_ + side, (double)before, frame->start_ticks);
    }
    if (after == STAGETIMER_UNKNOWN_) {
        return;
    }
    const uint64_t mark = end->high_water_bytes;
    if (!side && mark != STAGETIMER_UNKNOWN_ && mark > start->high_water_bytes && mark > after) {
        stagetimer_give_measure_(frame, STAGETIMER_PEAK_BYTES_, (double)mark,
                                 frame->start_ticks + (now_ticks - frame->start_ticks) / 2);
    }
    stagetimer_give_measure_(frame, STAGETIMER_PEAK_BYTES_ + side, (double)after, now_ticks);
    stagetimer_give_measure_(frame, STAGETIMER_END_BYTES_ + side, (double)after, 0);
    if (before != STAGETIMER_UNKNOWN_) {
        stagetimer_give_measure_(frame, STAGETIMER_GROWTH_BYTES_ + side, (double)after - (double)before, 0);
    }
}

/* Returns the stage's end. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_end_measures_(stagetimer_frame_ *frame) {
    const stagetimer_thread_ *thread = frame->lane->thread;
    const stagetimer_reading_ *start = &thread->readings->at_start[frame - thread->frames];
    stagetimer_reading_ end;
    memset(&end, 0xFF, sizeof end);
    stagetimer_read_cpu_times_(&end, frame->lane);
    const uint64_t now_ticks = stagetimer_lane_now_(frame->lane);
    stagetimer_read_runnable_(&end, frame->lane);
    stagetimer_read_memory_and_faults_(&end, frame->lane->settings);
    for (int measure = 0; measure < STAGETIMER_PEAK_BYTES_; measure++) {
        /* A reading falls if the first was unknown, and in a forked child, where the counts start again. */
        if (end.rising[measure] != STAGETIMER_UNKNOWN_ && end.rising[measure] >= start->rising[measure]) {
            const double rise = (double)(end.rising[measure] - start->rising[measure]);
            stagetimer_give_measure_(frame, measure, measure < STAGETIMER_MINOR_FAULTS_ ? rise / 1e9 : rise,
                                     0);
        }
    }
    stagetimer_give_memory_(frame, 0, start, &end, now_ticks);
    stagetimer_give_memory_(frame, 1, start, &end, now_ticks);
    return now_ticks;
}

/* Waits for the device, by a sync or for `marker`, and notes how long that took. Returns stage flags. */
STAGETIMER_COLD_ unsigned stagetimer_measure_wait_(stagetimer_lane_ *lane, void *marker) {
    stagetimer_readings_ *readings = lane->thread->readings;
    const uint64_t start_cpu_ns = stagetimer_system_ns_(STAGETIMER_THREAD_CPU_);
    const uint64_t start_ticks = stagetimer_lane_now_(lane);
    const unsigned flags =
        marker ? stagetimer_poll_(lane->settings, marker, true) : stagetimer_sync_(lane->settings);
    readings->wait_ns += stagetimer_to_ns_(stagetimer_minus_(stagetimer_lane_now_(lane), start_ticks),
                                           stagetimer_rate_(lane->settings));
    readings->wait_cpu_ns += stagetimer_system_ns_(STAGETIMER_THREAD_CPU_) - start_cpu_ns;
    return flags;
}
