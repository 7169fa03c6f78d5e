/* The end of this file's code, when its library is unloaded. The process must then hold no pointer into it,
 * though the library's own destructors may be timed to the last. */
#pragma once
#include "../core/engine.h"

typedef enum {
    STAGETIMER_LOADED_,
    STAGETIMER_UNLOADING_, /* a handler for exit or fork that is registered now might never be removed */
    STAGETIMER_UNLOADED_
} stagetimer_phase_;

/* Every field is atomic. A function is set only where it is needed, so other files lack its code. */
typedef struct {
    int phase;
    void (*at_exit)(void); /* writes its profiles; NULL while it is registered */
    void (*withdraw_engine)(void);
    void (*give_up_key)(void);
} stagetimer_unit_;

static inline stagetimer_unit_ *stagetimer_this_unit_(void) {
    static stagetimer_unit_ unit;
    return &unit;
}

/* This file's offer to the process. */
static inline stagetimer_engine_ *stagetimer_this_engine_(void) {
    static stagetimer_engine_ engine;
    return &engine;
}

/* Whether it has got as far as `phase`. */
static inline bool stagetimer_unit_is_(stagetimer_phase_ phase) {
    return STAGETIMER_UNLOADABLE_ && STAGETIMER_LOAD_(stagetimer_this_unit_()->phase) >= (int)phase;
}

/* Called as a profile starts, and no sooner: its files are then written before whatever existed at its start
 * is destroyed, and a destructor that only times does not call atexit, which can hang on musl. */
static inline void stagetimer_write_at_exit_(void) {
    void (*handler)(void) = STAGETIMER_EXCHANGE_(stagetimer_this_unit_()->at_exit, NULL);
    if (handler && !stagetimer_unit_is_(STAGETIMER_UNLOADING_)) {
        STAGETIMER_AT_EXIT_(handler);
    }
}

#if STAGETIMER_UNLOADABLE_
static void stagetimer_unloading_begins_(void) {
    int loaded = STAGETIMER_LOADED_;
    STAGETIMER_REPLACE_(stagetimer_this_unit_()->phase, &loaded, STAGETIMER_UNLOADING_);
}

static void stagetimer_unloading_ends_(void) {
    stagetimer_unit_ *unit = stagetimer_this_unit_();
    void (*const withdraw_engine)(void) = STAGETIMER_LOAD_(unit->withdraw_engine);
    if (withdraw_engine) {
        withdraw_engine();
    }
    STAGETIMER_STORE_(unit->phase, STAGETIMER_UNLOADED_);
    void (*const give_up_key)(void) = STAGETIMER_LOAD_(unit->give_up_key);
    if (give_up_key) {
        give_up_key();
    }
}

STAGETIMER_AT_UNLOADING_(stagetimer_unloading_begins_, stagetimer_unloading_ends_)
#endif
