/* Requests in flat objects of numbers: vllm-omni's stage_durations, and objects whose keys state a unit. */
#pragma once
#include "requests.h"

/* Whether the keys of an object that stands alone show that it is stage_durations, and so in seconds. */
bool is_stage_durations(json object);
/* Adds the object as a request. If one of its values is no time, adds nothing and returns that value. */
json read_stage_durations(run_log *run, json object);
/* The same for any other object, of which only the members that state a unit of time are read. `unknown` gets
 * the key of a number that states none. An object that has anything but numbers and nulls is passed over. */
json read_flat_object(run_log *run, json object, json *unknown);
/* The nanoseconds of a member of stage_durations. False if it is no time. */
bool stage_duration_of(const json_cursor *member, int64_t *ns);
