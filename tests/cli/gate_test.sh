#!/bin/sh
# stagetimer compare as a gate: failures, tails, labels, metrics, several runs and traces.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

test_more_failures_are_a_regression() {
    log base 100 ''
    for failures in 1 99 100; do
        log new 100 "if (n < $failures) outcome = \"failed\""
        exits 1 compare base new
        has out "(failed) 0 of 100 $failures of 100 REGRESSION"
        has out 'More requests fail.'
    done
    refuses 'new has no times of a whole, successful request' compare new base
}

test_a_share_of_failures_must_grow_past_chance() {
    log base 100 'if (n < 5) outcome = "failed"'
    log new 100 'if (n < 7) outcome = "failed"'
    exits 0 compare base new
    has out '7 of 100 noise'
    log new 100 'if (n < 20) outcome = "failed"'
    exits 1 compare base new
    log new 100 'if (n < 20) outcome = "cancelled"'
    exits 1 compare base new
    has out 'More requests are cancelled'
}

test_a_slower_tail_is_a_regression() {
    log base 20 'if (!n) ms = 5000'
    log new 20 'if (n % 10 < 3) ms = 1000'
    exits 1 compare base new
    has out 'decode 100.00 ms 100.00 ms'
    has out 'decode (p90) 100.00 ms 1.00 s +900.00 ms +900.0% REGRESSION'
    has out 'The tail is worse'
    exits 0 compare new base
    exits 0 compare base new --stat median
}

test_a_long_run_has_its_p99_judged_too() {
    log base 500 ''
    log new 500 'if (n % 20 == 0) ms = 300'
    exits 1 compare base new
    has out 'decode (p99) 100.00 ms 300.00 ms'
}

test_stat_chooses_the_percentile() {
    log base 100 'ms = (n + 50) % 100 + 1'
    log new 100 'ms = (n + 50) % 100 * 2 + 2'
    exits 1 compare base new --stat p75
    has out 'decode 75.00 ms 150.00 ms'
    has out 'the p75 of the times'
}

test_one_slower_kind_of_request_is_a_regression() {
    log base 100 'if (n % 5 < 2) { kind = "large"; ms = 400 }'
    log new 100 'if (n % 5 < 2) { kind = "large"; ms = 800 }'
    exits 1 compare base new
    exits 1 compare base new --by kind
    has out 'decode [kind=large] 400.00 ms 800.00 ms +400.00 ms +100.0% REGRESSION'
    has out 'decode [kind=small] 100.00 ms 100.00 ms'
    refuses "label 'size' for --by; its labels are: kind" compare base new --by size
}

test_by_a_label_another_mix_is_no_regression() {
    log base 100 'if (n % 5 < 2) { kind = "large"; ms = 400 }'
    log new 100 'if (n % 5 < 4) { kind = "large"; ms = 400 }'
    exits 1 compare base new
    exits 0 compare base new --by kind
}

test_a_value_is_worse_when_higher_and_a_rate_when_lower() {
    head -n 1 "$SAMPLES/values.jsonl" >base
    sed 's/0.04/0.08/; s/104857600/52428800/; s/1600/800/; s/0.02}/0.0205}/' base >new
    exits 1 compare base new --metric cpu_seconds
    has out 'forward 40.00 ms 80.00 ms'
    exits 0 compare base new --metric host_bytes
    has out 'forward 100.0 MiB 50.0 MiB -50.0 MiB -50.0% lower'
    exits 1 compare base new --metric tokens/s
    has out 'decode 1600/s 800/s -800/s -50.0% REGRESSION'
    exits 0 compare new base --metric tokens/s
    exits 0 compare base new --metric first_token
    has out 'forward 20.00 ms 20.50 ms'
    refuses "metric 'token'; its metrics are: time, tokens," compare base new --metric token
}

# runs SIDE MILLISECONDS...: a steady run for each.
runs() {
    side=$1
    shift
    rm -f "$side"*
    while [ $# -gt 0 ]; do
        log "$side$#" 9 "ms = $1 + n / 100"
        shift
    done
}

test_noise_between_runs_is_no_regression() {
    runs base 100 130 180
    runs new 115 170 190
    exits 1 compare base3 new3
    exits 0 compare --base base* --new new*
    has out '100.04 ms 115.04 ms +15.00 ms +15.0% noise'
    has out 'Runs: 3 base, 3 new'
}

test_spoiled_runs_hide_no_regression() {
    runs base 100 190 101 200 102 180
    runs new 116 117 210 115 118 116
    exits 1 compare --new new* --base base*
    has out '100.04 ms 115.04 ms +15.00 ms +15.0% REGRESSION'
    exits 1 compare --base base2 base4 --new new1 new2
    has err 'fewer than 3 runs'
}

test_the_best_runs_must_be_more_than_chance_gives() {
    runs base 100 101 140 141 142 143
    runs new 120 121 122 123 124 125
    exits 0 compare --base base* --new new*
    has out noise
    runs base 100 101 102 141 142 143
    exits 1 compare --base base* --new new*
}

test_a_fault_that_spares_some_runs_is_a_regression() {
    runs base 100 101 102 103 100 101 102 103 100 101
    runs new 100 101 300 301 302 300 301 302 300 301
    exits 1 compare --base base* --new new*
    has out 'decode (median run) 101.04 ms 300.54 ms'
    exits 0 compare --base new* --new base*
    runs new 100 101 102 102 300 300 301 302 300 301
    exits 0 compare --base base* --new new*
}

test_one_short_run_does_not_switch_off_the_tails() {
    for short in base1 base3 new1 new3; do
        for run in 1 2 3; do
            log base$run 50 ''
            log new$run 50 'if (n % 5 == 4) ms = 1000'
        done
        log $short 3 ''
        exits 1 compare --base base* --new new*
        has out 'decode (p90) 100.00 ms 1.00 s'
        has err "$short has only 3 successful requests"
    done
}

test_short_runs_have_no_tail_judged() {
    log base 18 ''
    log new 50 'if (n % 5 >= 3) ms = 1000'
    exits 0 compare base new
    log base 19 ''
    exits 1 compare base new
}

test_a_side_with_far_fewer_requests_is_named() {
    log base 40 ''
    log new 20 ''
    exits 0 compare base new
    tail -n 1 out | grep -F 'the new side has far fewer successful requests, 20 against 40.'
    has err 'warning: the new side has far fewer'
    exits 0 compare new base
    has out 'the base side has far fewer'
    log new 21 ''
    exits 0 compare base new
    [ ! -s err ]
}

test_a_stage_that_few_requests_still_run_is_named() {
    log base 40 ''
    sed '5,$s/decode/other/' base >new
    exits 0 compare base new
    has out 'seldom or never runs "decode"'
    exits 0 compare --base base --new base new
    fails has out seldom
}

test_one_request_that_was_held_up_hides_no_regression() {
    requests base 100 101 900 99 100
    requests new 130 131 129 130 130
    exits 1 compare base new
    printf '{"total_duration_ms":1,"rates":{"decode":{"tokens":%s}}}\n' 100 101 9 99 100 >base
    printf '{"total_duration_ms":1,"rates":{"decode":{"tokens":%s}}}\n' 70 71 69 70 70 >new
    exits 1 compare base new --metric tokens/s
}

# The short run's interval leaves out over a quarter of its requests at each end, and so must the long run's.
test_runs_of_unequal_length_get_intervals_of_equal_width() {
    log short 25 'ms = 100'
    log long 500 'ms = n % 10 == 9 ? 200 : 70'
    exits 1 compare long short
    log long 500 'ms = n % 10 == 9 ? 70 : 200'
    exits 1 compare short long --stat median
}

test_traces_are_compared_op_by_op() {
    sed 's/"dur":40.000/"dur":80.000/' "$SAMPLES/ours.json" >new
    exits 1 compare "$SAMPLES/ours.json" new --min-delta 1us
    has out 'matmul (xpu) 40.00 µs 80.00 µs +40.00 µs +100.0% REGRESSION'
    has out 'matmul 12.00 µs 12.00 µs'
    has out 'queue (span) 8.00 µs'
    sed 's/"tokens":128/"tokens":64/' "$SAMPLES/values.json" >new
    exits 1 compare "$SAMPLES/values.json" new --metric tokens/s
    has out 'decode 12.8k/s 6400/s'
    refuses 'new is a trace and' compare "$SAMPLES/dump.json" new
}

test_a_longer_trace_is_no_regression_but_more_calls_are() {
    echo "[$(slice ProfilerStep#1 0 9000),$(slice mm 0 2000)]" >base
    echo "[$(slice ProfilerStep#2 9000 9000),$(slice mm 9000 2000)]" | cat base - >new
    exits 0 compare base new
    has out 'in the mean step'
    echo "[$(slice mm 2000 2000)]" | cat base - >new
    exits 1 compare base new
    has out 'mm 2.00 ms 4.00 ms +2.00 ms +100.0% 1 to 2 REGRESSION'
}

# onnx RUNS FIRST_US: a profile with its set-up, and then runs of 4 ms but for the first.
onnx() {
    echo "[$(slice session_initialization 0 90000)]"
    for run in $(seq "$1"); do
        us=$((run == 1 ? $2 : 4000))
        echo "[$(slice model_run "${run}00000" $us),$(slice fc "${run}00000" $((us - 1000)))]"
    done
}

test_onnx_runtimes_traces_are_divided_by_their_runs() {
    onnx 9 4000 >base
    onnx 3 80000 >new
    exits 0 compare base new
    has out 'fc 3.00 ms 3.00 ms'
    has out 'session_initialization 90.00 ms 90.00 ms'
    has out 'in the mean run'
    has out 'Warm-ups left out: 0 base, 1 new.'
}

# jax CALLS ARGS: calls that return at once, each written twice, and their work on another thread.
jax() {
    for call in $(seq "$1"); do
        printf '{"ph":"X","name":"train","pid":1,"tid":1,"ts":%s00,"dur":90,"args":{%s}}\n' "$call" "$2"
        slice 'PjitFunction(f)' "${call}01" $((call == 1 ? 80 : 20)) && slice 'PjitFunction(f)' "${call}02" 10
        printf '{"ph":"X","name":"fusion","pid":1,"tid":2,"ts":%s0000,"dur":5000}\n' "$call"
    done
}

test_jaxs_traces_are_divided_by_their_steps_or_runs() {
    for kind in run step; do
        jax 2 "\"${kind}_num\":\"1\"" >base
        jax 6 "\"${kind}_num\":\"1\"" >new
        exits 0 compare base new
        has out 'fusion 5.00 ms 5.00 ms'
        has out "in the mean $kind"
    done
}

check_all
