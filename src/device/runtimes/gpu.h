/* The hooks of CUDA and HIP, whose calls and error codes mirror each other. Each hook is a visit, which
 * leaves the thread's last error, capture mode and current device as it found them. */
#pragma once
#include "library.h"

enum {
    STAGETIMER_GPU_RELAXED_ = 2, /* the capture mode in which our calls cannot ruin another stream's graph */
    STAGETIMER_GPU_UNLOADING_ = 4,
    STAGETIMER_GPU_NO_DRIVER_ = 35,
    STAGETIMER_GPU_NO_DEVICE_ = 100,
    STAGETIMER_GPU_BAD_DEVICE_ = 101,
    STAGETIMER_GPU_NOT_READY_ = 600,
    STAGETIMER_GPU_IMPLICIT_ = 906 /* the legacy stream's answer while a blocking stream captures */
};

typedef struct {
    int (*peek_error)(void);
    int (*take_error)(void);
    int (*exchange_mode)(int *mode);
    int (*count_devices)(int *count);
    int (*get_device)(int *device);
    int (*set_device)(int device);
    int (*sync_device)(void);
    int (*sync_stream)(void *stream);
    int (*is_capturing)(void *stream, int *status);
    int (*create)(void **event, unsigned flags);
    int (*record)(void *event, void *stream);
    int (*query)(void *event);
    int (*wait)(void *event);
    int (*elapsed)(float *ms, void *from, void *to);
    int (*destroy)(void *event);
    int (*device_of)(void *stream); /* negative if unknown */
} stagetimer_gpu_calls_;

typedef struct {
    const stagetimer_gpu_calls_ *call;
    int host_error, host_mode;
    int code; /* the first failure; with one, no further call is made */
    bool relaxed;
} stagetimer_visit_;

/* Where a call that succeeds `erases` the last error, none is made until the host has read its own. */
STAGETIMER_NOINLINE_ stagetimer_visit_ stagetimer_gpu_enter_(const stagetimer_gpu_calls_ *call, bool erases) {
    stagetimer_visit_ visit = {call, call->peek_error(), STAGETIMER_GPU_RELAXED_, 0, false};
    visit.host_error = visit.host_error == STAGETIMER_GPU_NOT_READY_ ? 0 : visit.host_error;
    visit.code = erases && visit.host_error ? visit.host_error : call->exchange_mode(&visit.host_mode);
    visit.relaxed = !visit.code;
    return visit;
}

STAGETIMER_NOINLINE_ int stagetimer_gpu_leave_(stagetimer_visit_ visit, int code) {
    if (visit.relaxed) {
        visit.call->exchange_mode(&visit.host_mode);
    }
    if (!visit.host_error) {
        visit.call->take_error();
    }
    const bool later = code == STAGETIMER_GPU_NOT_READY_ || code == STAGETIMER_GPU_IMPLICIT_ ||
                       code == STAGETIMER_GPU_UNLOADING_;
    return later ? (int)STAGETIMER_NOT_NOW : code;
}

/* 0 if the stream may be used, or what the hook must answer. */
static inline int stagetimer_gpu_ask_(stagetimer_visit_ visit, void *stream) {
    int capturing = 0;
    const int code = visit.code ? visit.code : visit.call->is_capturing(stream, &capturing);
    return !code && capturing ? (int)STAGETIMER_NOT_NOW : code;
}

static inline int stagetimer_gpu_probe_(stagetimer_visit_ visit, char *why, size_t why_size) {
    int count = 0;
    int code = visit.code ? visit.code : visit.call->count_devices(&count);
    code = code == STAGETIMER_GPU_BAD_DEVICE_ || (!code && !count) ? (int)STAGETIMER_GPU_NO_DEVICE_ : code;
    const char *reason = code == STAGETIMER_GPU_NO_DRIVER_   ? "no driver, or one older than the runtime"
                         : code == STAGETIMER_GPU_NO_DEVICE_ ? "no device"
                                                             : NULL;
    snprintf(why, why_size, "%s (error %d)", reason ? reason : "the runtime cannot start", code);
    stagetimer_gpu_leave_(visit, code);
    /* Another error that was there before us is the host's, and no reason to give the device up for good. */
    return reason || code != visit.host_error ? code : 0;
}

static inline int stagetimer_gpu_sync_(stagetimer_visit_ visit, void *stream, bool whole_device) {
    const int code = stagetimer_gpu_ask_(visit, stream);
    return stagetimer_gpu_leave_(visit, code           ? code
                                        : whole_device ? visit.call->sync_device()
                                                       : visit.call->sync_stream(stream));
}

/* Replaces `*event` with one of the stream's device, which need not be the thread's. */
static inline int stagetimer_gpu_renew_(const stagetimer_gpu_calls_ *call, void *stream, void **event) {
    int current = 0;
    if (*event) {
        call->destroy(*event);
        *event = NULL;
    }
    const int owner = call->device_of(stream);
    const bool moved =
        owner >= 0 && !call->get_device(&current) && owner != current && !call->set_device(owner);
    const int code = call->create(event, 0);
    if (moved) {
        call->set_device(current);
    }
    return code;
}

static inline int stagetimer_gpu_mark_(stagetimer_visit_ visit, void *stream, void **event) {
    int code = stagetimer_gpu_ask_(visit, stream);
    if (!code && (!*event || visit.call->record(*event, stream))) { /* a pooled one may be another device's */
        code = stagetimer_gpu_renew_(visit.call, stream, event);
        code = code ? code : visit.call->record(*event, stream);
    }
    return stagetimer_gpu_leave_(visit, code);
}

static inline int stagetimer_gpu_poll_(stagetimer_visit_ visit, void *stream, void *event, bool wait) {
    const int code = stagetimer_gpu_ask_(visit, stream);
    return stagetimer_gpu_leave_(visit, code   ? code
                                        : wait ? visit.call->wait(event)
                                               : visit.call->query(event));
}

static inline int stagetimer_gpu_elapsed_(stagetimer_visit_ visit, void *stream, void *from, void *to,
                                          int64_t *ns) {
    float ms = 0;
    int code = stagetimer_gpu_ask_(visit, stream);
    code = code ? code : visit.call->elapsed(&ms, from, to);
    *ns = (int64_t)((double)ms * 1e6);
    return stagetimer_gpu_leave_(visit, code);
}

/* Asks nothing of the stream, which may be gone by now. */
static inline void stagetimer_gpu_release_(stagetimer_visit_ visit, void *event) {
    stagetimer_gpu_leave_(visit, visit.code ? visit.code : visit.call->destroy(event));
}

/* A hook's `user` is its stream, so each runtime needs entry points of its own. From the runtime's
 * stagetimer_NAME_visit_ and _probe_, this defines them and stagetimer_NAME_device_. */
#define STAGETIMER_GPU_HOOKS_(name)                                                                          \
    static inline int stagetimer_##name##_sync_all_(void *stream) {                                          \
        return stagetimer_gpu_sync_(stagetimer_##name##_visit_(), stream, true);                             \
    }                                                                                                        \
    static inline int stagetimer_##name##_sync_(void *stream) {                                              \
        return stagetimer_gpu_sync_(stagetimer_##name##_visit_(), stream, false);                            \
    }                                                                                                        \
    static inline int stagetimer_##name##_mark_(void *stream, void **event) {                                \
        return stagetimer_gpu_mark_(stagetimer_##name##_visit_(), stream, event);                            \
    }                                                                                                        \
    static inline int stagetimer_##name##_poll_(void *stream, void *event, bool wait) {                      \
        return stagetimer_gpu_poll_(stagetimer_##name##_visit_(), stream, event, wait);                      \
    }                                                                                                        \
    static inline int stagetimer_##name##_elapsed_(void *stream, void *from, void *to, int64_t *ns) {        \
        return stagetimer_gpu_elapsed_(stagetimer_##name##_visit_(), stream, from, to, ns);                  \
    }                                                                                                        \
    static inline void stagetimer_##name##_release_(void *stream, void *event) {                             \
        (void)stream;                                                                                        \
        stagetimer_gpu_release_(stagetimer_##name##_visit_(), event);                                        \
    }                                                                                                        \
    static inline stagetimer_device stagetimer_##name##_device_(void *stream, int (*sync)(void *)) {         \
        const stagetimer_device device = {#name,                                                             \
                                          stream,                                                            \
                                          sync,                                                              \
                                          stagetimer_##name##_mark_,                                         \
                                          stagetimer_##name##_poll_,                                         \
                                          stagetimer_##name##_elapsed_,                                      \
                                          stagetimer_##name##_release_,                                      \
                                          stagetimer_##name##_probe_,                                        \
                                          NULL,                                                              \
                                          NULL};                                                             \
        return device;                                                                                       \
    }
