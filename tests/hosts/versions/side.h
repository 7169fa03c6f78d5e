/* What each of two files offers, of which one is built with release 1.0.0's header and one with today's. Only
 * types that are the same in both cross over. */
#pragma once
#include "stagetimer.h"

typedef struct {
    stagetimer *(*create)(uint64_t (*now_ns)(void *user));
    stagetimer *(*request)(stagetimer *pipeline, const char *id);
    stagetimer_span (*begin)(stagetimer *timer, const char *stage);
    void (*end)(stagetimer_span *span);
    double (*seconds)(stagetimer *timer, const char *stage);
    uint64_t (*requests)(stagetimer *timer, stagetimer_outcome outcome);
    void (*destroy)(stagetimer *timer);
    /* FORWARD, and in it the stage `name` around `inside`. */
    void (*serve)(stagetimer *timer, const char *name, void (*inside)(void *), void *argument);
    /* Passes the handle to every function that takes one. Returns whether each took it for "off". */
    bool (*finds_off)(stagetimer *handle);
} side;

extern const side old_side, new_side;
