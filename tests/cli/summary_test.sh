#!/bin/sh
# stagetimer report, on logs.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

test_percentiles_are_by_stage_and_by_label() {
    log file 100 'ms = n < 60 ? (n + 30) % 60 + 1 : n + 1; if (n >= 60) kind = "large"'
    exits 0 report file
    has out 'P: 100 requests, 100 succeeded'
    has out 'decode 100 50.50 ms 50.00 ms 90.00 ms 99.00 ms 100.00 ms'
    has out 'P kind=large: 40 requests'
    has out 'decode 40 80.50 ms 80.00 ms 96.00 ms 100.00 ms 100.00 ms'
    exits 0 report file --json
    has out '{"group":"P kind=small","name":"decode","requests":60,"mean_ms":30.500000,"p50_ms":30.000000,"p90_ms":54.000000,"p99_ms":60.000000,"max_ms":60.000000}'
}

test_the_stages_that_make_the_slowest_slow_are_named() {
    exits 0 report "$SAMPLES/values.jsonl"
    has out 'The slowest request takes 400.00 ms, which is 300.00 ms more than a typical request:'
    has out 'queue 10.00 ms 235.00 ms 225.00 ms 75%'
    has out 'decode 80.00 ms 155.00 ms 75.00 ms 25%'
    log file 100 'if (n % 10 == 3) ms = 300'
    exits 0 report file
    has out 'The slowest 10 requests take 301.00 ms on average, which is 200.00 ms more'
}

# dump TOTAL NAME MILLISECONDS...
dump() {
    total=$1
    shift
    printf '{"total_duration_ms":%s,"steps":[%s]}\n' "$total" \
        "$(printf '{"name":"%s","duration_ms":%s},' "$@" | sed 's/,$//')"
}

test_the_shares_add_up_to_100_though_stages_nest() {
    dump 100 diffuse 50 attention 30 encode 24 decode 24 >typical
    { cat typical typical && dump 200 diffuse 110 attention 80 encode 39 decode 24; } >file
    exits 0 report file
    sed -n '/If typical/,$p' out | tr -s ' ' >causes
    diff causes - <<'END'
Stage If typical If slow Adds Share
diffuse 50.00 ms 110.00 ms 60.00 ms 60%
attention 30.00 ms 80.00 ms 50.00 ms
encode 24.00 ms 39.00 ms 15.00 ms 15%
(all the rest) 26.00 ms 51.00 ms 25.00 ms 25%
A stage without a share runs inside another stage, or at the same time.
END
}

test_forward_comes_first() {
    for file in dump.json durations.json took.log; do
        exits 0 report "$SAMPLES/$file"
        sed -n 3p out | grep forward
        exits 0 compare "$SAMPLES/$file" "$SAMPLES/$file"
        sed -n 2p out | grep forward
    done
}

test_a_long_log_is_sorted_as_a_short_one_is() {
    awk 'BEGIN { for (n = 0; n < 5000; n++)
        printf "{\"total_duration_ms\":1,\"values\":{\"forward\":{\"drift\":%g}}}\n", n * 7 % 5000 / 10 - 300.1 }' >file
    exits 0 report file
    has out 'drift forward 5000 -50.1 -50.2 150 195 200'
}

test_failed_and_incomplete_requests_are_counted_but_not_timed() {
    exits 0 report "$SAMPLES/values.jsonl"
    has out 'Flux: 4 requests, 2 succeeded, 1 failed, 1 incomplete'
    has out 'decode 2 117.50 ms'
    has err 'leaving out 1 incomplete request'
}

test_values_marks_and_rates_have_their_units() {
    exits 0 report "$SAMPLES/values.jsonl"
    has out 'tokens forward 1 128'
    has out 'tokens decode 1 128'
    has out 'first_token forward 1 20.00 ms'
    has out 'tokens/s decode 1 1600/s'
    has out 'peak_memory_mb forward 1 100.0 MiB'
    fails has out allocated_mb
    sed 's/"values"/"not_sglangs"/' "$SAMPLES/values.jsonl" >sglang.jsonl
    exits 0 report sglang.jsonl
    has out 'allocated_mb after_forward 1 32.0 MiB'
    fails has out after_decode
}

test_every_form_of_log_is_summed_up() {
    for file in dump.json sglang.jsonl durations.json took.log; do
        exits 0 report - <"$SAMPLES/$file"
        grep 'vae.decode  *[12]  *30.00 ms' out
    done
    refuses 'are for traces' report "$SAMPLES/took.log" --xlsx book
    refuses "label 'shape' for --by; its labels are: none" report "$SAMPLES/took.log" --by shape
}

test_a_broken_line_is_left_out_with_a_warning() {
    log whole 2 ''
    { head -c 70 whole && echo && cat whole && echo '{"total_duration_ms":1 2}'; } >file
    exits 0 report file
    has out 'P: 2 requests'
    has err 'file:1:71: a line ends inside a string; leaving out 2 records of broken JSON'
}

check_all
