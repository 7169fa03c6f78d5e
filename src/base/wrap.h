/* At file scope, with -Wl,--wrap=function: times a function without editing it or its callers. The
 * forwarders are there with STAGETIMER_DISABLE too, so that the link line need not change. */
#pragma once

#ifdef __cplusplus
#define STAGETIMER_EXTERN_ extern "C"
#else
#define STAGETIMER_EXTERN_ extern
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): types and parameter lists cannot be put in parentheses */
#define STAGETIMER_FORWARDER_(type, function, parameters)                                                    \
    STAGETIMER_EXTERN_ type __real_##function parameters;                                                    \
    STAGETIMER_EXTERN_ type __wrap_##function parameters;                                                    \
    type __wrap_##function parameters

#define STAGETIMER_WRAP(name, type, function, parameters, arguments)                                         \
    STAGETIMER_FORWARDER_(type, function, parameters) {                                                      \
        STAGETIMER_SCOPE(name);                                                                              \
        return __real_##function arguments;                                                                  \
    }

#define STAGETIMER_WRAP_VOID(name, function, parameters, arguments)                                          \
    STAGETIMER_FORWARDER_(void, function, parameters) {                                                      \
        STAGETIMER_SCOPE(name);                                                                              \
        __real_##function arguments;                                                                         \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
