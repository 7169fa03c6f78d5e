/* Every macro, in each kind of place where it may expand, in a file that has no warning of its own under any
 * option, as C or as C++. */
#include "stagetimer.h"

#ifdef __cplusplus
extern "C" {
#endif
typedef enum { DRAFT, FINAL } phase;
int scale(int value, int factor);
void touch(int *value);
phase phase_of(int value);
__attribute__((warn_unused_result)) int checked(void);
int run(stagetimer *const *requests, int count, size_t size, int64_t index);
#ifdef __cplusplus
}
#endif

STAGETIMER_WRAP("scale", int, scale, (int value, int factor), (value, factor))
STAGETIMER_WRAP_VOID("touch", touch, (int *value), (value))

static inline int in_an_inline_function(int value) {
    STAGETIMER_OP("inline");
    return STAGETIMER_CALL("outer", scale(STAGETIMER_CALL("inner", scale(value, 3)), 2));
}

#ifdef __cplusplus
template <typename Index> static int in_a_template_and_a_lambda(Index index) {
    STAGETIMER_STEP(index);
    return [] {
        STAGETIMER_SCOPE("lambda");
        return STAGETIMER_CALL("call", checked());
    }();
}

int in_a_default_argument(int value = STAGETIMER_CALL("default", checked()));
int in_a_default_argument(int value) {
    return in_a_template_and_a_lambda(value) + in_a_template_and_a_lambda(FINAL);
}
#endif

static int among_declarations(stagetimer *const *requests, int count, size_t size, int64_t index) {
    STAGETIMER_FORWARD(stagetimer_default());
    STAGETIMER_USE(requests[0]);
    STAGETIMER_USE_BATCH(requests, count);
    STAGETIMER_USE_BATCH(requests, size);
    STAGETIMER_SUSPEND_DEVICE();
    STAGETIMER_SCOPE("scope");
    STAGETIMER_SCOPEF("plain");
    STAGETIMER_SCOPEF("block %d", count);
    STAGETIMER_OPF("op", "[[%d]]", count);
    STAGETIMER_STEP(index);
    STAGETIMER_STEP(size);
    STAGETIMER_STEP(phase_of(count));
    int result = STAGETIMER_CALL("checked", checked());
    STAGETIMER_CALL("void", touch(&result));
    STAGETIMER_CALL("ignored", scale(result, 1));
    return result;
}

int run(stagetimer *const *requests, int count, size_t size, int64_t index) {
    int result = among_declarations(requests, count, size, index);
    while (STAGETIMER_CALL("condition", checked())) {
        STAGETIMER_OP("loop");
        switch (result) {
        case 0: {
            STAGETIMER_SCOPE("case");
            continue;
        }
        default:
            result = in_an_inline_function(result);
        }
    }
    stagetimer_print(stagetimer_default(), stdout);
    return result;
}
