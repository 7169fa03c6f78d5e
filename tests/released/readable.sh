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
    [ "$(grep -c '"name"' rows)" = 3 ]
    stagetimer report "$ROOT/tests/released/1.0.0.trace.json" | grep '^queue  *3.00 ms'
}

a_performance_log_of_1_0_0_opens_with_its_stages_and_steps() {
    stagetimer compare "$ROOT/tests/released/1.0.0.perf.jsonl" "$ROOT/tests/released/1.0.0.perf.jsonl" >table
    grep '^queue  *3.00 ms' table
    grep '^(mean step)  *20.01 ms' table
    grep '^forward  *43.02 ms' table
}

a_trace_of_1_1_0_opens_with_its_values() {
    stagetimer check "$ROOT/tests/released/1.1.0.trace.json"
    stagetimer report "$ROOT/tests/released/1.1.0.trace.json" >table
    grep '^matmul .* 40.02 ms .* 2$' table
    grep '^queue  *3.00 ms' table
    grep '^tokens  *decode  *8  *200/s' table
    grep '^queue_length  *3  *4  *4  *2' table
    grep '^first_token  *3.03 ms' table
}

a_performance_log_of_1_1_0_opens_with_its_labels_and_values() {
    stagetimer report "$ROOT/tests/released/1.1.0.perf.jsonl" >table
    grep '^Chat resolution=1024: 1 request' table
    grep '^forward  *1  *43.04 ms' table
    grep '^tokens/s  *decode  *1  *200/s' table
    grep '^peak_memory_mb  *forward  *1  *1.28 GiB' table
    if grep allocated_mb table; then false; fi
}

check a_trace_of_1_1_0_opens_with_its_values
check a_performance_log_of_1_1_0_opens_with_its_labels_and_values
check a_trace_of_format_1_opens_with_its_device_times_and_spans
check a_performance_log_of_1_0_0_opens_with_its_stages_and_steps
