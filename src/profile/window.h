/* The step window: which steps of one request a profile records. It cannot know that a step was the last, so
 * it closes when the next one begins, or the scope around the loop ends. */
#pragma once
#include "../core/types.h"
#include "../base/platform.h"

typedef struct {
    int steps; /* -1 for every one */
    int warmup_steps;
    uint64_t steps_seen;
    int64_t last_index;
    const stagetimer_binding_ *recording; /* the one whose open step is being recorded, or NULL */
    stagetimer_scope loop;                /* the scope around the last step */
    uint64_t steps_in_loop;
} stagetimer_window_;

typedef enum {
    STAGETIMER_WINDOW_STAYS_,
    STAGETIMER_WINDOW_OPENS_,
    STAGETIMER_WINDOW_CLOSES_
} stagetimer_window_move_;

static inline uint64_t stagetimer_steps_past_warmup_(const stagetimer_window_ *window) {
    return stagetimer_minus_(window->steps_seen, (uint64_t)window->warmup_steps);
}

static inline uint64_t stagetimer_steps_recorded_(const stagetimer_window_ *window) {
    const uint64_t past = stagetimer_steps_past_warmup_(window);
    return window->steps > 0 ? STAGETIMER_MIN_(past, (uint64_t)window->steps) : past;
}

/* While one thread's step is recorded, other threads' steps are inside that, and do not count. */
static inline bool stagetimer_window_listens_to_(const stagetimer_window_ *window,
                                                 const stagetimer_binding_ *binding) {
    return !window->recording || window->recording == binding;
}

/* `loop` is the scope around the step, or 0. A step with the last one's index is that one again. */
static inline stagetimer_window_move_ stagetimer_window_step_begins_(stagetimer_window_ *window,
                                                                     const stagetimer_binding_ *binding,
                                                                     int64_t index, stagetimer_scope loop) {
    const bool is_new = !window->steps_seen || index != window->last_index;
    window->steps_seen += is_new;
    window->last_index = index;
    window->steps_in_loop = loop == window->loop ? window->steps_in_loop + is_new : 1;
    window->loop = loop;
    const uint64_t place = stagetimer_steps_past_warmup_(window);
    const bool closes = window->steps > 0 && place > (uint64_t)window->steps;
    window->recording = place && !closes ? binding : NULL;
    return closes                 ? STAGETIMER_WINDOW_CLOSES_
           : is_new && place == 1 ? STAGETIMER_WINDOW_OPENS_
                                  : STAGETIMER_WINDOW_STAYS_;
}

/* For a step, or a scope that was around one. A scope that has held only one step may be inside the loop, as
 * in an engine that is called for each. */
static inline stagetimer_window_move_ stagetimer_window_scope_ended_(stagetimer_window_ *window,
                                                                     stagetimer_scope scope) {
    window->recording = NULL;
    return scope == window->loop && window->steps_in_loop > 1 ? STAGETIMER_WINDOW_CLOSES_
                                                              : STAGETIMER_WINDOW_STAYS_;
}
