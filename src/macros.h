/* What the macros expand to. Each declares a variable whose cleanup ends its scope. */
#pragma once
#include "gate.h"
#include "tokens.h"

#define STAGETIMER_SITE_(id) STAGETIMER_JOIN_(id, site_)

/* A jump into a scope would run its cleanup on garbage. C++ and clang refuse such a jump; gcc does so too
 * once there is a variable-length type in the way, which costs nothing. */
#if defined(__cplusplus) || defined(__clang__)
#define STAGETIMER_NO_JUMPS_(id)
#else
/* clang-format off */
#define STAGETIMER_NO_JUMPS_(id)                                                                             \
    _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wvla\"")                               \
    typedef char STAGETIMER_JOIN_(id, no_jump_into_scope_)[((void)0, 1)] __attribute__((unused));            \
    _Pragma("GCC diagnostic pop")
/* clang-format on */
#endif

/* Declares `id`, which takes an initializer and is passed to `close` when its block exits. */
#ifdef STAGETIMER_GNU_
#define STAGETIMER_GUARD_(id, close)                                                                         \
    STAGETIMER_NO_JUMPS_(id) stagetimer_scope id __attribute__((cleanup(close)))
#else
#define STAGETIMER_GUARD_(id, close)                                                                         \
    stagetimer_scope id = 0;                                                                                 \
    const stagetimer_guard_ STAGETIMER_JOIN_(id, guard_) = {&(id), close};                                   \
    id
#endif
#define STAGETIMER_UNUSED_GUARD_(id, close) STAGETIMER_GUARD_(id, close) STAGETIMER_ATTRIBUTE_(unused)
#define STAGETIMER_AT_SITE_(id, name, kind)                                                                  \
    static stagetimer_site_ STAGETIMER_SITE_(id) = {STAGETIMER_NULL_, STAGETIMER_TEXT_OF_(name), kind};      \
    STAGETIMER_UNUSED_GUARD_(id, stagetimer_close_)

#define STAGETIMER_NAMED_LITERAL_(id, name, kind)                                                            \
    STAGETIMER_AT_SITE_(id, name, kind) = stagetimer_open_(&STAGETIMER_SITE_(id))
#define STAGETIMER_NAMED_OPF_(id, name, ...)                                                                 \
    STAGETIMER_AT_SITE_(id, name, STAGETIMER_OP_) =                                                          \
        stagetimer_may_want_shapes_() ? stagetimer_open_shaped_(&STAGETIMER_SITE_(id), __VA_ARGS__)          \
                                      : stagetimer_open_(&STAGETIMER_SITE_(id))
#define STAGETIMER_NAMED_FORWARD_(id, timer)                                                                 \
    STAGETIMER_GUARD_(id, stagetimer_end_forward_) =                                                         \
        stagetimer_open_forward_(timer, &(id), stagetimer_exceptions_())
#define STAGETIMER_NAMED_USE_(id, open, ...)                                                                 \
    STAGETIMER_GUARD_(id, stagetimer_end_use_) = open(__VA_ARGS__, &(id))

#define STAGETIMER_LITERAL_(name, kind) STAGETIMER_NAMED_LITERAL_(STAGETIMER_UNIQUE_, name, kind)
#define STAGETIMER_OPF_(name, ...) STAGETIMER_NAMED_OPF_(STAGETIMER_UNIQUE_, name, __VA_ARGS__)
#define STAGETIMER_FORWARD_(timer) STAGETIMER_NAMED_FORWARD_(STAGETIMER_UNIQUE_, timer)
#define STAGETIMER_USE_(request) STAGETIMER_NAMED_USE_(STAGETIMER_UNIQUE_, stagetimer_open_use_, request)
#define STAGETIMER_USE_BATCH_(requests, count)                                                               \
    STAGETIMER_NAMED_USE_(STAGETIMER_UNIQUE_, stagetimer_open_batch_, requests, STAGETIMER_AS_(size_t, count))
#define STAGETIMER_SCOPEF_(...)                                                                              \
    STAGETIMER_UNUSED_GUARD_(STAGETIMER_UNIQUE_, stagetimer_close_) = stagetimer_open_named_(__VA_ARGS__)
#define STAGETIMER_STEP_(index)                                                                              \
    STAGETIMER_UNUSED_GUARD_(STAGETIMER_UNIQUE_, stagetimer_close_) =                                        \
        stagetimer_open_step_(STAGETIMER_AS_(int64_t, index))
#define STAGETIMER_SUSPEND_DEVICE_()                                                                         \
    STAGETIMER_UNUSED_GUARD_(STAGETIMER_UNIQUE_, stagetimer_resume_) = stagetimer_suspend_()

#ifdef __cplusplus
extern "C++" {
#include <exception>
#include <type_traits>

#define STAGETIMER_NULL_ nullptr

struct stagetimer_guard_ {
    const stagetimer_scope *scope;
    void (*close)(const stagetimer_scope *scope);
    ~stagetimer_guard_() {
        close(scope);
    }
};

/* A cast in the user's file would be old-style, or useless, to some warning. */
#define STAGETIMER_AS_(type, value) stagetimer_as_<type>(value)
template <typename To, typename From> STAGETIMER_GATE_ To stagetimer_as_(const From &value) {
    return static_cast<To>(value);
}

STAGETIMER_GATE_ int stagetimer_exceptions_() {
#ifdef __cpp_lib_uncaught_exceptions
    return std::uncaught_exceptions();
#else
    return std::uncaught_exception();
#endif
}

/* The comma ends the scope as soon as the value exists, and passes it on: an lvalue as a reference, and
 * anything else by value, so that nothing dangles. After a void call, and for a value that cannot be moved,
 * the built-in comma is used, and the destructor ends the scope. The class is its file's own if the functions
 * are. */
#if !defined(STAGETIMER_EXTERN) && !defined(STAGETIMER_IMPLEMENTATION)
namespace {
#endif
struct STAGETIMER_HIDDEN_ stagetimer_call_ {
    stagetimer_scope scope;
    explicit stagetimer_call_(stagetimer_site_ *site) : scope(stagetimer_open_(site)) {
    }
    stagetimer_call_(const stagetimer_call_ &) = delete;
    stagetimer_call_ &operator=(const stagetimer_call_ &) = delete;
    ~stagetimer_call_() {
        stagetimer_close_(&scope);
    }
    template <typename Value>
    typename std::enable_if<std::is_convertible<Value &&, Value>::value, Value>::type operator,(
        Value &&value) {
        stagetimer_close_(&scope);
        scope = 0;
        return static_cast<Value &&>(value);
    }
};
#if !defined(STAGETIMER_EXTERN) && !defined(STAGETIMER_IMPLEMENTATION)
} // namespace
#endif
}

#define STAGETIMER_CALL_(name, ...)                                                                          \
    (stagetimer_call_([] {                                                                                   \
         static stagetimer_site_ stagetimer_call_site_ = {nullptr, STAGETIMER_TEXT_OF_(name),                \
                                                          STAGETIMER_STAGE_};                                \
         return &stagetimer_call_site_;                                                                      \
     }()),                                                                                                   \
     (__VA_ARGS__))
#else
#define STAGETIMER_NULL_ NULL
#define STAGETIMER_AS_(type, value) ((type) + (value)) /* the sign refuses a pointer */

STAGETIMER_GATE_ int stagetimer_exceptions_(void) {
    return 0;
}

#define STAGETIMER_CALL_(name, ...)                                                                          \
    __extension__({                                                                                          \
        STAGETIMER_NAMED_LITERAL_(STAGETIMER_UNIQUE_, name, STAGETIMER_STAGE_);                              \
        __VA_ARGS__;                                                                                         \
    })
#endif

STAGETIMER_GATE_ void stagetimer_end_forward_(const stagetimer_scope *scope) {
    stagetimer_close_binding_(*scope, stagetimer_exceptions_());
}

STAGETIMER_GATE_ void stagetimer_end_use_(const stagetimer_scope *scope) {
    stagetimer_close_binding_(*scope, 0);
}
