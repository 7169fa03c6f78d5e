/* The forwarders for the linker's --wrap. They are there with STAGETIMER_DISABLE too, so that the link line
 * need not change. */
#pragma once

#ifdef __cplusplus
#define STAGETIMER_C_LINKAGE_ extern "C"
#else
#define STAGETIMER_C_LINKAGE_ extern
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): types and parameter lists cannot be put in parentheses */
#define STAGETIMER_WRAP_(name, type, return_if_any, real, wrap, parameters, arguments)                       \
    STAGETIMER_C_LINKAGE_ type real parameters;                                                              \
    STAGETIMER_C_LINKAGE_ type wrap parameters;                                                              \
    type wrap parameters {                                                                                   \
        STAGETIMER_SCOPE(name);                                                                              \
        return_if_any real arguments;                                                                        \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
