#!/bin/sh
# Files that releases wrote, named after the release. They are never changed, and must always open whole.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

stagetimer() {
    $RUNNER "$BUILT/stagetimer" "$@"
}

a_trace_of_format_1_opens_with_its_device_times_and_spans() {
    stagetimer check "$ROOT/tests/released/1.0.0.trace.json"
    stagetimer report "$ROOT/tests/released/1.0.0.trace.json" --by shape --json >rows
    grep '"name":"matmul","count":2,' rows | grep '"gpu_time_total_us":40007.503' | grep -F '[[4, 8]]'
    grep '"name":"queue",.*"cpu_time_total_us":3000.000' rows
    [ "$(grep -c '"name"' rows)" = 5 ]
}

a_performance_log_of_1_0_0_opens_with_its_stages_and_steps() {
    stagetimer compare "$ROOT/tests/released/1.0.0.perf.jsonl" "$ROOT/tests/released/1.0.0.perf.jsonl" >table
    grep '^queue  *3.00 ms' table
    grep '^(mean step)  *20.01 ms' table
    grep '^forward  *43.02 ms' table
}

check a_trace_of_format_1_opens_with_its_device_times_and_spans
check a_performance_log_of_1_0_0_opens_with_its_stages_and_steps
