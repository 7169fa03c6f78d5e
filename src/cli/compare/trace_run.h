/* A trace as a run with one request, whose stages are the trace's ops, so that traces compare as logs do. */
#pragma once
#include "src/cli/trace/profile.h"
#include "src/cli/log/requests.h"

#define METRIC_CALLS "calls"

/* A run for each trace. Their totals are divided by the first of requests, steps and runs that all of them
 * have. */
run_log **trace_runs(const profile *const *traces, size_t count);
