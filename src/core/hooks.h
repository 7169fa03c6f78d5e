/* Calls into the program: its log and its clock. While a hook runs, the thread's scopes are off, it cannot
 * be cancelled, and the hook's timer cannot be destroyed under it. */
#pragma once
#include "../base/escape.h"
#include "process.h"

typedef struct {
    stagetimer_thread_ *thread;
    uintptr_t on_at;
    int cancel, saved_errno;
} stagetimer_hook_;

STAGETIMER_COLD_ void stagetimer_leave_(stagetimer_hook_ *hook) {
    hook->thread->on_at = hook->on_at;
    STAGETIMER_STORE_(hook->thread->hook_depth, hook->thread->hook_depth - 1);
    pthread_setcancelstate(hook->cancel, &hook->cancel);
    errno = hook->saved_errno;
}

/* Returns false if the hook must not run. Either this sees `destroyed`, or the destroyer sees the depth. */
STAGETIMER_COLD_ bool stagetimer_enter_(stagetimer_hook_ *hook, stagetimer *pipeline) {
    stagetimer_thread_ *thread = stagetimer_thread_in_(pipeline->state);
    if (!thread || thread->hook_depth == STAGETIMER_COUNT_(thread->hooked)) {
        return false;
    }
    hook->thread = thread;
    hook->on_at = thread->on_at;
    hook->saved_errno = errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &hook->cancel);
    thread->on_at = 0;
    STAGETIMER_STORE_(thread->hooked[thread->hook_depth], pipeline);
    __atomic_add_fetch(&thread->hook_depth, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&pipeline->shared->destroyed, __ATOMIC_SEQ_CST)) {
        stagetimer_leave_(hook);
        return false;
    }
    return true;
}

/* From here on no hook of the pipeline runs. Waits for those that other threads are in. */
STAGETIMER_COLD_ void stagetimer_end_hooks_(stagetimer *pipeline) {
    const stagetimer_thread_ *self = stagetimer_thread_in_(pipeline->state);
    __atomic_store_n(&pipeline->shared->destroyed, 1, __ATOMIC_SEQ_CST);
    for (stagetimer_thread_ *thread = STAGETIMER_LOAD_(pipeline->state->threads); thread;
         thread = thread->next) {
        for (unsigned level = 0, attempt = 0;
             thread != self && level < __atomic_load_n(&thread->hook_depth, __ATOMIC_SEQ_CST);) {
            if (STAGETIMER_LOAD_(thread->hooked[level]) == pipeline) {
                stagetimer_back_off_(attempt++);
            } else {
                level++;
            }
        }
    }
}

/* The timer's clock, in ticks; `otherwise` if it was a hook and the timer has been destroyed. */
STAGETIMER_SHARED_ uint64_t stagetimer_now_(const stagetimer_settings_ *settings, uint64_t otherwise) {
    stagetimer_hook_ hook;
    if (!settings->desc.now_ns) {
        return stagetimer_ticks_(settings->timer->state->clock.counter);
    }
    if (stagetimer_enter_(&hook, settings->timer)) {
        otherwise = settings->desc.now_ns(settings->desc.user);
        stagetimer_leave_(&hook);
    }
    return otherwise;
}

/* Sends one line, with its control characters spelled out, to the pipeline's log. */
STAGETIMER_COLD_ void stagetimer_say_(const stagetimer_settings_ *settings, stagetimer_level level,
                                      const char *raw) {
    char line[5120];
    stagetimer_hook_ hook;
    stagetimer_text_ text = stagetimer_buffer_text_(line, sizeof line);
    stagetimer_put_visible_(&text, raw);
    stagetimer_terminate_(&text);
    if (stagetimer_enter_(&hook, settings->timer)) {
        if (settings->desc.log) {
            settings->desc.log(settings->desc.user, level, line);
        } else {
            fprintf(stderr, "%s\n", line);
        }
        stagetimer_leave_(&hook);
    }
}

STAGETIMER_COLD_ STAGETIMER_PRINTF_(3, 4) void stagetimer_log_(const stagetimer *timer,
                                                               stagetimer_level level, const char *format,
                                                               ...) {
    char line[4608] = "stagetimer: ";
    const int saved_errno = errno;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + 12, sizeof line - 12, format, arguments);
    va_end(arguments);
    stagetimer_settings_ settings; /* a copy, since the log may configure the timer */
    settings.timer = timer->pipeline;
    stagetimer_lock_(timer->state);
    settings.desc = timer->pipeline->settings->desc;
    stagetimer_unlock_(timer->state);
    stagetimer_say_(&settings, level, line);
    errno = saved_errno;
}

/* vllm-omni's line, byte for byte. */
STAGETIMER_COLD_ void stagetimer_log_took_(const stagetimer_settings_ *settings, const stagetimer_name_ *name,
                                           uint64_t ticks, uint64_t device_ns) {
    char line[640];
    stagetimer_lock_(settings->timer->state);
    const uint64_t host_ns = stagetimer_to_ns_(ticks, stagetimer_rate_locked_(settings));
    stagetimer_unlock_(settings->timer->state);
    const unsigned long long us = (STAGETIMER_MAX_(host_ns, device_ns) + 500) / 1000;
    snprintf(line, sizeof line, "[DiffusionPipelineProfiler] %s.%s took %llu.%06llus", settings->desc.name,
             name->text, us / 1000000, us % 1000000);
    stagetimer_say_(settings, STAGETIMER_INFO, line);
}

STAGETIMER_COLD_ void stagetimer_reject_variable_(const stagetimer *timer, const char *variable,
                                                  const char *expected) {
    const char *value = getenv(variable);
    stagetimer_log_(timer, STAGETIMER_WARNING, "ignoring %s=\"%.200s\": use %s", variable, value ? value : "",
                    expected);
}

STAGETIMER_COLD_ void stagetimer_warn_(const stagetimer *timer, unsigned troubles) {
    /* In the order of stagetimer_trouble_. */
    const char *message =
        "scopes nest more than 256 deep; deeper time adds up under (other)\0"
        "over 65536 distinct names; new ones add up under (other)\0"
        "over 131072 distinct call paths; new ones add up under (other)\0"
        "too many distinct shapes; new ones are left out\0"
        "over 10000 steps in a request; later ones are in its totals only\0"
        "all device markers are in use; some scopes get no device time\0"
        "out of memory; some timings are missing\0"
        "the profile reached max_bytes; later events are in its totals only\0"
        "the flight recorder reached max_files; it writes no more\0"
        "over 512 stages in the summary; new ones add up under (other)\0"
        "a scope's name is NULL or empty; it is timed as (unnamed)\0"
        "the clock stepped back; the step counts as no time\0"
        "a scope ran on a thread with no request while one was open, and is unattributed; bind the thread "
        "with STAGETIMER_USE\0"
        "a batch holds requests of several pipelines; only the first one's are charged\0"
        "STAGETIMER_ENABLED\0"
        "STAGETIMER_LOG\0"
        "STAGETIMER_CLOCK\0"
        "STAGETIMER_TIMING";
    troubles &= ~__atomic_fetch_or(&timer->shared->warned, troubles, __ATOMIC_ACQ_REL);
    for (unsigned trouble = 0; troubles >> trouble; message += strlen(message) + 1, trouble++) {
        if (troubles >> trouble & 1 && trouble < STAGETIMER_BAD_ENABLED_) {
            stagetimer_log_(timer, STAGETIMER_WARNING, "%s", message);
        } else if (troubles >> trouble & 1) {
            stagetimer_reject_variable_(timer, message,
                                        trouble == STAGETIMER_BAD_TIMING_  ? "sync, events or host"
                                        : trouble == STAGETIMER_BAD_CLOCK_ ? "auto or monotonic"
                                                                           : "1 or 0");
        }
    }
}

/* Logs the troubles that were raised since the last call. No lock may be held. */
static inline void stagetimer_complain_(const stagetimer *timer) {
    const unsigned raised = STAGETIMER_LOAD_(timer->shared->raised);
    if (STAGETIMER_RARELY_(raised != STAGETIMER_LOAD_(timer->shared->warned))) {
        stagetimer_warn_(timer, raised);
    }
}

STAGETIMER_API_ const char *stagetimer_strerror(stagetimer_status status) {
    static const char *const texts[] = {"no error",
                                        "invalid argument",
                                        "out of memory",
                                        "a file could not be written",
                                        "a profile is already running",
                                        "the capture failed",
                                        "there is no profile to use"};
    return (size_t)status < STAGETIMER_COUNT_(texts) ? texts[status] : "unknown status";
}
