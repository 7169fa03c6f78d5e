/* The flight recorder's files. Asking for one only takes an extract, which is quick. The file is written as
 * soon as that cannot itself stall the program: serving threads spend a first 50 ms on it, and then 2% of
 * their time. */
#pragma once
#include "../core/request.h"
#include "../report/activity.h"
#include "capture.h"
#include "recorder.h"

enum { STAGETIMER_ALLOWANCE_NS_ = 50000000, STAGETIMER_ALLOWED_ONE_IN_ = 50 };

/* A thread counts as writing from before it claims something until that is on the disk, and an exit waits for
 * it. */
static inline void stagetimer_count_writes_(const stagetimer_process_ *process, int change) {
    stagetimer_thread_ *thread = stagetimer_find_thread_(process);
    if (thread) {
        STAGETIMER_ADD_(thread->writes, (unsigned)change);
    }
}

/* Whether a link's binding is open, with no other for the same payer around it. A track's events must come in
 * the order of their ends, so a task's open scopes are taken in one go, from the top down. */
static inline bool stagetimer_is_outermost_locked_(const stagetimer_link_ *link) {
    bool is_outermost = STAGETIMER_LOAD_(link->binding->is_bound);
    for (const stagetimer_frame_ *frame = link->binding->frame->below; is_outermost && frame;
         frame = frame->below) {
        is_outermost = !frame->slot ||
                       !stagetimer_serves_(frame->slot->binding->payers.target, &link->accumulator->handle);
    }
    return is_outermost;
}

/* An extract of one request, or for NULL of all the pipeline's work, between two moments. NULL without
 * memory. */
STAGETIMER_COLD_ stagetimer_extract_ *stagetimer_new_extract_(stagetimer_profile_ *profile,
                                                              stagetimer_request_ *request,
                                                              uint64_t origin_ticks, uint64_t end_ticks) {
    stagetimer_extract_ *extract = (stagetimer_extract_ *)calloc(1, sizeof *extract);
    if (!extract) {
        stagetimer_raise_(profile->pipeline, STAGETIMER_NO_MEMORY_);
        return NULL;
    }
    extract->bytes = sizeof *extract;
    extract->origin_ticks = STAGETIMER_MIN_(origin_ticks, end_ticks);
    extract->end_ticks = end_ticks;
    stagetimer_lock_(stagetimer_lock_of_(profile));
    extract->first_sequence = profile->flight.sequence;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    if (request) {
        stagetimer_accumulator_ *accumulator = &request->accumulator;
        extract->request = request->number;
        for (stagetimer_link_ *link = NULL; (link = stagetimer_next_link_(accumulator, link)) != NULL;) {
            if (stagetimer_is_outermost_locked_(link)) {
                stagetimer_clip_task_locked_(profile, link->binding->task, &accumulator->handle, end_ticks,
                                             extract);
            }
        }
        stagetimer_clip_spans_(accumulator, true, end_ticks, extract);
        stagetimer_lock_(&accumulator->lock);
        stagetimer_id_locked_(request, extract->id);
        stagetimer_unlock_(&accumulator->lock);
    } else {
        stagetimer_clip_all_(profile, end_ticks, extract);
    }
    stagetimer_lock_(stagetimer_lock_of_(profile));
    extract->last_sequence = profile->flight.sequence;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    return extract;
}

/* Takes one of the `max_files`. Returns false if none is left. */
STAGETIMER_COLD_ bool stagetimer_reserve_file_(stagetimer_profile_ *profile) {
    stagetimer_lock_(stagetimer_lock_of_(profile));
    const bool is_left = profile->flight.files < profile->desc.max_files;
    profile->flight.files += is_left;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    stagetimer_count_trouble_(&profile->pipeline->troubles, STAGETIMER_TOO_MANY_FILES_, !is_left);
    return is_left;
}

/* The extract may be NULL. Files that wait may take half of the recorder, and past that the oldest are given
 * up. Otherwise they would leave no room for the events that they and the next warnings need. */
STAGETIMER_COLD_ void stagetimer_make_wait_(stagetimer_profile_ *profile, stagetimer_extract_ *extract) {
    stagetimer_flight_ *flight = &profile->flight;
    if (!extract) {
        return;
    }
    stagetimer_lock_(stagetimer_lock_of_(profile));
    while (flight->waiting.first && flight->waiting_bytes + extract->bytes > flight->limit / 2) {
        stagetimer_free_extract_(stagetimer_take_waiting_(flight));
        stagetimer_raise_(profile->pipeline, STAGETIMER_FILE_TOO_LATE_);
        flight->files--;
    }
    stagetimer_append_(&flight->waiting, &extract->in_waiting);
    flight->bytes += extract->bytes;
    flight->waiting_bytes += extract->bytes;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
}

/* Asks for the files of a request, once, if the recorder was there at its start. */
STAGETIMER_COLD_ void stagetimer_ask_for_request_(stagetimer_profile_ *profile, stagetimer_request_ *request,
                                                  uint64_t end_ticks) {
    const uint64_t start_ticks = STAGETIMER_LOAD_(request->accumulator.start_ticks);
    if (request->number > profile->started_before &&
        stagetimer_same_clock_(request->accumulator.settings, profile->settings) &&
        STAGETIMER_EXCHANGE_(request->written_as, request->number) != request->number &&
        stagetimer_reserve_file_(profile)) {
        stagetimer_make_wait_(profile, stagetimer_new_extract_(profile, request, start_ticks, end_ticks));
    }
}

typedef struct {
    stagetimer_pipeline_ *pipeline;
    stagetimer_recording_ recording;
} stagetimer_extraction_;

static inline void stagetimer_extract_item_(void *user, const stagetimer_kept_ *kept) {
    stagetimer_extraction_ *extraction = (stagetimer_extraction_ *)user;
    const stagetimer_recorded_ *recorded = &extraction->recording.recorded;
    const stagetimer_item_ *item = &kept->item;
    if (item->kind == STAGETIMER_DEVICE_ITEM_
            ? item->as.time.host_ticks - recorded->origin_ticks <= (uint64_t)recorded->length_ticks
            : item->kind != STAGETIMER_SPAN_ITEM_ || item->as.span.end_ticks >= recorded->origin_ticks) {
        stagetimer_record_item_(extraction->pipeline, &extraction->recording, item);
    }
}

/* Writes an extract's files, and frees it. With `ties` it may wait for the device. The caller has paused. */
STAGETIMER_COLD_ stagetimer_status stagetimer_write_extract_(stagetimer_profile_ *profile,
                                                             stagetimer_extract_ *extract, bool ties) {
    stagetimer_extraction_ extraction;
    stagetimer_recorded_ *recorded = &extraction.recording.recorded;
    stagetimer_ops_ ops = stagetimer_new_ops_();
    stagetimer_job_ job;
    char device[STAGETIMER_DEVICE_NAME_SIZE_];
    memset(&extraction, 0, sizeof extraction);
    extraction.pipeline = profile->pipeline;
    extraction.recording.limit = SIZE_MAX / 2; /* it is no larger than the recorder */
    stagetimer_restart_recording_(&extraction.recording, extract->origin_ticks, 0);
    stagetimer_end_recording_(&extraction.recording, extract->end_ticks, stagetimer_rate_(profile->settings));
    recorded->wall_ns = stagetimer_system_ns_(STAGETIMER_REALTIME_) -
                        (uint64_t)stagetimer_since_origin_ns_(
                            recorded, stagetimer_now_(profile->settings, extract->end_ticks));
    recorded->lacks_beginning = !stagetimer_visit_extract_(&profile->flight, stagetimer_lock_of_(profile),
                                                           extract, stagetimer_extract_item_, &extraction);
    if (ties && recorded->slice_count) {
        stagetimer_tie_clocks_(profile, &extraction.recording);
    }
    ops.device =
        stagetimer_device_name_(device, profile->pipeline, STAGETIMER_LOAD_(profile->has_device_times));
    job.id = extract->id;
    job.status = STAGETIMER_OK;
    /* A stall's file has at least its mark, which is worth nothing without the steps. */
    if (recorded->lacks_beginning && !recorded->track_count && (!recorded->span_count || extract->is_stall)) {
        stagetimer_raise_(profile->pipeline, STAGETIMER_FILE_TOO_LATE_);
    } else if (stagetimer_copy_paths_(&ops.tree, &profile->pipeline->handle.process->paths)) {
        stagetimer_aggregate_(&ops.tree, recorded);
        stagetimer_write_outputs_(&job, profile, &extraction.recording, &ops, profile->desc.outputs);
    } else {
        stagetimer_raise_(profile->pipeline, STAGETIMER_NO_MEMORY_);
        job.status = STAGETIMER_OUT_OF_MEMORY;
    }
    stagetimer_free_tree_(&ops.tree);
    stagetimer_free_recorded_(recorded);
    stagetimer_free_extract_(extract);
    return job.status;
}

/* Writes the file that has waited longest. Returns false if there is none. An error goes to *status. */
STAGETIMER_COLD_ bool stagetimer_write_next_(stagetimer_profile_ *profile, bool ties,
                                             stagetimer_status *status) {
    stagetimer_lock_(stagetimer_lock_of_(profile));
    stagetimer_extract_ *extract = stagetimer_take_waiting_(&profile->flight);
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    const stagetimer_status written =
        extract ? stagetimer_write_extract_(profile, extract, ties) : STAGETIMER_OK;
    *status = written ? written : *status;
    return extract != NULL;
}

/* Takes `spent_ns` off the allowance, and returns whether any is left. Once the recorder has stopped, nobody
 * else would write what waits, so there is always some. */
STAGETIMER_COLD_ bool stagetimer_spend_allowance_(stagetimer_profile_ *profile, uint64_t now_ticks,
                                                  uint64_t spent_ns) {
    stagetimer_flight_ *flight = &profile->flight;
    const double rate = stagetimer_rate_(profile->settings);
    stagetimer_lock_(stagetimer_lock_of_(profile));
    const uint64_t earned_ns =
        stagetimer_to_ns_(stagetimer_minus_(now_ticks, flight->allowance_ticks), rate) /
        STAGETIMER_ALLOWED_ONE_IN_;
    flight->allowance_ticks = STAGETIMER_MAX_(flight->allowance_ticks, now_ticks);
    flight->allowance_ns =
        STAGETIMER_MIN_(flight->allowance_ns + (int64_t)earned_ns, (int64_t)STAGETIMER_ALLOWANCE_NS_) -
        (int64_t)spent_ns;
    const bool is_left = flight->allowance_ns > 0 || profile->state != STAGETIMER_RECORDING_;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    return is_left;
}

/* On a serving thread: writes what waits, as far as the allowance goes. If the program writes on a thread of
 * its own, then with `is_news` it is told to. A replaced clock may stand still, so the CPU's time counts too.
 */
STAGETIMER_COLD_ void stagetimer_write_as_allowed_(stagetimer_profile_ *profile, bool is_news) {
    const stagetimer_settings_ *settings = profile->settings;
    stagetimer_status status = STAGETIMER_OK;
    stagetimer_hook_ hook;
    if (!STAGETIMER_LOAD_(profile->flight.waiting.first)) {
        return;
    }
    if (settings->chosen.desc.on_waiting && stagetimer_is_running_profile_(profile)) {
        if (is_news && stagetimer_enter_hook_(&hook, profile->pipeline)) {
            settings->chosen.desc.on_waiting(settings->chosen.desc.user);
            stagetimer_leave_hook_(&hook);
        }
        return;
    }
    uint64_t now_ticks = stagetimer_now_(settings, 0);
    if (!stagetimer_spend_allowance_(profile, now_ticks, 0)) {
        return;
    }
    stagetimer_count_writes_(profile->pipeline->handle.process, 1);
    const stagetimer_pause_ pause = stagetimer_begin_pause_(settings, stagetimer_drain_device_);
    for (bool goes_on = true; goes_on;) {
        const uint64_t start_ticks = now_ticks;
        const uint64_t start_cpu_ns = stagetimer_system_ns_(STAGETIMER_THREAD_CPU_);
        goes_on = stagetimer_write_next_(profile, true, &status);
        now_ticks = stagetimer_now_(settings, now_ticks);
        const uint64_t ns =
            stagetimer_to_ns_(stagetimer_minus_(now_ticks, start_ticks), stagetimer_rate_(settings));
        const uint64_t cpu_ns =
            stagetimer_minus_(stagetimer_system_ns_(STAGETIMER_THREAD_CPU_), start_cpu_ns);
        goes_on &= stagetimer_spend_allowance_(profile, now_ticks, STAGETIMER_MAX_(ns, cpu_ns));
    }
    stagetimer_end_pause_(&pause);
    stagetimer_count_writes_(profile->pipeline->handle.process, -1);
}

/* For a request that has finished while the recorder runs. */
static inline void stagetimer_judge_request_(stagetimer_profile_ *profile, stagetimer_request_ *request) {
    const stagetimer_accumulator_ *accumulator = &request->accumulator;
    const uint64_t threshold_ns = profile->desc.slower_than_ns;
    /* Under a suspension, the forward may still be waiting to be counted. */
    const uint64_t ns = request->latency_ns != STAGETIMER_NOT_YET_
                            ? request->latency_ns
                            : stagetimer_to_ns_(stagetimer_minus_(stagetimer_now_(accumulator->settings, 0),
                                                                  STAGETIMER_LOAD_(accumulator->start_ticks)),
                                                request->ns_per_tick);
    const bool is_wanted = threshold_ns && !STAGETIMER_LOAD_(accumulator->handle.off) &&
                           (request->outcome == STAGETIMER_FAILED || ns > threshold_ns);
    if (is_wanted) {
        stagetimer_ask_for_request_(profile, request, stagetimer_now_(profile->settings, 0));
    }
    stagetimer_write_as_allowed_(profile, is_wanted);
}

/* For a recorder that has stopped recording: asks for the requests that are already past the threshold. They
 * are the ones that hung. */
static inline void stagetimer_ask_for_hung_(stagetimer_profile_ *profile) {
    stagetimer_open_walk_ walk = stagetimer_begin_open_walk_(profile->pipeline);
    const double rate = stagetimer_rate_(profile->settings);
    for (stagetimer_request_ *request;
         profile->desc.slower_than_ns && (request = stagetimer_next_open_(&walk, NULL));) {
        stagetimer *timer = &request->accumulator.handle;
        if (stagetimer_try_hold_(&timer->refs)) {
            const uint64_t ticks =
                stagetimer_minus_(profile->end_ticks, STAGETIMER_LOAD_(request->accumulator.start_ticks));
            if (stagetimer_open_number_(request) == walk.number &&
                stagetimer_to_ns_(ticks, rate) > profile->desc.slower_than_ns) {
                stagetimer_ask_for_request_(profile, request, profile->end_ticks);
            }
            stagetimer_release_(timer);
        }
    }
}

/* The engine's `paused`: the library's own writing is a span in the recorder. */
STAGETIMER_COLD_ void stagetimer_note_pause_(const stagetimer_settings_ *settings, uint64_t start_ticks,
                                             uint64_t end_ticks) {
    static const char text[] = "stagetimer: writing";
    stagetimer_process_ *process = settings->pipeline->handle.process;
    const stagetimer_thread_ *thread = stagetimer_find_thread_(process);
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(settings->pipeline);
    stagetimer_profile_ *profile = stagetimer_recorder_locked_(profiles, settings, STAGETIMER_RECORDING_);
    if (profile && profile->mode == STAGETIMER_FLIGHT_MODE_ && end_ticks > start_ticks) {
        stagetimer_item_ item = stagetimer_new_item_(STAGETIMER_SPAN_ITEM_);
        const stagetimer_recorded_span_ span = {
            stagetimer_intern_(&process->names, text, sizeof text - 1, STAGETIMER_OP_, NULL, true),
            NULL,
            start_ticks,
            end_ticks,
            0,
            thread->own.track,
            NULL};
        item.as.span = span;
        if (span.name) {
            stagetimer_give_item_locked_(profile, &item, NULL, end_ticks, NULL);
        }
    }
    stagetimer_unlock_profiles_(profiles);
}
