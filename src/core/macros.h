/* The macros. Each declares a variable whose cleanup ends it, so it lasts until its block exits. */
#pragma once
#include "binding.h"
#include "scope.h"

#define STAGETIMER_PASTE_(a, b) a##b
#define STAGETIMER_JOIN_(a, b) STAGETIMER_PASTE_(a, b)
#define STAGETIMER_UNIQUE_(macro, ...)                                                                       \
    macro(STAGETIMER_JOIN_(stagetimer_, STAGETIMER_JOIN_(__COUNTER__, _)), __VA_ARGS__)
#define STAGETIMER_SITE_(id) STAGETIMER_JOIN_(id, site_)

/* A jump into a scope would run its cleanup on garbage. C++ and clang refuse such a jump; gcc does so too
 * once there is a variable-length type in the way, which costs nothing. */
#if defined(__cplusplus) || defined(__clang__)
#define STAGETIMER_NO_JUMPS_(id)
#else
#define STAGETIMER_NO_JUMPS_(id)                                                                             \
    _Pragma("GCC diagnostic push")                                                                           \
        _Pragma("GCC diagnostic ignored \"-Wvla\"") typedef char STAGETIMER_JOIN_(                           \
            id, no_jump_into_scope_)[((void)0, 1)] __attribute__((unused));                                  \
    _Pragma("GCC diagnostic pop")
#endif

#define STAGETIMER_GUARD_(id, type, end, value)                                                              \
    STAGETIMER_NO_JUMPS_(id) type const id __attribute__((cleanup(end), unused)) = value
#define STAGETIMER_FRAME_(id, value) STAGETIMER_GUARD_(id, stagetimer_frame_ *, stagetimer_close_, value)
#define STAGETIMER_LITERAL_(id, name, kind)                                                                  \
    static stagetimer_site_ STAGETIMER_SITE_(id) = {NULL, "" name "", kind};                                 \
    STAGETIMER_FRAME_(id, stagetimer_open_(&STAGETIMER_SITE_(id)))
#define STAGETIMER_SHAPED_(id, name, ...)                                                                    \
    static stagetimer_site_ STAGETIMER_SITE_(id) = {NULL, "" name "", STAGETIMER_OP_};                       \
    STAGETIMER_FRAME_(id, stagetimer_may_want_shapes_()                                                      \
                              ? stagetimer_open_shaped_(&STAGETIMER_SITE_(id), __VA_ARGS__)                  \
                              : stagetimer_open_(&STAGETIMER_SITE_(id)))
#define STAGETIMER_FORWARD_(id, timer)                                                                       \
    STAGETIMER_GUARD_(id, stagetimer_binding_, stagetimer_end_forward_,                                      \
                      stagetimer_forward_(timer, (uintptr_t) & (id), stagetimer_exceptions_()))
#define STAGETIMER_BIND_(id, begin, ...)                                                                     \
    STAGETIMER_GUARD_(id, stagetimer_binding_, stagetimer_end_use_, begin(__VA_ARGS__, (uintptr_t) & (id)))

/* Starts a request, timed as the stage "forward", or joins the one that the thread is in. */
#define STAGETIMER_FORWARD(timer) STAGETIMER_UNIQUE_(STAGETIMER_FORWARD_, timer)
/* A stage: sync, time, sync. The name is a literal. */
#define STAGETIMER_SCOPE(name) STAGETIMER_UNIQUE_(STAGETIMER_LITERAL_, name, STAGETIMER_STAGE_)
/* A stage named at run time, as by printf. */
#define STAGETIMER_SCOPEF(...) STAGETIMER_UNIQUE_(STAGETIMER_FRAME_, stagetimer_open_named_(__VA_ARGS__))
/* One iteration of the loop, as the stage "step". */
#define STAGETIMER_STEP(index) STAGETIMER_UNIQUE_(STAGETIMER_FRAME_, stagetimer_open_step_((int64_t)(index)))
/* Fine-grained work: it never syncs and never logs. */
#define STAGETIMER_OP(name) STAGETIMER_UNIQUE_(STAGETIMER_LITERAL_, name, STAGETIMER_OP_)
/* An op with its input shapes, which are formatted only while a profile records. */
#define STAGETIMER_OPF(name, ...) STAGETIMER_UNIQUE_(STAGETIMER_SHAPED_, name, __VA_ARGS__)
/* Charges this thread's scopes to a request, or to each of `count` requests. */
#define STAGETIMER_USE(request) STAGETIMER_UNIQUE_(STAGETIMER_BIND_, stagetimer_use_, request)
#define STAGETIMER_USE_BATCH(requests, count)                                                                \
    STAGETIMER_UNIQUE_(STAGETIMER_BIND_, stagetimer_use_all_, requests, (size_t)(count), true)

/* STAGETIMER_CALL(name, expression): a stage around an expression, whose value it yields. */
#ifdef __cplusplus
extern "C++" {
#include <exception>

static inline int stagetimer_exceptions_() {
#ifdef __cpp_lib_uncaught_exceptions
    return std::uncaught_exceptions();
#else
    return std::uncaught_exception();
#endif
}

/* The comma ends the scope as soon as the value exists, and passes it on: an lvalue as a reference, and
 * anything else by value, so that nothing dangles. After a void call the destructor ends it. */
namespace {
struct stagetimer_call_ {
    stagetimer_frame_ *frame;
    explicit stagetimer_call_(stagetimer_frame_ *opened) : frame(opened) {
    }
    stagetimer_call_(const stagetimer_call_ &) = delete;
    stagetimer_call_ &operator=(const stagetimer_call_ &) = delete;
    ~stagetimer_call_() {
        stagetimer_close_(&frame);
    }
    template <typename Value> Value operator,(Value &&value) {
        stagetimer_close_(&frame);
        frame = nullptr;
        return static_cast<Value &&>(value);
    }
};
} // namespace
}

#define STAGETIMER_CALL(name, ...)                                                                           \
    (stagetimer_call_(stagetimer_open_([] {                                                                  \
         static stagetimer_site_ stagetimer_call_site_ = {nullptr, "" name "", STAGETIMER_STAGE_};           \
         return &stagetimer_call_site_;                                                                      \
     }())),                                                                                                  \
     (__VA_ARGS__))
#else
static inline int stagetimer_exceptions_(void) {
    return 0;
}

#define STAGETIMER_CALL(name, ...)                                                                           \
    __extension__({                                                                                          \
        STAGETIMER_SCOPE(name);                                                                              \
        __VA_ARGS__;                                                                                         \
    })
#endif

static inline void stagetimer_end_forward_(const stagetimer_binding_ *binding) {
    stagetimer_leave_binding_(binding, stagetimer_exceptions_());
}
