/* Measures: values that the library takes itself, from readings at each stage's two ends. What the system or
 * the device does not give is left out. */
#pragma once
#include "../core/values.h"
#include "hooks.h"
#include "measure_kinds.h"

enum { STAGETIMER_PEAK_SLACK_ = 64 << 10 }; /* a peak may be this many bytes too high */

typedef struct stagetimer_reading_ {
    uint64_t rising[STAGETIMER_PEAK_BYTES_]; /* nanoseconds and faults */
    uint64_t bytes[2];                       /* on the host and on the device */
    unsigned switches;                       /* its task's count */
    /* The rest is for a stage's first reading. These two are its task's own: */
    uint64_t
        risen[STAGETIMER_PEAK_BYTES_]; /* up to the task's latest reading; the metrics have had this much */
    uint64_t caught_up_for;            /* the number of the last request whose finish took a reading */
    /* Under the process's `peak_lock`: */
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
STAGETIMER_COLD_ void stagetimer_read_memory_(stagetimer_reading_ *reading, const stagetimer_frame_ *frame) {
    stagetimer_binding_ *binding = frame->slot->binding;
    if (stagetimer_measures_(frame, STAGETIMER_MEASURE_MEMORY)) {
        reading->bytes[0] =
            stagetimer_pass_on_peak_(binding->task->process, frame->reading, reading == frame->reading);
        reading->bytes[1] = stagetimer_device_bytes_(binding->settings);
    }
}

/* This is just outside it. */
STAGETIMER_COLD_ void stagetimer_read_delays_(stagetimer_reading_ *reading, const stagetimer_frame_ *frame) {
    if (stagetimer_measures_(frame, STAGETIMER_MEASURE_CPU)) {
        const stagetimer_usage_ usage = stagetimer_read_usage_();
        reading->rising[STAGETIMER_MINOR_FAULTS_] = usage.minor_faults;
        reading->rising[STAGETIMER_MAJOR_FAULTS_] = usage.major_faults;
        reading->rising[STAGETIMER_RUNNABLE_SECONDS_] = stagetimer_runnable_ns_();
    }
}

/* And this is inside. Linux takes the core away at a reading of a CPU clock if the thread's turn is used up,
 * and that wait belongs to the stage that used it up. */
STAGETIMER_COLD_ void stagetimer_read_cpu_times_(stagetimer_reading_ *reading,
                                                 const stagetimer_frame_ *frame) {
    const stagetimer_binding_ *binding = frame->slot->binding;
    if (!stagetimer_measures_(frame, STAGETIMER_MEASURE_CPU)) {
        return;
    }
    reading->rising[STAGETIMER_CPU_SECONDS_] = stagetimer_cpu_ns_(STAGETIMER_THREAD_CPU_);
    reading->rising[STAGETIMER_PROCESS_CPU_SECONDS_] = stagetimer_cpu_ns_(STAGETIMER_PROCESS_CPU_);
    reading->rising[STAGETIMER_DEVICE_WAIT_SECONDS_] = binding->task->wait_ns;
    reading->rising[STAGETIMER_DEVICE_WAIT_CPU_SECONDS_] = binding->task->wait_cpu_ns;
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
    memset(frame->reading->risen, 0, sizeof frame->reading->risen);
    frame->reading->caught_up_for = 0;
    frame->reading->switches = binding->task->switches;
    stagetimer_read_memory_(frame->reading, frame);
    stagetimer_read_delays_(frame->reading, frame);
    frame->start_ticks = stagetimer_binding_now_(binding);
    stagetimer_read_cpu_times_(frame->reading, frame);
    if (!stagetimer_has_device_(binding->settings)) {
        frame->reading->rising[STAGETIMER_DEVICE_WAIT_SECONDS_] = STAGETIMER_UNKNOWN_;
        frame->reading->rising[STAGETIMER_DEVICE_WAIT_CPU_SECONDS_] = STAGETIMER_UNKNOWN_;
    }
    frame->flags |= STAGETIMER_MEASURED_;
}

/* Whether the frame is a stage with CPU measures. The thread's figures say nothing of a task that has been
 * suspended since the stage began. */
static inline bool stagetimer_has_cpu_figures_(const stagetimer_frame_ *frame) {
    return frame->flags & STAGETIMER_MEASURED_ && stagetimer_measures_(frame, STAGETIMER_MEASURE_CPU) &&
           frame->reading->switches == frame->slot->binding->task->switches;
}

/* NULL without memory. */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_name_of_measure_(const stagetimer_frame_ *frame,
                                                                     int measure) {
    const stagetimer_binding_ *binding = frame->slot->binding;
    const char *text = stagetimer_measure_name_(measure);
    const stagetimer_name_ *name = stagetimer_intern_(&binding->task->process->names, text, strlen(text),
                                                      stagetimer_measure_kind_(measure), NULL, true);
    stagetimer_count_trouble_(&stagetimer_pipeline_of_(binding)->troubles, STAGETIMER_NO_MEMORY_, !name);
    return name;
}

/* A sum for one of an open stage's measures, with no amount yet. Its path is NULL past a limit, and without
 * memory. */
STAGETIMER_COLD_ stagetimer_sum_ stagetimer_sum_for_measure_(const stagetimer_frame_ *frame, int measure) {
    const stagetimer_name_ *name = stagetimer_name_of_measure_(frame, measure);
    stagetimer_pipeline_ *pipeline = stagetimer_pipeline_of_(frame->slot->binding);
    const stagetimer_sum_ sum = {name ? stagetimer_path_within_(pipeline, frame->slot->path->plain, name)
                                      : NULL,
                                 NULL, 0, 0, stagetimer_covering_(0)};
    return sum;
}

/* In seconds, or in faults. */
static inline double stagetimer_amount_of_(int measure, uint64_t rise) {
    return (double)rise / (measure < STAGETIMER_MINOR_FAULTS_ ? 1e9 : 1);
}

/* Takes a stage's rise from the namesakes around it. Returns the outermost of those, or else the stage. */
static inline const stagetimer_frame_ *stagetimer_take_rise_(const stagetimer_frame_ *stage, int measure,
                                                             uint64_t rise) {
    const stagetimer_slot_ *slot = stage->slot;
    for (const stagetimer_frame_ *frame = stage->below; slot->path->namesake_depth && frame->below;
         frame = frame->below) {
        if (stagetimer_is_namesake_(frame, slot) && stagetimer_has_cpu_figures_(frame) &&
            frame->reading->risen[measure] != STAGETIMER_UNKNOWN_) {
            frame->reading->risen[measure] += rise;
            stage = frame;
        }
    }
    return stage;
}

/* Brings `risen` up to date in a stage that has CPU figures, and gives the metrics what is new. The caller
 * does this for all of a task's open stages, from the innermost out. */
STAGETIMER_COLD_ void stagetimer_note_rises_(const stagetimer_frame_ *frame, const stagetimer_reading_ *now) {
    stagetimer_reading_ *start = frame->reading;
    stagetimer_sum_ news[STAGETIMER_PEAK_BYTES_];
    size_t count = 0;
    for (int measure = 0; measure < STAGETIMER_PEAK_BYTES_; measure++) {
        const uint64_t before = start->risen[measure];
        const uint64_t figure = now->rising[measure];
        /* A reading falls if the first was unknown, and in a forked child, where the counts start again. */
        const bool is_known = before != STAGETIMER_UNKNOWN_ && figure != STAGETIMER_UNKNOWN_ &&
                              figure >= start->rising[measure];
        start->risen[measure] = is_known ? figure - start->rising[measure] : STAGETIMER_UNKNOWN_;
        if (is_known) {
            const uint64_t rise = stagetimer_minus_(start->risen[measure], before);
            news[count] = stagetimer_sum_for_measure_(stagetimer_take_rise_(frame, measure, rise), measure);
            news[count].totals.exported = stagetimer_amount_of_(measure, rise);
            count += news[count].path != NULL;
        }
    }
    stagetimer_add_to_totals_(&frame->slot->binding->payers, news, count, false);
}

/* A peak goes into the trace, at `ticks`. */
STAGETIMER_COLD_ void stagetimer_give_measure_(const stagetimer_frame_ *frame, int measure, double amount,
                                               uint64_t ticks) {
    stagetimer_give_value_(frame->slot->binding->task, frame->slot,
                           stagetimer_name_of_measure_(frame, measure), amount, ticks,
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

/* Returns the stage's end. The reading also serves the stages around this one, so that the metrics see a long
 * loop's CPU time at each of the loop's steps. */
STAGETIMER_COLD_ uint64_t stagetimer_end_measures_(stagetimer_frame_ *frame) {
    const bool wants_cpu = stagetimer_measures_(frame, STAGETIMER_MEASURE_CPU);
    const bool has_cpu = stagetimer_has_cpu_figures_(frame);
    stagetimer_reading_ end;
    stagetimer_blank_reading_(&end);
    stagetimer_read_cpu_times_(&end, frame);
    const uint64_t now_ticks = stagetimer_binding_now_(frame->slot->binding);
    stagetimer_read_delays_(&end, frame);
    stagetimer_read_memory_(&end, frame);
    frame->stage_flags |= wants_cpu && !has_cpu ? (unsigned)STAGETIMER_CPU_LEFT_OUT_ : 0U;
    STAGETIMER_EACH_FRAME_(open, frame->slot->binding->task) {
        if (has_cpu && stagetimer_has_cpu_figures_(open)) {
            stagetimer_note_rises_(open, &end);
        }
    }
    for (int measure = 0; has_cpu && measure < STAGETIMER_PEAK_BYTES_; measure++) {
        const uint64_t rise = frame->reading->risen[measure];
        if (rise != STAGETIMER_UNKNOWN_) {
            stagetimer_give_measure_(frame, measure, stagetimer_amount_of_(measure, rise), 0);
        }
    }
    stagetimer_give_memory_(frame, 0, &end, now_ticks);
    stagetimer_give_memory_(frame, 1, &end, now_ticks);
    return now_ticks;
}

/* Takes one reading for the task's open stages, if any of them is for the request that is finishing. */
STAGETIMER_COLD_ void stagetimer_catch_up_measures_(stagetimer_task *task,
                                                    const stagetimer_request_ *request) {
    stagetimer_reading_ now;
    bool has_read = false;
    STAGETIMER_EACH_FRAME_(frame, task) {
        if (!has_read && stagetimer_has_cpu_figures_(frame) &&
            stagetimer_serves_(frame->slot->binding->payers.target, &request->accumulator.handle)) {
            stagetimer_read_delays_(&now, frame);
            stagetimer_read_cpu_times_(&now, frame);
            has_read = true;
        }
    }
    STAGETIMER_EACH_FRAME_(frame, task) {
        if (has_read && stagetimer_has_cpu_figures_(frame)) {
            stagetimer_note_rises_(frame, &now);
            frame->reading->caught_up_for = request->number;
        }
    }
}

STAGETIMER_COLD_ void stagetimer_clip_measure_locked_(const stagetimer_frame_ *frame,
                                                      const stagetimer_link_ *link, int measure,
                                                      double amount) {
    stagetimer_sum_ sum = stagetimer_sum_for_measure_(frame, measure);
    sum.totals.calls = 1;
    sum.totals.amount = amount;
    if (sum.path && !stagetimer_add_for_link_(&link->accumulator->sums, link, sum.path, &sum.totals)) {
        stagetimer_note_missing_(link->accumulator, STAGETIMER_MISSING_MEMORY_);
    }
}

/* Only the stage's own thread can read the CPU's figures, but any can read the host's peak of memory. */
STAGETIMER_COLD_ unsigned stagetimer_clip_measures_locked_(const stagetimer_frame_ *frame,
                                                           const stagetimer_link_ *link) {
    const stagetimer_task *task = link->binding->task;
    stagetimer_process_ *process = task->process;
    const stagetimer_thread_ *thread = stagetimer_find_thread_(process);
    const stagetimer_reading_ *start = frame->reading;
    const bool has_cpu = thread && thread->task == task &&
                         start->caught_up_for == stagetimer_as_request_(&link->accumulator->handle)->number;
    for (int measure = 0; has_cpu && measure < STAGETIMER_PEAK_BYTES_; measure++) {
        if (start->risen[measure] != STAGETIMER_UNKNOWN_) {
            stagetimer_clip_measure_locked_(frame, link, measure,
                                            stagetimer_amount_of_(measure, start->risen[measure]));
        }
    }
    if (start->bytes[0] != STAGETIMER_UNKNOWN_) {
        stagetimer_lock_(&process->peak_lock);
        const uint64_t mark = stagetimer_high_water_bytes_();
        const bool is_news = mark != STAGETIMER_UNKNOWN_ && mark > process->old_peak_bytes;
        const uint64_t earlier = STAGETIMER_MAX_(start->peak_bytes, start->bytes[0]);
        stagetimer_unlock_(&process->peak_lock);
        stagetimer_clip_measure_locked_(frame, link, STAGETIMER_PEAK_BYTES_,
                                        (double)(is_news ? STAGETIMER_MAX_(mark, earlier) : earlier));
    }
    const bool lacks_cpu = !has_cpu && stagetimer_measures_(frame, STAGETIMER_MEASURE_CPU);
    return STAGETIMER_GROWTH_LEFT_OUT_ | (lacks_cpu ? (unsigned)STAGETIMER_CPU_LEFT_OUT_ : 0U);
}

STAGETIMER_COLD_ void stagetimer_discard_measures_(const stagetimer_frame_ *frame) {
    if (stagetimer_measures_(frame, STAGETIMER_MEASURE_MEMORY)) {
        stagetimer_pass_on_peak_(frame->slot->binding->task->process, frame->reading, false);
    }
}

/* Replaces each first reading of the task's open stages by the present figure less that reading. At a pause's
 * start, that gives the rise so far. At its end, it gives a first reading with the same rise to the present.
 * The slow part of each reading lies inside the pause, for the clock and for the CPU's time alike. */
STAGETIMER_COLD_ uint64_t stagetimer_skip_pause_(const stagetimer_task *task,
                                                 const stagetimer_settings_ *settings, bool begins) {
    const stagetimer_frame_ *frame = task->top;
    stagetimer_reading_ now;
    while (frame->below && !stagetimer_has_cpu_figures_(frame)) {
        frame = frame->below;
    }
    if (!frame->below) {
        return stagetimer_now_(settings, 0);
    }
    stagetimer_blank_reading_(&now);
    (begins ? stagetimer_read_cpu_times_ : stagetimer_read_delays_)(&now, frame);
    const uint64_t now_ticks = stagetimer_now_(settings, 0);
    (begins ? stagetimer_read_delays_ : stagetimer_read_cpu_times_)(&now, frame);
    for (; frame->below; frame = frame->below) {
        for (int measure = 0; stagetimer_has_cpu_figures_(frame) && measure < STAGETIMER_PEAK_BYTES_;
             measure++) {
            uint64_t *start = &frame->reading->rising[measure];
            const bool is_known = now.rising[measure] != STAGETIMER_UNKNOWN_ && now.rising[measure] >= *start;
            *start = is_known ? now.rising[measure] - *start : STAGETIMER_UNKNOWN_;
        }
    }
    return now_ticks;
}

/* Waits for the device, by a sync or for `marker`, and notes how long that took. Returns stage flags. */
static inline unsigned stagetimer_measure_wait_(stagetimer_binding_ *binding, void *marker) {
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
    static const stagetimer_measure_calls_ calls = {
        stagetimer_begin_measures_, stagetimer_end_measures_,      stagetimer_discard_measures_,
        stagetimer_skip_pause_,     stagetimer_catch_up_measures_, stagetimer_clip_measures_locked_};
    return &calls;
}
