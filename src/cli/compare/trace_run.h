/* A trace as a run with one request, whose stages are the trace's ops, so that traces compare as logs do. */
#pragma once
#include "src/cli/trace/profile.h"
#include "src/cli/log/requests.h"

#define METRIC_CALLS "calls"

/* The first that all the traces have. */
trace_divisor common_divisor(const profile *const *traces, size_t count);
run_log *trace_run(const profile *from, trace_divisor divisor);
