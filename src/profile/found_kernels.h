/* A profile as the listener of the kernel finder. Each kernel is added to the totals of a path under its
 * scope's, and kept for the trace if the budget allows. Times stay on CUPTI's clock until the last has come.
 */
#pragma once
#include "../device/intervals.h"
#include "../formats/trace_kernels.h"
#include "../host/unit.h"
#include "../vendors/cupti_finder.h"
#include "kernels.h"
#include "recorder.h"

#ifdef STAGETIMER_CUDA
/* One moment on both clocks. */
typedef struct {
    uint64_t ticks, cupti_time;
} stagetimer_both_clocks_;

/* It belongs to the one profile that is finding kernels. */
typedef struct {
    stagetimer_profile_ *profile; /* atomic: NULL while there is none */
    stagetimer_process_ *process; /* atomic: set as the handler for exit is registered */
    stagetimer_both_clocks_ start;
    struct {
        uint64_t hash; /* of the mangled name */
        const stagetimer_name_ *name;
    } recent[1024]; /* because demangling takes longer than many a kernel */
} stagetimer_finding_;

static inline stagetimer_finding_ *stagetimer_this_finding_(void) {
    static stagetimer_finding_ finding;
    return &finding;
}

/* The task's innermost scope of the profile's pipeline, if the profile records that. Needs both locks. */
static inline const stagetimer_frame_ *stagetimer_launching_frame_(const stagetimer_profile_ *profile,
                                                                   const stagetimer_task *task) {
    STAGETIMER_EACH_FRAME_(frame, task) {
        if (!(frame->flags & STAGETIMER_NOT_A_SCOPE_) &&
            stagetimer_pipeline_of_(frame->slot->binding) == profile->pipeline) {
            return stagetimer_is_traced_locked_(profile, frame) ? frame : NULL;
        }
    }
    return NULL;
}

static inline stagetimer_launcher_ stagetimer_kernel_launched_(void *user) {
    const stagetimer_profile_ *profile = (const stagetimer_profile_ *)user;
    const stagetimer_thread_ *thread = stagetimer_find_thread_(profile->pipeline->handle.process);
    stagetimer_task *task = thread ? thread->task : NULL;
    stagetimer_launcher_ launcher = {0, 0, NULL, false};
    if (task) {
        stagetimer_lock_task_(task);
    }
    stagetimer_lock_(stagetimer_lock_of_(profile));
    launcher.is_unwanted = profile->state != STAGETIMER_RECORDING_;
    const stagetimer_frame_ *frame =
        task && !launcher.is_unwanted ? stagetimer_launching_frame_(profile, task) : NULL;
    if (frame) {
        launcher.thread = task->track;
        launcher.scope_ticks = frame->start_ticks;
        launcher.path = frame->slot->path;
    }
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    if (task) {
        stagetimer_unlock_(&task->lock);
    }
    return launcher;
}

#define STAGETIMER_CXX_FUNCTIONS_(NEED, MAYBE)                                                               \
    NEED(char *, demangle, __cxa_demangle, (const char *mangled, char *buffer, size_t *size, int *status))
STAGETIMER_LIBRARY_(cxx, STAGETIMER_CXX_FUNCTIONS_, "libstdc++.so.6", "libc++abi.so.1")

/* Readable if the program has loaded a C++ library. Past the limit on names it is (other). */
static inline const stagetimer_name_ *stagetimer_kernel_name_(stagetimer_process_ *process,
                                                              const char *mangled) {
    stagetimer_finding_ *finding = stagetimer_this_finding_();
    const size_t size = strlen(mangled);
    const uint64_t hash =
        (uint64_t)stagetimer_hash_(mangled, size, 1) << 32 | stagetimer_hash_(mangled, size, 2);
    const size_t at = (size_t)(hash % STAGETIMER_COUNT_(finding->recent));
    if (finding->recent[at].hash != hash || !finding->recent[at].name) {
        char copy[STAGETIMER_NAME_SIZE_];
        int status = 0;
        /* Without the prefix, a C kernel called "f" would come back as "float". */
        const bool is_mangled = stagetimer_cxx_()->demangle && !strncmp(mangled, "_Z", 2);
        char *readable = is_mangled ? stagetimer_cxx_()->demangle(mangled, NULL, NULL, &status) : NULL;
        const char *text = readable ? readable : mangled;
        const size_t length =
            stagetimer_copy_text_(copy, sizeof copy, strncmp(text, "void ", 5) ? text : text + 5);
        const bool may_add =
            STAGETIMER_LOAD_(process->names.counts[STAGETIMER_KERNEL_]) < STAGETIMER_MAX_NAMES_;
        free(readable);
        finding->recent[at].hash = hash;
        finding->recent[at].name =
            stagetimer_intern_(&process->names, copy, length, STAGETIMER_KERNEL_, NULL, may_add);
    }
    return finding->recent[at].name ? finding->recent[at].name : process->own.other_op;
}

/* Adds a call that has no event to the totals of a name under `parent`, as a dropped event's is. Returns its
 * path, or NULL. */
static inline const stagetimer_path_ *stagetimer_add_totals_locked_(stagetimer_profile_ *profile,
                                                                    const stagetimer_path_ *parent,
                                                                    const stagetimer_name_ *name,
                                                                    uint64_t time) {
    const stagetimer_path_ *path =
        parent && name ? stagetimer_path_within_(profile->pipeline, parent, name) : NULL;
    const stagetimer_overflow_ part = {1, 0, time};
    if (path) {
        stagetimer_add_overflow_(&profile->whole, path->number, part);
        profile->whole.recorded.dropped--;
    }
    profile->whole.inexact = profile->whole.inexact || !path;
    return path;
}

static inline void stagetimer_kernel_ran_(void *user, const stagetimer_gpu_work_ *work,
                                          const stagetimer_launcher_ *launch) {
    stagetimer_profile_ *profile = (stagetimer_profile_ *)user;
    const stagetimer_name_ *name = stagetimer_kernel_name_(profile->pipeline->handle.process, work->name);
    stagetimer_recording_ *recording = &profile->whole;
    stagetimer_recorded_ *recorded = &recording->recorded;
    const stagetimer_path_ *parent = (const stagetimer_path_ *)launch->path;
    stagetimer_lock_(stagetimer_lock_of_(profile));
    if (!parent) {
        static const char text[] = "(unattributed)";
        const stagetimer_name_ *nobody = stagetimer_intern_(&profile->pipeline->handle.process->names, text,
                                                            sizeof text - 1, STAGETIMER_OP_, NULL, true);
        parent =
            stagetimer_add_totals_locked_(profile, &profile->pipeline->handle.process->paths.root, nobody, 0);
    }
    const stagetimer_kernel_ kernel = {(int64_t)work->start,
                                       (int64_t)(work->end - work->start),
                                       work->bytes,
                                       launch->thread,
                                       launch->scope_ticks,
                                       work->category,
                                       name,
                                       launch->path ? parent->depth : 0,
                                       work->device,
                                       work->stream};
    stagetimer_add_totals_locked_(profile, parent, name, (uint64_t)kernel.ns);
    void *kernels = stagetimer_make_room_(recording, recorded->kernels, &recorded->kernel_capacity,
                                          recorded->kernel_count + 1, sizeof kernel, false);
    if (kernels) {
        recorded->kernels = (stagetimer_kernel_ *)kernels;
        recorded->kernels[recorded->kernel_count++] = kernel;
    } else {
        stagetimer_count_dropped_(profile->pipeline, recording, recorded->dropped);
        recorded->dropped++;
    }
    stagetimer_unlock_(stagetimer_lock_of_(profile));
}

/* Puts the kernels of a recording that has ended on the host's clock. PyTorch may have given CUPTI a clock of
 * its own, so the length of its unit is measured. No kernel starts before its scope, since viewers drop an
 * arrow that points backwards. Returns the time of `start`. */
static inline int64_t stagetimer_convert_kernels_(stagetimer_recorded_ *recorded,
                                                  stagetimer_both_clocks_ start,
                                                  stagetimer_both_clocks_ end) {
    const int64_t origin_ns = stagetimer_since_origin_ns_(recorded, start.ticks);
    const int64_t length_ns = stagetimer_since_origin_ns_(recorded, end.ticks) - origin_ns;
    const uint64_t units = stagetimer_minus_(end.cupti_time, start.cupti_time);
    const double ns_per_unit = units && length_ns > 0 ? (double)length_ns / (double)units : 1;
    for (size_t i = 0; i < recorded->kernel_count; i++) {
        stagetimer_kernel_ *kernel = &recorded->kernels[i];
        const int64_t since = (int64_t)((uint64_t)kernel->at_ns - start.cupti_time);
        const int64_t start_ns = origin_ns + (int64_t)((double)since * ns_per_unit + 0.5);
        const int64_t end_ns = origin_ns + (int64_t)((double)(since + kernel->ns) * ns_per_unit + 0.5);
        const int64_t scope_ns = kernel->depth ? stagetimer_clipped_ns_(recorded, kernel->scope_ticks) : 0;
        kernel->at_ns = STAGETIMER_MAX_(start_ns, scope_ns);
        kernel->ns = end_ns - start_ns;
    }
    for (size_t path = 0; path < recorded->overflow_capacity; path++) {
        recorded->overflow[path].device_ns =
            (uint64_t)((double)recorded->overflow[path].device_ns * ns_per_unit + 0.5);
    }
    return origin_ns;
}

static inline int stagetimer_by_device_and_start_(const void *a, const void *b) {
    const stagetimer_kernel_ *left = (const stagetimer_kernel_ *)a;
    const stagetimer_kernel_ *right = (const stagetimer_kernel_ *)b;
    return left->device != right->device ? STAGETIMER_COMPARE_(left->device, right->device)
                                         : STAGETIMER_COMPARE_(left->at_ns, right->at_ns);
}

static inline int stagetimer_by_stream_and_start_(const void *a, const void *b) {
    const stagetimer_kernel_ *left = (const stagetimer_kernel_ *)a;
    const stagetimer_kernel_ *right = (const stagetimer_kernel_ *)b;
    return left->device == right->device && left->stream != right->stream
               ? STAGETIMER_COMPARE_(left->stream, right->stream)
               : stagetimer_by_device_and_start_(a, b);
}

/* Logs how much of the time since `from_ns` each GPU had work. The kernels must be sorted by device and
 * start. */
static inline void stagetimer_log_busy_(stagetimer_pipeline_ *pipeline, const stagetimer_recorded_ *recorded,
                                        int64_t from_ns, bool is_partial) {
    const stagetimer_kernel_ *end = recorded->kernels + recorded->kernel_count;
    int64_t to_ns = stagetimer_recorded_ns_(recorded, recorded->length_ticks);
    for (const stagetimer_kernel_ *kernel = recorded->kernels; kernel < end; kernel++) {
        from_ns = STAGETIMER_MIN_(from_ns, kernel->at_ns);
        to_ns = STAGETIMER_MAX_(to_ns, kernel->at_ns + kernel->ns);
    }
    const int64_t all_ns = to_ns - from_ns;
    for (const stagetimer_kernel_ *kernel = recorded->kernels; kernel < end;) {
        const stagetimer_kernel_ *first = kernel;
        int64_t busy_ns = 0;
        int64_t until_ns = 0;
        for (; kernel < end && kernel->device == first->device; kernel++) {
            const int64_t start_ns = STAGETIMER_MAX_(kernel->at_ns, until_ns);
            until_ns = STAGETIMER_MAX_(kernel->at_ns + kernel->ns, until_ns);
            busy_ns += until_ns - start_ns;
        }
        stagetimer_log_(pipeline, STAGETIMER_INFO,
                        "cuda:%u was busy for %s%.1f%% of %.2f ms; kernels, copies and fills: %zu",
                        first->device, is_partial ? "at least " : "",
                        stagetimer_percent_((uint64_t)busy_ns, (uint64_t)all_ns), (double)all_ns / 1e6,
                        (size_t)(kernel - first));
    }
}

/* Once no more can come. `missed` counts those that CUPTI could not record. */
static inline void stagetimer_finish_kernels_(stagetimer_profile_ *profile, stagetimer_both_clocks_ start,
                                              stagetimer_both_clocks_ end, uint64_t missed) {
    stagetimer_recorded_ *recorded = &profile->whole.recorded;
    const int64_t origin_ns = stagetimer_convert_kernels_(recorded, start, end);
    recorded->put_kernels = stagetimer_put_kernels_;
    profile->ops.device = "cuda";
    if (recorded->kernel_count) {
        qsort(recorded->kernels, recorded->kernel_count, sizeof *recorded->kernels,
              stagetimer_by_device_and_start_);
        stagetimer_log_busy_(profile->pipeline, recorded, STAGETIMER_MAX_(origin_ns, 0),
                             missed || recorded->dropped);
        qsort(recorded->kernels, recorded->kernel_count, sizeof *recorded->kernels,
              stagetimer_by_stream_and_start_);
    } else if (!missed && !recorded->dropped) {
        stagetimer_log_(profile->pipeline, STAGETIMER_INFO, "no kernel ran while the profile recorded");
    }
    if (missed) {
        recorded->dropped += missed;
        profile->whole.inexact = true;
    }
}

static inline stagetimer_both_clocks_ stagetimer_read_both_clocks_(const stagetimer_settings_ *settings) {
    stagetimer_both_clocks_ moment = {stagetimer_now_(settings, 0), 0};
    stagetimer_cupti_()->now(&moment.cupti_time);
    moment.ticks += stagetimer_minus_(stagetimer_now_(settings, 0), moment.ticks) / 2;
    return moment;
}

/* It is registered after CUDA has started, and so runs before CUDA is torn down. The profile may be written
 * later. */
STAGETIMER_COLD_ void stagetimer_take_kernels_at_exit_(void) {
    const stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_this_finding_()->process);
    if (!STAGETIMER_LOAD_(process->suspensions)) {
        stagetimer_wait_for_kernels_();
    }
    stagetimer_stop_cupti_();
}

STAGETIMER_COLD_ void stagetimer_start_finding_(stagetimer_profile_ *profile) {
    const stagetimer_listener_ listener = {profile, stagetimer_kernel_launched_, stagetimer_kernel_ran_};
    const size_t bytes = profile->whole.limit / 16 * 5;
    stagetimer_finding_ *finding = stagetimer_this_finding_();
    stagetimer_profile_ *none = NULL;
    char why[320];
    if (!STAGETIMER_REPLACE_(finding->profile, &none, profile)) {
        stagetimer_go_on_without_kernels_(profile, "another profile is finding them");
        return;
    }
    const int cancel = stagetimer_forbid_cancel_();
    stagetimer_bind_cxx_(NULL, 0);
    if (stagetimer_start_cupti_(listener, bytes, why, sizeof why)) {
        STAGETIMER_STORE_(finding->profile, NULL);
        stagetimer_go_on_without_kernels_(profile, why);
    } else {
        stagetimer_lock_(stagetimer_lock_of_(profile));
        profile->whole.limit -= bytes;
        stagetimer_unlock_(stagetimer_lock_of_(profile));
        stagetimer_yield_to_kernels_(profile->pipeline, true);
        finding->start = stagetimer_read_both_clocks_(profile->settings);
        if (!STAGETIMER_EXCHANGE_(finding->process, profile->pipeline->handle.process)) {
            STAGETIMER_AT_EXIT_(stagetimer_take_kernels_at_exit_);
        }
    }
    stagetimer_restore_cancel_(cancel);
}

/* Waiting for whole GPUs ruins a graph capture, so the timer's own device is asked first. */
STAGETIMER_COLD_ void stagetimer_stop_finding_(stagetimer_profile_ *profile) {
    stagetimer_finding_ *finding = stagetimer_this_finding_();
    stagetimer_hook_ hook;
    if (STAGETIMER_LOAD_(finding->profile) != profile || profile->is_inherited) {
        return;
    }
    stagetimer_settings_ *settings = stagetimer_current_settings_(profile->pipeline);
    const bool is_capturing = stagetimer_probe_(settings) == STAGETIMER_DEVICE_THERE_ &&
                              stagetimer_sync_(settings) == STAGETIMER_DEVICE_SKIPPED;
    if (!is_capturing && stagetimer_enter_device_(&hook, settings)) {
        stagetimer_wait_for_kernels_();
        stagetimer_leave_hook_(&hook);
    }
    stagetimer_release_settings_(settings);
    const stagetimer_both_clocks_ end = stagetimer_read_both_clocks_(profile->settings);
    const stagetimer_losses_ losses = stagetimer_stop_cupti_();
    if (losses.took_others_buffer) {
        stagetimer_log_(
            profile->pipeline, STAGETIMER_WARNING,
            "another tool, such as PyTorch's profiler, was recording through CUPTI, and has lost its "
            "kernels to this profile; run one of the two at a time");
    }
    stagetimer_finish_kernels_(profile, finding->start, end, losses.missed);
    stagetimer_yield_to_kernels_(profile->pipeline, false);
    STAGETIMER_STORE_(finding->profile, NULL);
}

/* CUPTI cannot be made to forget our callbacks, so a library that offers them is never unloaded. */
STAGETIMER_COLD_ const stagetimer_finder_ *stagetimer_offer_finder_(void) {
    static const stagetimer_finder_ finder = {stagetimer_start_finding_, stagetimer_stop_finding_};
    stagetimer_pin_library_(&finder);
    return &finder;
}

#define STAGETIMER_FINDER_ stagetimer_offer_finder_
#else
#define STAGETIMER_FINDER_ NULL
#endif
