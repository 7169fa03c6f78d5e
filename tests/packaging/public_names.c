/* The public names, which programs are written against. This file stops compiling if one disappears or
 * changes. Add to it freely; change a line only with the major version. */
#include "stagetimer.h"

/* NOLINTBEGIN(bugprone-macro-parentheses, misc-redundant-expression) */
#define HOLDS(label, condition) typedef char label[(condition) ? 1 : -1]
#define HAS_TYPE(expression, ...) __builtin_types_compatible_p(__typeof__(expression), __VA_ARGS__)

#define FUNCTION(result, name, ...)                                                                          \
    HOLDS(name##_keeps_its_signature, HAS_TYPE(&name, result (*)(__VA_ARGS__)))
#define CONSTANT(name, value) HOLDS(name##_keeps_its_value, name == (value))
#define TYPED(type, field, ...) HAS_TYPE(&((type *)0)->field, __typeof__(__VA_ARGS__) *)
#define FIRST(type, field, ...)                                                                              \
    HOLDS(type##_##field##_stays_first, TYPED(type, field, __VA_ARGS__) && !offsetof(type, field))
/* Nothing but padding comes between the two fields. */
#define END_OF(type, field) (offsetof(type, field) + sizeof(__typeof__(((type *)0)->field)))
#define NEXT(type, previous, field, ...)                                                                     \
    HOLDS(type##_##field##_stays_in_place,                                                                   \
          TYPED(type, field, __VA_ARGS__) &&                                                                 \
              offsetof(type, field) - END_OF(type, previous) < __alignof__(__VA_ARGS__))

#if !defined(STAGETIMER_FORWARD) || !defined(STAGETIMER_SCOPE) || !defined(STAGETIMER_SCOPEF) ||             \
    !defined(STAGETIMER_STEP)
#error "a public macro has gone"
#endif
#if !defined(STAGETIMER_OP) || !defined(STAGETIMER_OPF) || !defined(STAGETIMER_CALL) ||                      \
    !defined(STAGETIMER_USE)
#error "a public macro has gone"
#endif
#if !defined(STAGETIMER_USE_BATCH) || !defined(STAGETIMER_SUSPEND_DEVICE) || !defined(STAGETIMER_WRAP) ||    \
    !defined(STAGETIMER_WRAP_VOID)
#error "a public macro has gone"
#endif
#if !defined(STAGETIMER_VERSION) || !defined(STAGETIMER_VERSION_MINOR) || !defined(STAGETIMER_VERSION_PATCH)
#error "a public macro has gone"
#endif

FUNCTION(stagetimer_task *, stagetimer_task_create, void);
FUNCTION(stagetimer_task *, stagetimer_task_create_inside, stagetimer_scope);
FUNCTION(stagetimer_task *, stagetimer_task_switch, stagetimer_task *);
FUNCTION(void, stagetimer_task_destroy, stagetimer_task *);
FUNCTION(void, stagetimer_set_writing_hooks, void *(*)(void), void (*)(void *));
FUNCTION(stagetimer *, stagetimer_totals, stagetimer *);
FUNCTION(stagetimer_status, stagetimer_add_stages, stagetimer *, const char *, const stagetimer_stage *,
         size_t);
FUNCTION(stagetimer_status, stagetimer_profile_snapshot, stagetimer *);
FUNCTION(stagetimer_status, stagetimer_profile_flush, stagetimer *);
FUNCTION(stagetimer *, stagetimer_default, void);
FUNCTION(stagetimer *, stagetimer_unattributed, void);
FUNCTION(stagetimer *, stagetimer_current, void);
FUNCTION(stagetimer *, stagetimer_create, const stagetimer_desc *);
FUNCTION(stagetimer *, stagetimer_retain, stagetimer *);
FUNCTION(stagetimer *, stagetimer_latest, stagetimer *);
FUNCTION(stagetimer *, stagetimer_request, stagetimer *, const char *);
FUNCTION(stagetimer_status, stagetimer_configure, stagetimer *, const stagetimer_desc *);
FUNCTION(stagetimer_status, stagetimer_set_device, stagetimer *, stagetimer_device);
FUNCTION(stagetimer_status, stagetimer_set_timing, stagetimer *, stagetimer_timing);
FUNCTION(stagetimer_status, stagetimer_set_rank, int, int);
FUNCTION(stagetimer_status, stagetimer_print, stagetimer *, FILE *);
FUNCTION(stagetimer_status, stagetimer_print_summary, stagetimer *, FILE *);
FUNCTION(stagetimer_status, stagetimer_print_ops, stagetimer *, FILE *, const stagetimer_ops_desc *);
FUNCTION(stagetimer_status, stagetimer_profile_start, stagetimer *, const stagetimer_profile_desc *);
FUNCTION(stagetimer_status, stagetimer_profile_stop, stagetimer *);
FUNCTION(stagetimer_status, stagetimer_profile_save, stagetimer *, const char *);
FUNCTION(void, stagetimer_profile_discard, stagetimer *);
FUNCTION(bool, stagetimer_profile_running, stagetimer *);
FUNCTION(void, stagetimer_destroy, stagetimer *);
FUNCTION(void, stagetimer_reset, stagetimer *);
FUNCTION(stagetimer_span, stagetimer_begin, stagetimer *, const char *);
FUNCTION(void, stagetimer_end, stagetimer_span *);
FUNCTION(void, stagetimer_add, stagetimer *, const char *, uint64_t);
FUNCTION(void, stagetimer_set_enabled, stagetimer *, bool);
FUNCTION(void, stagetimer_set_id, stagetimer *, const char *);
FUNCTION(void, stagetimer_set_outcome, stagetimer *, stagetimer_outcome);
FUNCTION(void, stagetimer_finish, stagetimer *, stagetimer_outcome);
FUNCTION(double, stagetimer_seconds, stagetimer *, const char *);
FUNCTION(uint64_t, stagetimer_requests, stagetimer *, stagetimer_outcome);
FUNCTION(const char *, stagetimer_strerror, stagetimer_status);
FUNCTION(size_t, stagetimer_stages, stagetimer *, stagetimer_stage *, size_t);
FUNCTION(size_t, stagetimer_steps, stagetimer *, stagetimer_step *, size_t);
FUNCTION(size_t, stagetimer_summary, stagetimer *, stagetimer_stage_summary *, size_t);
FUNCTION(size_t, stagetimer_format_json, stagetimer *, char *, size_t);
FUNCTION(size_t, stagetimer_format_perf_dump, stagetimer *, char *, size_t);
FUNCTION(size_t, stagetimer_format_summary, stagetimer *, char *, size_t);
FUNCTION(size_t, stagetimer_format_prometheus, stagetimer *, char *, size_t);
FUNCTION(size_t, stagetimer_format_prometheus_all, char *, size_t);
FUNCTION(size_t, stagetimer_format_table, stagetimer *, char *, size_t);
FUNCTION(size_t, stagetimer_format_open, stagetimer *, char *, size_t);
FUNCTION(size_t, stagetimer_tree, stagetimer *, stagetimer_stage *, size_t);
FUNCTION(stagetimer_status, stagetimer_print_open, stagetimer *, FILE *);
FUNCTION(void, stagetimer_dump, int);
FUNCTION(stagetimer_scope, stagetimer_push, const char *);
FUNCTION(stagetimer_scope, stagetimer_push_op, const char *, const char *);
FUNCTION(stagetimer_scope, stagetimer_push_step, int64_t);
FUNCTION(stagetimer_scope, stagetimer_push_forward, stagetimer *);
FUNCTION(stagetimer_scope, stagetimer_push_use, stagetimer *const *, size_t);
FUNCTION(uint64_t, stagetimer_pop, stagetimer_scope);
FUNCTION(bool, stagetimer_wants_shapes, void);
FUNCTION(void, stagetimer_count, const char *, double);
FUNCTION(void, stagetimer_gauge, const char *, double);
FUNCTION(void, stagetimer_mark, const char *);
FUNCTION(double, stagetimer_value, stagetimer *, const char *, const char *);
FUNCTION(void, stagetimer_set_label, stagetimer *, const char *, const char *);
FUNCTION(stagetimer_status, stagetimer_set_measures, stagetimer *, unsigned);
FUNCTION(stagetimer_status, stagetimer_set_log, stagetimer *,
         void (*)(void *, stagetimer_level, const char *), void *);
FUNCTION(stagetimer_device, stagetimer_hip, void);
FUNCTION(stagetimer_device, stagetimer_ascend, void);
FUNCTION(stagetimer_device, stagetimer_hip_stream, void *);
FUNCTION(stagetimer_device, stagetimer_ascend_stream, void *);
FUNCTION(stagetimer_device, stagetimer_level_zero_queue, void *);
FUNCTION(stagetimer_device, stagetimer_level_zero_list, void *);
FUNCTION(stagetimer_device, stagetimer_level_zero_events, void *);
FUNCTION(stagetimer_device, stagetimer_opencl, void *);
FUNCTION(stagetimer_capture, stagetimer_ascend_capture, void);
FUNCTION(stagetimer_capture, stagetimer_metal_capture, void *);
#if defined(STAGETIMER_CUDA) || defined(STAGETIMER_DISABLE)
FUNCTION(stagetimer_device, stagetimer_cuda, void);
FUNCTION(stagetimer_device, stagetimer_cuda_stream, void *);
FUNCTION(stagetimer_capture, stagetimer_cuda_capture, void);
#endif

HOLDS(a_scope_stays_64_bits, HAS_TYPE((stagetimer_scope)0, uint64_t));

CONSTANT(STAGETIMER_VERSION_MAJOR, 2);
CONSTANT(STAGETIMER_OK, 0);
CONSTANT(STAGETIMER_INVALID_ARGUMENT, 1);
CONSTANT(STAGETIMER_OUT_OF_MEMORY, 2);
CONSTANT(STAGETIMER_IO_ERROR, 3);
CONSTANT(STAGETIMER_BUSY, 4);
CONSTANT(STAGETIMER_CAPTURE_FAILED, 5);
CONSTANT(STAGETIMER_NO_PROFILE, 6);
CONSTANT(STAGETIMER_INFO, 0);
CONSTANT(STAGETIMER_WARNING, 1);
CONSTANT(STAGETIMER_ERROR, 2);
CONSTANT(STAGETIMER_SUCCEEDED, 0);
CONSTANT(STAGETIMER_FAILED, 1);
CONSTANT(STAGETIMER_CANCELLED, 2);
CONSTANT(STAGETIMER_SYNC, 0);
CONSTANT(STAGETIMER_EVENTS, 1);
CONSTANT(STAGETIMER_HOST, 2);
CONSTANT(STAGETIMER_MEASURE_CPU, 1);
CONSTANT(STAGETIMER_MEASURE_MEMORY, 2);
CONSTANT(STAGETIMER_BY_NAME, 0);
CONSTANT(STAGETIMER_BY_SHAPE, 1);
CONSTANT(STAGETIMER_BY_STACK, 2);
CONSTANT(STAGETIMER_SORT_DEFAULT, 0);
CONSTANT(STAGETIMER_SORT_SELF_CPU, 1);
CONSTANT(STAGETIMER_SORT_CPU, 2);
CONSTANT(STAGETIMER_SORT_SELF_DEVICE, 3);
CONSTANT(STAGETIMER_SORT_DEVICE, 4);
CONSTANT(STAGETIMER_SORT_CALLS, 5);
CONSTANT(STAGETIMER_IS_OP, 1);
CONSTANT(STAGETIMER_IS_SPAN, 2);
CONSTANT(STAGETIMER_OTHER_THREAD, 4);
CONSTANT(STAGETIMER_SYNC_FAILED, 8);
CONSTANT(STAGETIMER_DEVICE_SKIPPED, 16);
CONSTANT(STAGETIMER_DEVICE_TIMED, 32);
CONSTANT(STAGETIMER_NOT_POPPED, 64);
CONSTANT(STAGETIMER_TRACE, 1);
CONSTANT(STAGETIMER_TABLE, 2);
CONSTANT(STAGETIMER_STACKS, 4);
CONSTANT(STAGETIMER_WORKBOOK, 8);
CONSTANT(STAGETIMER_NOT_NOW, -0x7fff0000);
CONSTANT(STAGETIMER_NO_WARMUP, -1);

FIRST(stagetimer_device, name, const char *);
NEXT(stagetimer_device, name, user, void *);
NEXT(stagetimer_device, user, sync, int (*)(void *));
NEXT(stagetimer_device, sync, mark, int (*)(void *, void **));
NEXT(stagetimer_device, mark, poll, int (*)(void *, void *, bool));
NEXT(stagetimer_device, poll, elapsed, int (*)(void *, void *, void *, int64_t *));
NEXT(stagetimer_device, elapsed, release, void (*)(void *, void *));
NEXT(stagetimer_device, release, probe, int (*)(void *, char *, size_t));
NEXT(stagetimer_device, probe, memory, int (*)(void *, uint64_t *));
NEXT(stagetimer_device, memory, device_of, int (*)(void *, void *));

FIRST(stagetimer_desc, name, const char *);
NEXT(stagetimer_desc, name, targets, const char *);
NEXT(stagetimer_desc, targets, device, stagetimer_device);
NEXT(stagetimer_desc, device, log_stages, bool);
NEXT(stagetimer_desc, log_stages, user, void *);
NEXT(stagetimer_desc, user, log, void (*)(void *, stagetimer_level, const char *));
NEXT(stagetimer_desc, log, now_ns, uint64_t (*)(void *));
NEXT(stagetimer_desc, now_ns, on_waiting, void (*)(void *));

FIRST(stagetimer_stage, name, const char *);
NEXT(stagetimer_stage, name, calls, uint64_t);
NEXT(stagetimer_stage, calls, total_ns, uint64_t);
NEXT(stagetimer_stage, total_ns, self_ns, uint64_t);
NEXT(stagetimer_stage, self_ns, min_ns, uint64_t);
NEXT(stagetimer_stage, min_ns, max_ns, uint64_t);
NEXT(stagetimer_stage, max_ns, device_ns, uint64_t);
NEXT(stagetimer_stage, device_ns, flags, unsigned);
NEXT(stagetimer_stage, flags, batch_size, unsigned);
NEXT(stagetimer_stage, batch_size, depth, unsigned);
NEXT(stagetimer_stage, depth, first_start_ns, int64_t);
NEXT(stagetimer_stage, first_start_ns, last_end_ns, int64_t);

FIRST(stagetimer_step, index, int64_t);
NEXT(stagetimer_step, index, total_ns, uint64_t);
NEXT(stagetimer_step, total_ns, device_ns, uint64_t);

FIRST(stagetimer_stage_summary, name, const char *);
NEXT(stagetimer_stage_summary, name, requests, uint64_t);
NEXT(stagetimer_stage_summary, requests, mean_ns, uint64_t);
NEXT(stagetimer_stage_summary, mean_ns, p50_ns, uint64_t);
NEXT(stagetimer_stage_summary, p50_ns, p90_ns, uint64_t);
NEXT(stagetimer_stage_summary, p90_ns, p99_ns, uint64_t);
NEXT(stagetimer_stage_summary, p99_ns, max_ns, uint64_t);

FIRST(stagetimer_capture, suffix, const char *);
NEXT(stagetimer_capture, suffix, user, void *);
NEXT(stagetimer_capture, user, start, int (*)(void *, const char *, char *, size_t));
NEXT(stagetimer_capture, start, stop, int (*)(void *));

FIRST(stagetimer_profile_desc, dir, const char *);
NEXT(stagetimer_profile_desc, dir, id, const char *);
NEXT(stagetimer_profile_desc, id, steps, int);
NEXT(stagetimer_profile_desc, steps, outputs, unsigned);
NEXT(stagetimer_profile_desc, outputs, ranks, const char *);
NEXT(stagetimer_profile_desc, ranks, capture, stagetimer_capture);
NEXT(stagetimer_profile_desc, capture, max_bytes, size_t);
NEXT(stagetimer_profile_desc, max_bytes, warmup_steps, int);
NEXT(stagetimer_profile_desc, warmup_steps, omit_shapes, bool);
NEXT(stagetimer_profile_desc, omit_shapes, omit_stacks, bool);
NEXT(stagetimer_profile_desc, omit_stacks, slower_than_ns, uint64_t);
NEXT(stagetimer_profile_desc, slower_than_ns, max_files, unsigned);
NEXT(stagetimer_profile_desc, max_files, user, void *);
NEXT(stagetimer_profile_desc, user, on_file, void (*)(void *, const char *));
NEXT(stagetimer_profile_desc, on_file, kernels, bool);
NEXT(stagetimer_profile_desc, kernels, stall_ns, uint64_t);

FIRST(stagetimer_ops_desc, by, stagetimer_grouping);
NEXT(stagetimer_ops_desc, by, sort, stagetimer_sort);
NEXT(stagetimer_ops_desc, sort, limit, size_t);
/* NOLINTEND(bugprone-macro-parentheses, misc-redundant-expression) */
