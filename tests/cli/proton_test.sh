#!/bin/sh
# stagetimer proton, with a test for each defect of PyTorch's process_proton_trace.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

# cta NUMBER INIT_TIME TS DUR
cta() {
    printf '{"ph":"X","pid":"k Core0 CTA%s","tid":"warp 0","args":{"Init Time (ns)":%s},"ts":%s,"dur":%s}\n' "$@"
}

test_it_prints_the_files_and_each_invocation() {
    exits 0 proton "$SAMPLES/proton.json" -o a/b
    printf "a/b/proton%s.trace.json$GZ\n" '' _invocation_0 _invocation_1 >wanted
    head -n 3 out | cmp wanted -
    has out ' 0 400 ns 3 1 2 1.75'
    has out ' 1 1.00 µs 1 1 1 1.00'
}

test_ctas_that_abut_share_a_slot() {
    exits 0 proton "$SAMPLES/proton.json" -o .
    unpack proton
    has text '"CTA0","cat":"cta","ph":"X","pid":0,"tid":0,"ts":0.100,"dur":0.200'
    has text '"CTA1","cat":"cta","ph":"X","pid":0,"tid":1,'
    has text '"CTA2","cat":"cta","ph":"X","pid":0,"tid":0,"ts":0.300'
}

test_the_complete_file_keeps_each_cta_under_its_sm() {
    exits 0 proton "$SAMPLES/proton.json" -o .
    unpack proton
    has text '"pid":1,"args":{"name":"mm Core9"}'
    has text '"pid":1,"tid":2,"ts":5000.000'
}

test_invocations_start_at_zero_and_are_scaled() {
    exits 0 proton - --scale 2.5 <"$SAMPLES/proton.json"
    unpack stdin_invocation_0
    has text '"ts":0.250,"dur":0.750'
    unpack stdin_invocation_1
    has text '"pid":0,"tid":0,"ts":0.000,"dur":2.500'
    refuses 'longer than 95 years' proton "$SAMPLES/proton.json" -o . --scale 1e17
}

test_only_a_pause_longer_than_the_gap_splits() {
    { cta 0 1 0 1 && cta 1 2 1001 1 && cta 2 3 2002.001 1; } >k.chrome_trace
    exits 0 proton k.chrome_trace --no-split
    [ "$(echo k*.json*)" = "k.trace.json$GZ" ]
    has out ' 0 1.00 ms 2 '
    exits 0 proton k.chrome_trace --gap 2ms
    has out ' 0 2.00 ms 3 '
}

test_close_launches_of_one_cta_id_stay_apart() {
    { cta 0 1 0 1 && cta 0 2 50 1 && cta 0 1 2 1; } >k.json
    exits 0 proton k.json
    unpack k
    has text '"tid":0,"ts":0.000,"dur":3.000'
    has text '"tid":0,"ts":50.000,"dur":1.000'
}

test_the_older_pid_suffix_changes_nothing() {
    sed 's/CTA[0-9]*/& [measure in clock cycle (assume 1GHz)]/' "$SAMPLES/proton.json" >old.json
    exits 0 proton old.json --group sm
    unpack old
    has text '"pid":"mm Core3","tid":"CTA0 warp 1","args":{"Init Time (ns)":100},"cname":"good","name":"dot"'
    has text '"displayTimeUnit":"ns"'
}

test_metadata_makes_no_invocation_and_pairs_stay_whole() {
    exits 0 proton "$SAMPLES/pairs.json" -o . --group none
    has out ' 0 4.00 ms 1 1 '
    has out ' 1 10.00 ms 0 0 '
    unpack pairs_invocation_0
    has text '"process_name"'
    has text '"ph":"E","pid":"k Core0 CTA0","tid":1,"ts":4000.000'
    exits 0 proton "$SAMPLES/pairs.json" -o .
    has err 'leaving out 2 events on no CTA'
    unpack pairs
    has text '"ts":5000.000,"dur":4000.000'
}

test_a_slice_without_a_duration_is_warned_about() {
    cta 0 1 0 null >k.json
    exits 0 proton k.json
    has err '1 slice without a start or a duration'
}

test_parents_are_written_before_their_children() {
    { cta 0 1 0 1 && cta 0 1 0 2; } >k.json
    exits 0 proton k.json --group sm
    exits 0 check "k.trace.json$GZ"
}

# Found by the fuzzer.
test_an_event_without_a_phase_may_be_sorted_first() {
    echo "[$(slice a 7 1),{\"ts\":1}]" >a.json
    exits 0 proton a.json --group none
    exits 0 report "a.trace.json$GZ"
    has out 'a 100.0%'
}

test_another_trace_is_refused_unless_it_is_only_split() {
    refuses 'ours.json is not a Proton trace' proton "$SAMPLES/ours.json" -o made --group sm
    [ ! -e made ]
    echo "{\"baseTimeNanoseconds\":1000,\"traceEvents\":[$(slice a 7 1)]}" >a.json
    exits 0 proton a.json --group none
    unpack a_invocation_0
    has text '"baseTimeNanoseconds":8000'
}

check_all
