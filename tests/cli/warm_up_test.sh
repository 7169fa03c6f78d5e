#!/bin/sh
# A run's first request, in report and compare.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

test_a_warm_up_neither_hides_nor_makes_a_regression() {
    for later in 100 '100 101' '100 101 99 100 102'; do
        for first in 9 900; do
            # shellcheck disable=SC2086 # a list
            requests base $first $later && requests same 5000 $later && requests slower $first 150
            exits 1 compare base slower
            has out 'Warm-ups left out: 1 base, 1 new.'
            exits 0 compare base same --stat max
            exits 0 compare same base --stat max
        done
    done
}

test_report_shows_a_warm_up_apart() {
    requests file 900 100 102 101
    exits 0 report file
    has out '4 requests, 3 succeeded, 1 warm-up'
    has out 'p99 Max Warm-up'
    has out 'decode 3 101.00 ms 101.00 ms 102.00 ms 102.00 ms 102.00 ms 900.00 ms'
    exits 0 report file --json
    has out '"max_ms":102.000000,"warm_up_ms":900.000000}'
}

test_an_ordinary_first_request_is_kept() {
    for times in '140 100' '0.002 0.001' '400 100 400 100 400'; do
        # shellcheck disable=SC2086 # a list
        requests file $times
        exits 0 report file
        fails has out arm-up
    done
    log file 100 'if (n % 6 == 0) ms = 400'
    exits 0 report file
    has out '100 succeeded'
}

test_a_warm_up_shows_in_any_one_stage() {
    took '' P.vae 0.2 '' P.forward 10.2 '' P.vae 0.02 '' P.forward 10 >file
    exits 0 report file
    has out 'P.vae 1 20.00 ms 20.00 ms 20.00 ms 20.00 ms 20.00 ms 200.00 ms'
}

test_an_announced_warm_up_is_one_however_long_it_takes() {
    sed 's/0.400000/9.000000/; s/0.900000/9.500000/' "$SAMPLES/omni-server.log" >file
    cat file file >restarted
    exits 0 report restarted
    has out '4 requests, 2 succeeded, 2 warm-ups'
    head -n 3 file >crashed
    refuses 'crashed has no times of a whole, successful request but its warm-up' compare file crashed
}

test_sglangs_announcement_lapses_when_its_warm_up_logs_no_stage() {
    { echo 'Processing warmup req... (1/1)' && cat "$SAMPLES/sglang-console.log" "$SAMPLES/sglang-console.log"; } >file
    exits 0 report file
    has out '1 succeeded, 1 warm-up'
    awk '{ print } NR == 1 { print "Warmup req (1/1) processed in 2.00 seconds" }' file >silent
    exits 0 report silent
    has out '2 requests, 2 succeeded'
}

test_a_benchmarks_warm_up_may_follow_the_servers() {
    requests base 9 12 100 101 100 102 100
    requests new 9 12 150 151 150 152 150
    exits 1 compare base new
    has out 'Warm-ups left out: 2 base, 2 new.'
    requests sweep 10 20 40 80 160
    exits 0 report sweep
    has out '4 succeeded, 1 warm-up'
}

test_each_worker_has_its_own_warm_up() {
    took '[rank0]' P.forward 9 '[rank1]' P.forward 9 '[rank0]' P.forward 1 '[rank1]' P.forward 1 >file
    exits 0 report file
    has out '2 succeeded, 2 warm-ups'
}

test_a_request_of_another_kind_is_no_warm_up() {
    log base 3 'if (!n) { kind = "large"; ms = 400 }'
    log new 3 'if (!n) { kind = "large"; ms = 800 }'
    exits 1 compare base new --by kind
    has out 'decode [kind=large] 400.00 ms 800.00 ms'
}

check_all
