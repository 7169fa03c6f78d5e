/* With STAGETIMER_DISABLE: the same names in standard C99, doing nothing. Macros' arguments are still
 * checked, in the dead arm of a conditional, which also keeps them from looking unused. */
#pragma once
#include "api.h"
#include "tokens.h"
#include <string.h>

/* As when they are on, the macros are declarations, for C that keeps those before its statements. */
#if defined(__GNUC__) && !defined(__cplusplus)
#define STAGETIMER_IGNORE_(...)                                                                              \
    const int STAGETIMER_UNIQUE_ __attribute__((unused)) = 1 ? 0 : ((void)(__VA_ARGS__), 0)
#else
#define STAGETIMER_IGNORE_(...) (1 ? (void)0 : (void)(__VA_ARGS__))
#endif
#define STAGETIMER_FORWARD_(timer) STAGETIMER_IGNORE_(stagetimer_push_forward(timer))
#define STAGETIMER_LITERAL_(name, kind) STAGETIMER_IGNORE_(sizeof STAGETIMER_TEXT_OF_(name))
#define STAGETIMER_SCOPEF_(...) STAGETIMER_IGNORE_(printf(__VA_ARGS__))
#define STAGETIMER_STEP_(index) STAGETIMER_IGNORE_(index)
#define STAGETIMER_OPF_(name, ...)                                                                           \
    STAGETIMER_IGNORE_((void)sizeof STAGETIMER_TEXT_OF_(name), printf(__VA_ARGS__))
#define STAGETIMER_USE_(request) STAGETIMER_IGNORE_(stagetimer_push_forward(request))
#define STAGETIMER_USE_BATCH_(requests, count)                                                               \
    STAGETIMER_IGNORE_((void)(count), stagetimer_push_use(requests, 0))
#define STAGETIMER_SUSPEND_DEVICE_() STAGETIMER_IGNORE_(0)
#define STAGETIMER_CALL_(name, ...) ((void)sizeof STAGETIMER_TEXT_OF_(name), (__VA_ARGS__))

/* Each function takes its parameters, says that it has used them, and returns a value. */
/* NOLINTBEGIN(bugprone-macro-parentheses, readability-non-const-parameter) */
#define STAGETIMER_RETURNS_(type, value, name, parameters, used)                                             \
    STAGETIMER_API_ type stagetimer_##name parameters {                                                      \
        used;                                                                                                \
        return value;                                                                                        \
    }
#define STAGETIMER_STATUS_(name, parameters, used)                                                           \
    STAGETIMER_RETURNS_(stagetimer_status, STAGETIMER_OK, name, parameters, used)
#define STAGETIMER_HANDLE_(name, parameters, used)                                                           \
    STAGETIMER_RETURNS_(stagetimer *, NULL, name, parameters, used)
#define STAGETIMER_VOID_(name, parameters, used)                                                             \
    STAGETIMER_API_ void stagetimer_##name parameters {                                                      \
        used;                                                                                                \
    }
#define STAGETIMER_ZEROS_(type, name, parameters, used)                                                      \
    STAGETIMER_API_ type stagetimer_##name parameters {                                                      \
        type zeros;                                                                                          \
        used;                                                                                                \
        memset(&zeros, 0, sizeof zeros);                                                                     \
        return zeros;                                                                                        \
    }
#define STAGETIMER_ROWS_(name, type)                                                                         \
    STAGETIMER_RETURNS_(size_t, 0, name, (stagetimer * a_, type * b_, size_t c_), STAGETIMER_THREE_)
#define STAGETIMER_TEXT_(name, text)                                                                         \
    STAGETIMER_API_ size_t stagetimer_format_##name(stagetimer *a_, char *b_, size_t c_) {                   \
        (void)a_;                                                                                            \
        if (b_ && c_) {                                                                                      \
            c_ = c_ < sizeof text ? c_ - 1 : sizeof text - 1;                                                \
            memcpy(b_, text, c_);                                                                            \
            b_[c_] = '\0';                                                                                   \
        }                                                                                                    \
        return sizeof text - 1;                                                                              \
    }
#define STAGETIMER_NONE_ (void)0
#define STAGETIMER_ONE_ (void)a_
#define STAGETIMER_TWO_ ((void)a_, (void)b_)
#define STAGETIMER_THREE_ ((void)a_, (void)b_, (void)c_)
#define STAGETIMER_ZERO_(type, name, parameters, used) STAGETIMER_RETURNS_(type, 0, name, parameters, used)

STAGETIMER_API_ size_t stagetimer_format_prometheus_all(char *a_, size_t b_) {
    return stagetimer_format_prometheus(NULL, a_, b_);
}

/* clang-format off */
STAGETIMER_ZERO_(stagetimer_scope, push, (const char *a_), STAGETIMER_ONE_)
STAGETIMER_ZERO_(stagetimer_scope, push_op, (const char *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_ZERO_(stagetimer_scope, push_step, (int64_t a_), STAGETIMER_ONE_)
STAGETIMER_ZERO_(stagetimer_scope, push_forward, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_ZERO_(stagetimer_scope, push_use, (stagetimer *const *a_, size_t b_), STAGETIMER_TWO_)
STAGETIMER_ZERO_(uint64_t, pop, (stagetimer_scope a_), STAGETIMER_ONE_)
STAGETIMER_ZERO_(double, value, (stagetimer *a_, const char *b_, const char *c_), STAGETIMER_THREE_)
STAGETIMER_RETURNS_(bool, false, wants_shapes, (void), STAGETIMER_NONE_)
STAGETIMER_VOID_(count, (const char *a_, double b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(gauge, (const char *a_, double b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(mark, (const char *a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(dump, (int a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(set_label, (stagetimer *a_, const char *b_, const char *c_), STAGETIMER_THREE_)
STAGETIMER_RETURNS_(stagetimer_task *, NULL, task_create, (void), STAGETIMER_NONE_)
STAGETIMER_RETURNS_(stagetimer_task *, NULL, task_create_inside, (stagetimer_scope a_), STAGETIMER_ONE_)
STAGETIMER_RETURNS_(stagetimer_task *, NULL, task_switch, (stagetimer_task *a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(task_destroy, (stagetimer_task *a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(set_writing_hooks, (void *(*a_)(void), void (*b_)(void *)), STAGETIMER_TWO_)
STAGETIMER_HANDLE_(totals, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_HANDLE_(default, (void), STAGETIMER_NONE_)
STAGETIMER_HANDLE_(unattributed, (void), STAGETIMER_NONE_)
STAGETIMER_HANDLE_(current, (void), STAGETIMER_NONE_)
STAGETIMER_HANDLE_(create, (const stagetimer_desc *a_), STAGETIMER_ONE_)
STAGETIMER_HANDLE_(retain, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_HANDLE_(latest, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_HANDLE_(request, (stagetimer *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(configure, (stagetimer *a_, const stagetimer_desc *b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(set_device, (stagetimer *a_, stagetimer_device b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(set_timing, (stagetimer *a_, stagetimer_timing b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(set_measures, (stagetimer *a_, unsigned b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(set_log, (stagetimer *a_, void (*b_)(void *, stagetimer_level, const char *), void *c_), STAGETIMER_THREE_)
STAGETIMER_STATUS_(print_open, (stagetimer *a_, FILE *b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(set_rank, (int a_, int b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(print, (stagetimer *a_, FILE *b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(print_summary, (stagetimer *a_, FILE *b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(print_ops, (stagetimer *a_, FILE *b_, const stagetimer_ops_desc *c_), STAGETIMER_THREE_)
STAGETIMER_STATUS_(profile_start, (stagetimer *a_, const stagetimer_profile_desc *b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(profile_stop, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_STATUS_(profile_snapshot, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_STATUS_(profile_flush, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_STATUS_(add_stages, (stagetimer *a_, const char *b_, const stagetimer_stage *c_, size_t d_), ((void)d_, STAGETIMER_THREE_))
STAGETIMER_STATUS_(profile_save, (stagetimer *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(profile_discard, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(destroy, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(reset, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(end, (stagetimer_span *a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(set_enabled, (stagetimer *a_, bool b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(set_id, (stagetimer *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(set_outcome, (stagetimer *a_, stagetimer_outcome b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(finish, (stagetimer *a_, stagetimer_outcome b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(add, (stagetimer *a_, const char *b_, uint64_t c_), STAGETIMER_THREE_)
STAGETIMER_RETURNS_(bool, false, profile_running, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_ZERO_(double, seconds, (stagetimer *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_ZERO_(uint64_t, requests, (stagetimer *a_, stagetimer_outcome b_), STAGETIMER_TWO_)
STAGETIMER_RETURNS_(const char *, a_ ? "error" : "no error", strerror, (stagetimer_status a_), STAGETIMER_NONE_)
STAGETIMER_ROWS_(stages, stagetimer_stage)
STAGETIMER_ROWS_(tree, stagetimer_stage)
STAGETIMER_ROWS_(steps, stagetimer_step)
STAGETIMER_ROWS_(summary, stagetimer_stage_summary)
STAGETIMER_TEXT_(json, "{}")
STAGETIMER_TEXT_(perf_dump, "{}")
STAGETIMER_TEXT_(summary, "{}")
STAGETIMER_TEXT_(prometheus, "")
STAGETIMER_TEXT_(table, "")
STAGETIMER_TEXT_(open, "{}")
STAGETIMER_ZEROS_(stagetimer_span, begin, (stagetimer *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_ZEROS_(stagetimer_device, cuda, (void), STAGETIMER_NONE_)
STAGETIMER_ZEROS_(stagetimer_device, cuda_stream, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, hip, (void), STAGETIMER_NONE_)
STAGETIMER_ZEROS_(stagetimer_device, hip_stream, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, ascend, (void), STAGETIMER_NONE_)
STAGETIMER_ZEROS_(stagetimer_device, ascend_stream, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, level_zero_queue, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, level_zero_list, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, level_zero_events, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, opencl, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_capture, metal_capture, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_capture, cuda_capture, (void), STAGETIMER_NONE_)
STAGETIMER_ZEROS_(stagetimer_capture, ascend_capture, (void), STAGETIMER_NONE_)
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses, readability-non-const-parameter) */
