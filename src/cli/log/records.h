/* Finds the records in a JSON value, however deep they lie, and hands each to the reader of its form. */
#pragma once
#include "dumps.h"

typedef struct record_finder {
    dump_reader dumps;
    run_log *results, *durations, *flat;
    uint32_t results_seen;
    /* Hears of each record that is left out. */
    void (*on_bad_record)(void *user, const char *at, const char *why);
    void *user;
    json unknown_key; /* in the latest value, that of a number without a unit; for the caller to clear */
} record_finder;

/* What the text around a value says about it. */
typedef enum {
    STANDS_INSIDE, /* among other text or in another object, where an object of numbers may be anything */
    STANDS_ALONE,
    CALLED_DURATIONS /* by its key, or by a header before it */
} setting;

record_finder new_record_finder(const char *file);
/* Returns whether the value has a record, sound or not. */
bool find_records(record_finder *finder, json value, setting where);
