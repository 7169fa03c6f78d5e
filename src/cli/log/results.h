/* The result files of `vllm bench serve` and of vllm-omni's benchmarks. They count their requests, and state
 * statistics in place of each request's times. */
#pragma once
#include "requests.h"

/* Returns whether the object is a result. If one of its figures is bad, adds nothing and sets `bad` to it.
 * `seen` counts the file's results, sound or not, so that a bad one moves no other from its place. */
bool read_result(run_log *run, json object, uint32_t *seen, json *bad);
