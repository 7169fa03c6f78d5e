/* Requests in the JSON of stagetimer and SGLang: performance dumps, and the scenarios of baselines. */
#pragma once
#include "requests.h"

typedef struct {
    uint32_t stage;
    double ns;
} stage_time;

/* All zeros but `run` is a new reader. */
typedef struct {
    run_log *run;
    /* Why the latest record was left out, and where. The caller reports it, and clears it. */
    const char *error, *error_at;
    LIST(stage_time) times; /* the record's, until all are known to be sound */
    sink name;
} dump_reader;

/* Each returns whether the object is such a record, whether sound or not. */
bool read_dump(dump_reader *read, json object);
bool read_scenario(dump_reader *read, json name, json object);
/* Adds the value of "peak_memory_mb", if it is a number, to the latest request. */
void add_peak_memory(run_log *run, json mib);
