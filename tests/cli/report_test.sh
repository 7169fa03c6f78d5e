#!/bin/sh
# stagetimer report.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

test_our_device_slices_are_credited_through_their_flows() {
    exits 0 report "$SAMPLES/ours.json" --json
    has out '"count":1,"device_type":"xpu","self_cpu_time_total_us":47.999,"cpu_time_total_us":60.000,"self_xpu_time_total_us":110.000,"xpu_time_total_us":150.000}'
    row forward 1 10 100 50 200
    row matmul 2 12.001 12.001 40 40
}

test_kernels_are_credited_to_their_ops_and_counted_once() {
    exits 0 report "$SAMPLES/pytorch.json" --json
    row aten::mm 1 7 10 30 30
    row gemm 1 0 0 0 30
    row block 1 32 50 0 35
    row fused 1 6 8 5 5
    row Memcpy HtoD 1 0 0 2 2
    exits 0 report "$SAMPLES/pytorch.json"
    has out 'Self time in all: 50.00 µs on the host, 37.00 µs on cuda'
}

test_pairs_match_by_time_and_recursion_counts_once() {
    exits 0 report "$SAMPLES/pairs.json" --json
    row load 1 10000 10000
    has out '"outer","count":2,"device_type":"cpu","self_cpu_time_total_us":4000.000,"cpu_time_total_us":4000.000}'
}

test_rows_may_be_by_shape_or_by_stack() {
    exits 0 report "$SAMPLES/pytorch.json" --json --by shape
    has out '"input_shapes":"[[4, 8], [8, 2]]"'
    exits 0 report "$SAMPLES/ours.json" --by shape
    has out '1 4 by 9'
    exits 0 report "$SAMPLES/ours.json" --json --by stack
    has out '"stack":"forward\ndiffuse\nmatmul"'
}

test_sort_takes_short_keys_and_column_names() {
    for pair in calls=matmul count=matmul cpu=forward self-cpu=diffuse xpu_time_total_us=forward \
        self_cuda_time_total=diffuse; do
        exits 0 report "$SAMPLES/ours.json" --json --limit 1 --sort "${pair%=*}"
        [ "$(grep -c name out)" = 1 ]
        has out "\"${pair#*=}\""
    done
}

test_the_table_has_fifty_rows_and_json_all() {
    awk 'BEGIN { while (n++ < 60) printf "{\"ph\":\"X\",\"name\":\"op%d\",\"ts\":%d,\"dur\":1}\n", n, n }' >file
    exits 0 report file
    has out 'and 10 more'
    exits 0 report file --json
    [ "$(grep -c name out)" = 60 ]
    refuses 'no device time' report file --device-stacks stacks
}

test_a_limit_keeps_the_costliest_rows_in_order() {
    awk 'BEGIN { while (n++ < 60) printf "{\"ph\":\"X\",\"name\":\"op%d\",\"tid\":%d,\"ts\":1,\"dur\":%d}\n", n, n, n * 37 % 23 }' >file
    stagetimer report file --json | head -n 8 | tr -d , >wanted
    exits 0 report file --json --limit 7
    sed '$d' out | tr -d , | cmp wanted -
}

test_faulty_slices_are_warned_about() {
    echo "[$(slice a 0 5),$(slice b 3 5),{\"ph\":\"B\",\"name\":\"open\",\"ts\":1}]" >file
    exits 0 report file --json
    row a 1 5 5
    fails has out open
    has err 'not counting 1 slice'
    has err '1 overlap'
    sed 's/"dropped_events":0/"dropped_events":12/' "$SAMPLES/ours.json" >file
    exits 0 report file
    has err 'dropped 12 events'
}

test_spans_have_a_table_of_their_own_and_no_self_time() {
    exits 0 report "$SAMPLES/values.json"
    has out 'Self time in all: 20.00 ms on the host'
    has out 'Span or request Total Mean # of Calls'
    has out 'forward 20.00 ms 20.00 ms 1'
    exits 0 report "$SAMPLES/values.json" --json
    fails has out forward
}

test_counts_gauges_and_marks_are_shown() {
    exits 0 report "$SAMPLES/values.json"
    has out 'tokens decode 128 12.8k/s'
    grep '^tokens  *diffuse  *20$' out
    has out 'retries (no stage) 2'
    has out 'host_bytes 1.0 MiB 3.0 MiB 2.0 MiB 3'
    has out 'first_token 12.00 ms 1'
}

test_our_kernels_go_under_the_scope_at_their_flows_depth() {
    exits 0 report "$SAMPLES/values.json" --stacks host --device-stacks device
    has host 'forward;diffuse;step 9000'
    has device 'forward;diffuse;step;matmul;gemm 3000'
    has device 'forward;diffuse;step;copy 2000'
    has device '(unattributed);fill 1000'
    grep -xF "Busy, of the trace's 20.00 ms: cuda 0 20.0% (4.00 ms), cuda 1 5.0% (1.00 ms)" out
}

test_by_shape_says_when_there_are_no_shapes() {
    exits 0 report "$SAMPLES/values.json" --by shape
    has err 'has no shapes'
    exits 0 report "$SAMPLES/ours.json" --by shape
    [ ! -s err ]
}

check_all
