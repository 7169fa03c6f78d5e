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

enum { STAGETIMER_PEAK_SLACK_ = 64 << 10 }; /* a peak may be this many bytes too high */

typedef struct stagetimer_reading_ {
    uint64_t rising[STAGETIMER_PEAK_BYTES_]; /* nanoseconds and faults */
    uint64_t bytes[2];                       /* on the host and on the device */
    unsigned switches;                       /* its task's count */
    /* For a stage's first reading, under the process's `peak_lock`: */
    uint64_t peak_bytes; /* the most that the process has had since, or 0 if that is not known */
    stagetimer_entry_ in_open;
} stagetimer_reading_;

/* The system has one mark of the most memory that the process has had. Each reading passes that on to all the
 * stages that are open, on any thread, and then resets it; so every stage gets its true peak. Where the mark
 * cannot be reset, only a new highest shows. A stage's first reading `begins` to take part, or else ends.
 * Returns the resident bytes. */
STAGETIMER_COLD_ uint64_t stagetimer_pass_on_peak_(stagetimer_process_ *process, stagetimer_reading_ *start,
                                                   bool begins) {
    stagetimer_lock_(&process->peak_lock);
    /* A peak that another thread reaches between our reading and our reset is lost. So the mark is reset only
     * if it lies above the present memory, and is read again right before. */
    uint64_t mark = stagetimer_high_water_bytes_();
    const uint64_t resident = stagetimer_resident_bytes_();
    const bool is_high = resident == STAGETIMER_UNKNOWN_ || mark > resident + STAGETIMER_PEAK_SLACK_;
    mark = is_high ? stagetimer_high_water_bytes_() : mark;
    const bool is_reset = is_high && mark != STAGETIMER_UNKNOWN_ && stagetimer_reset_high_water_();
    const bool is_news = mark != STAGETIMER_UNKNOWN_ && mark > process->old_peak_bytes;
    STAGETIMER_EACH_(stagetimer_reading_, open, process->open_readings, in_open) {
        open->peak_bytes = is_news ? STAGETIMER_MAX_(open->peak_bytes, mark) : open->peak_bytes;
    }
    if (is_high) {
        process->old_peak_bytes = is_reset ? 0 : is_news ? mark : process->old_peak_bytes;
        STAGETIMER_STORE_(process->cannot_reset_peak, !is_reset);
    }
    if (begins) {
        start->peak_bytes = 0;
        stagetimer_append_(&process->open_readings, &start->in_open);
    } else {
        stagetimer_remove_(&process->open_readings, &start->in_open);
    }
    stagetimer_unlock_(&process->peak_lock);
    return resident;
}

static inline bool stagetimer_measures_(const stagetimer_frame_ *frame, unsigned measure) {
    return frame->slot->binding->settings->chosen.measures & measure;
}

/* A reading has three parts. This, the slowest, is the furthest outside the stage's time. */
STAGETIMER_COLD_ void stagetimer_read_memory_and_faults_(stagetimer_reading_ *reading,
                                                         const stagetimer_frame_ *frame) {
    stagetimer_binding_ *binding = frame->slot->binding;
    if (stagetimer_measures_(frame, STAGETIMER_MEASURE_CPU)) {
        const stagetimer_usage_ usage = stagetimer_read_usage_();
        reading->rising[STAGETIMER_MINOR_FAULTS_] = usage.minor_faults;
        reading->rising[STAGETIMER_MAJOR_FAULTS_] = usage.major_faults;
    }
    if (stagetimer_measures_(frame, STAGETIMER_MEASURE_MEMORY)) {
        reading->bytes[0] =
            stagetimer_pass_on_peak_(binding->task->process, frame->reading, reading == frame->reading);
        reading->bytes[1] = stagetimer_device_bytes_(binding->settings);
    }
}

/* This is just outside it. */
static inline void stagetimer_read_runnable_(stagetimer_reading_ *reading, const stagetimer_frame_ *frame) {
    if (stagetimer_measures_(frame, STAGETIMER_MEASURE_CPU)) {
        reading->rising[STAGETIMER_RUNNABLE_SECONDS_] = stagetimer_runnable_ns_();
    }
}

/* And this is inside. Linux takes the core away at a reading of a CPU clock if the thread's turn is used up,
 * and that wait belongs to the stage that used it up. */
STAGETIMER_NOINLINE_ void stagetimer_read_cpu_times_(stagetimer_reading_ *reading,
                                                     const stagetimer_frame_ *frame) {
    const stagetimer_binding_ *binding = frame->slot->binding;
    if (!stagetimer_measures_(frame, STAGETIMER_MEASURE_CPU)) {
        return;
    }
    reading->rising[STAGETIMER_CPU_SECONDS_] = stagetimer_cpu_ns_(STAGETIMER_THREAD_CPU_);
    reading->rising[STAGETIMER_PROCESS_CPU_SECONDS_] = stagetimer_cpu_ns_(STAGETIMER_PROCESS_CPU_);
    if (stagetimer_has_device_(binding->settings)) {
        reading->rising[STAGETIMER_DEVICE_WAIT_SECONDS_] = binding->task->wait_ns;
        reading->rising[STAGETIMER_DEVICE_WAIT_CPU_SECONDS_] = binding->task->wait_cpu_ns;
    }
}

/* Makes every figure STAGETIMER_UNKNOWN_. */
static inline void stagetimer_blank_reading_(stagetimer_reading_ *reading) {
    memset(reading, 0xFF, offsetof(stagetimer_reading_, switches));
}

STAGETIMER_COLD_ void stagetimer_begin_measures_(stagetimer_frame_ *frame) {
    stagetimer_binding_ *binding = frame->slot->binding;
    if (!frame->reading) {
        frame->reading = (stagetimer_reading_ *)calloc(1, sizeof *frame->reading);
    }
    if (!frame->reading) {
        stagetimer_raise_(stagetimer_pipeline_of_(binding), STAGETIMER_NO_MEMORY_);
        return;
    }
    stagetimer_blank_reading_(frame->reading);
    frame->reading->switches = binding->task->switches;
    stagetimer_read_memory_and_faults_(frame->reading, frame);
    stagetimer_read_runnable_(frame->reading, frame);
    frame->start_ticks = stagetimer_binding_now_(binding);
    stagetimer_read_cpu_times_(frame->reading, frame);
    frame->flags |= STAGETIMER_MEASURED_;
}

/* A peak goes into the trace, at `ticks`. */
STAGETIMER_COLD_ void stagetimer_give_measure_(const stagetimer_frame_ *frame, int measure, double amount,
                                               uint64_t ticks) {
    stagetimer_task *task = frame->slot->binding->task;
    const char *text = stagetimer_measure_name_(measure);
    const stagetimer_name_ *name = stagetimer_intern_(&task->process->names, text, strlen(text),
                                                      stagetimer_measure_kind_(measure), NULL, true);
    stagetimer_count_trouble_(&stagetimer_pipeline_of_(task->binding)->troubles, STAGETIMER_NO_MEMORY_,
                              !name);
    stagetimer_give_value_(task, frame->slot, name, amount, ticks,
                           stagetimer_is_peak_(measure) && frame->flags & STAGETIMER_TRACED_);
}

/* When the host's peak came is not known, so the trace has it in the middle of the stage. */
static inline void stagetimer_give_memory_(const stagetimer_frame_ *frame, int side,
                                           const stagetimer_reading_ *end, uint64_t now_ticks) {
    const uint64_t before = frame->reading->bytes[side];
    const uint64_t after = end->bytes[side];
    if (before != STAGETIMER_UNKNOWN_) {
        stagetimer_give_measure_(frame, STAGETIMER_PEAK_BYTES_ + side, (double)before, frame->start_ticks);
    }
    if (after == STAGETIMER_UNKNOWN_) {
        return;
    }
    if (!side && frame->reading->peak_bytes > after) {
        stagetimer_give_measure_(frame, STAGETIMER_PEAK_BYTES_, (double)frame->reading->peak_bytes,
                                 frame->start_ticks + (now_ticks - frame->start_ticks) / 2);
    }
    stagetimer_give_measure_(frame, STAGETIMER_PEAK_BYTES_ + side, (double)after, now_ticks);
    stagetimer_give_measure_(frame, STAGETIMER_END_BYTES_ + side, (double)after, 0);
    if (before != STAGETIMER_UNKNOWN_) {
        stagetimer_give_measure_(frame, STAGETIMER_GROWTH_BYTES_ + side, (double)after - (double)before, 0);
    }
}

/* Returns the stage's end. The thread's figures say nothing of a task that has been suspended meanwhile. */
STAGETIMER_COLD_ uint64_t stagetimer_end_measures_(stagetimer_frame_ *frame) {
    const stagetimer_reading_ *start = frame->reading;
    const bool has_run_on = start->switches == frame->slot->binding->task->switches;
    stagetimer_reading_ end;
    stagetimer_blank_reading_(&end);
    stagetimer_read_cpu_times_(&end, frame);
    const uint64_t now_ticks = stagetimer_binding_now_(frame->slot->binding);
    stagetimer_read_runnable_(&end, frame);
    stagetimer_read_memory_and_faults_(&end, frame);
    frame->stage_flags |= has_run_on ? 0U : (unsigned)STAGETIMER_CPU_LEFT_OUT_;
    for (int measure = 0; has_run_on && measure < STAGETIMER_PEAK_BYTES_; measure++) {
        /* A reading falls if the first was unknown, and in a forked child, where the counts start again. */
        if (end.rising[measure] != STAGETIMER_UNKNOWN_ && end.rising[measure] >= start->rising[measure]) {
            const double rise = (double)(end.rising[measure] - start->rising[measure]);
            stagetimer_give_measure_(frame, measure, measure < STAGETIMER_MINOR_FAULTS_ ? rise / 1e9 : rise,
                                     0);
        }
    }
    stagetimer_give_memory_(frame, 0, &end, now_ticks);
    stagetimer_give_memory_(frame, 1, &end, now_ticks);
    return now_ticks;
}

STAGETIMER_COLD_ bool stagetimer_clip_measures_locked_(const stagetimer_frame_ *frame, stagetimer_sums_ *sums,
                                                       uint32_t place) {
    stagetimer_process_ *process = frame->slot->binding->task->process;
    const char *text = stagetimer_measure_name_(STAGETIMER_PEAK_BYTES_);
    if (frame->reading->bytes[0] == STAGETIMER_UNKNOWN_) {
        return true;
    }
    stagetimer_lock_(&process->peak_lock);
    const uint64_t mark = stagetimer_high_water_bytes_();
    const bool is_news = mark != STAGETIMER_UNKNOWN_ && mark > process->old_peak_bytes;
    const uint64_t earlier = STAGETIMER_MAX_(frame->reading->peak_bytes, frame->reading->bytes[0]);
    stagetimer_unlock_(&process->peak_lock);
    const stagetimer_name_ *name =
        stagetimer_intern_(&process->names, text, strlen(text), STAGETIMER_GAUGE_VALUE_, NULL, true);
    const stagetimer_path_ *path =
        name ? stagetimer_intern_path_(&process->paths, frame->slot->path, name, true) : NULL;
    stagetimer_totals_ peak = stagetimer_one_call_(0, 0, frame->start_ticks, frame->start_ticks, 0);
    peak.amount = (double)(is_news ? STAGETIMER_MAX_(mark, earlier) : earlier);
    return path && stagetimer_add_sum_(sums, path, place, peak);
}

STAGETIMER_COLD_ void stagetimer_discard_measures_(const stagetimer_frame_ *frame) {
    if (stagetimer_measures_(frame, STAGETIMER_MEASURE_MEMORY)) {
        stagetimer_pass_on_peak_(frame->slot->binding->task->process, frame->reading, false);
    }
}

/* Replaces each first reading of the task's open stages by the present figure less that reading. At a pause's
 * start, that gives the rise so far. At its end, it gives a first reading with the same rise to the present.
 */
STAGETIMER_COLD_ void stagetimer_skip_pause_(const stagetimer_task *task) {
    stagetimer_reading_ now;
    bool has_read = false;
    stagetimer_blank_reading_(&now);
    STAGETIMER_EACH_FRAME_(frame, task) {
        if (!(frame->flags & STAGETIMER_MEASURED_) || !stagetimer_measures_(frame, STAGETIMER_MEASURE_CPU)) {
            continue;
        }
        if (!has_read) {
            const stagetimer_usage_ usage = stagetimer_read_usage_();
            now.rising[STAGETIMER_MINOR_FAULTS_] = usage.minor_faults;
            now.rising[STAGETIMER_MAJOR_FAULTS_] = usage.major_faults;
            now.rising[STAGETIMER_DEVICE_WAIT_SECONDS_] = task->wait_ns;
            now.rising[STAGETIMER_DEVICE_WAIT_CPU_SECONDS_] = task->wait_cpu_ns;
            stagetimer_read_cpu_times_(&now, frame);
            stagetimer_read_runnable_(&now, frame);
            has_read = true;
        }
        for (int measure = 0; measure < STAGETIMER_PEAK_BYTES_; measure++) {
            uint64_t *start = &frame->reading->rising[measure];
            const bool is_known = now.rising[measure] != STAGETIMER_UNKNOWN_ && now.rising[measure] >= *start;
            *start = is_known ? now.rising[measure] - *start : STAGETIMER_UNKNOWN_;
        }
    }
}

/* Waits for the device, by a sync or for `marker`, and notes how long that took. Returns stage flags. */
STAGETIMER_COLD_ unsigned stagetimer_measure_wait_(stagetimer_binding_ *binding, void *marker) {
    const uint64_t start_cpu_ns = stagetimer_system_ns_(STAGETIMER_THREAD_CPU_);
    const uint64_t start_ticks = stagetimer_binding_now_(binding);
    const unsigned flags =
        marker ? stagetimer_poll_(binding->settings, marker, true) : stagetimer_sync_(binding->settings);
    binding->task->wait_ns +=
        stagetimer_to_ns_(stagetimer_minus_(stagetimer_binding_now_(binding), start_ticks),
                          stagetimer_rate_(binding->settings));
    binding->task->wait_cpu_ns += stagetimer_system_ns_(STAGETIMER_THREAD_CPU_) - start_cpu_ns;
    return flags;
}

static inline const stagetimer_measure_calls_ *stagetimer_measure_part_(void) {
    static const stagetimer_measure_calls_ calls = {stagetimer_begin_measures_, stagetimer_end_measures_,
                                                    stagetimer_discard_measures_, stagetimer_skip_pause_,
                                                    stagetimer_clip_measures_locked_};
    return &calls;
}
