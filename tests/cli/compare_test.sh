#!/bin/sh
# stagetimer compare.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

test_every_form_gives_the_same_times() {
    for base in dump.json sglang.jsonl durations.json took.log; do
        exits 0 compare "$SAMPLES/$base" "$SAMPLES/dump.json"
        has out 'vae.decode 30.00 ms 30.00 ms +0 ns +0.0%'
        has out 'forward 100.00 ms 100.00 ms'
        fails has out loss
    done
    has out '(mean step) 30.00 ms new'
}

test_durations_are_found_in_responses_and_headers() {
    echo '[{"id":"x","metrics":{"stage_durations":{"a":"0.25","b":null}}}]' >base
    printf 'HTTP/1.1 200 OK\r\nX-Stage-Durations: {"a":0.5}\r\n' >new
    exits 1 compare base new
    has out 'a 250.00 ms 500.00 ms +250.00 ms +100.0% REGRESSION'
    printf '\033[32m{"stage_durations":{"a":0.25}}\033[0m\n' >new
    exits 0 compare base new
}

test_a_regression_passes_both_thresholds() {
    requests base 100
    requests new 110
    exits 0 compare base new
    exits 1 compare base new --tolerance 9.9%
    exits 0 compare base new --tolerance 0 --min-delta 10ms
    exits 0 compare new base --tolerance 5%
    has out faster
    requests base 0.5
    requests new 1.5
    exits 0 compare base new
    exits 1 compare base new --min-delta 0
}

test_noise_is_not_a_regression() {
    requests base 100 60 70 80 90 110 120 130 140
    requests new 120 70 80 90 100 125 130 135 150
    exits 0 compare base new
    has out '100.00 ms 120.00 ms +20.00 ms +20.0% noise'
    has out 'Requests: 9 base, 9 new'
}

test_new_and_missing_stages_are_shown_and_pass() {
    sed 's/diffuse/denoise/' "$SAMPLES/dump.json" >new
    exits 0 compare "$SAMPLES/dump.json" new
    has out 'diffuse 60.00 ms missing'
    has out 'denoise 60.00 ms new'
    tail -n 1 out | grep -F 'the new side seldom or never runs "diffuse".'
    has err 'warning: the new side seldom or never runs "diffuse"'
    requests other 1
    refuses 'no stage in common' compare new other
}

test_failed_requests_are_left_out_and_pipelines_kept_apart() {
    sed 's/succeeded/failed/; s/60.0/999/p; s/failed/cancelled/p; s/cancelled/succeeded/; s/Flux/Wan/' \
        "$SAMPLES/dump.json" | cat - "$SAMPLES/dump.json" >new
    exits 1 compare "$SAMPLES/dump.json" new
    has out '(failed) 0 of 1 1 of 4 REGRESSION'
    has out '(cancelled) 0 of 1 1 of 4 noise'
    has err 'leaving out 2 failed or cancelled requests'
    has out 'Flux.diffuse 60.00 ms 60.00 ms'
    has out 'Wan.diffuse 999.00 ms new'
}

test_colours_crlf_and_broken_lines_change_nothing() {
    stagetimer compare "$SAMPLES/took.log" "$SAMPLES/took.log" >wanted
    awk 'NR == 3 { print "{\"message\":\"never ends" }
        { sub(/Flux[a-z.]*/, "\033[1;32m&\033[0m"); if (NR < 7) printf "%s\r\n", $0 }' "$SAMPLES/took.log" >new
    exits 0 compare "$SAMPLES/took.log" new
    cmp wanted out
}

test_interleaved_workers_are_separate_requests() {
    took '(pid=1) ' P.1.a.forward 0.1 '(pid=2) ' P.1.a.forward 0.1 '(pid=1) ' P.1.forward 0.3 \
        '(pid=2) ' P.1.forward 0.3 '(pid=2) ' P.1.a.forward 9 >log
    exits 0 compare log log
    has out 'P.1.a.forward 100.00 ms'
    has out 'Requests: 2 base'
    has err 'leaving out 1 "took" line after the last forward'
}

test_a_cut_file_yields_its_whole_requests() {
    requests base 100 100
    { cat base && printf '{"steps":[{"name":"dec'; } >new
    exits 0 compare base new
    has err 'new:3:23: the file is cut off'
    has out '2 new'
}

test_bad_input_is_refused_with_its_place() {
    requests base 100
    requests new '1 2'
    refuses "new:1:44: expected ',' or '}'" compare base new
    echo '{"steps":[{"duration_ms":1}]}' >new
    refuses 'new:1:11: expected a stage' compare base new
    echo 'nothing to see' >new
    refuses 'new has no stage times' compare base new
}

# shellcheck disable=SC2016 # the backticks are Markdown's
test_names_stay_text_in_markdown() {
    printf '%s\n' '{"stage_durations":{"b":1,"a|`<b>\n":1}}' >file
    exits 0 compare file file --markdown
    has out '|:--|--:|'
    has out '| `` a\|`<b>\n `` | 1.00 s | 1.00 s |'
    echo '{"stage_durations":{"b":1}}' >new
    exits 0 compare file new --markdown
    has out 'never runs `` a\|`<b>\n ``.'
}

test_a_key_may_end_in_its_unit() {
    echo '{"stage_durations":{"a":2.0,"wait_ms":0.2,"b_us":7},"peak_memory_mb":100}' >base
    echo '{"stage_durations":{"a":2.0,"wait_ms":0.3,"b_us":7},"peak_memory_mb":200}' >new
    exits 0 compare base new
    has out 'wait_ms 200.00 µs 300.00 µs'
    has out 'b_us 7.00 µs'
    exits 1 compare base new --metric peak_memory_mb
    has out 'forward 100.0 MiB 200.0 MiB'
}

test_workers_without_labels_share_their_lines_evenly() {
    for diffuse in 2.0 0.5; do
        took '' P.diffuse $diffuse '' P.tile 0.1 '' P.tile 0.1 '' P.forward 2.2 >one
        sed p one >round
        { took '' P.forward 2.2 && cat round round; } >two
        exits 0 compare one two --stat max
        has out 'P.tile 200.00 ms 200.00 ms'
        has err 'two seems to mix the lines of several workers'
        fails has err 'one seems'
    done
}

test_lines_without_a_forward_are_calls() {
    took '' P.transformer.forward 0.1 '' P.transformer.forward 0.1 >base
    cat base base >new
    exits 0 compare base new
    has err 'its lines are not requests'
    has err 'from 2 calls to 4, which is 2 times as many'
    has out 'Lines: 2 base, 4 new'
}

test_sglangs_baselines_and_console_lines_are_read() {
    sed "s/ 0.0400/$(printf '\302\240')0.0800/" "$SAMPLES/sglang-console.log" >once
    cat once once >new
    exits 1 compare "$SAMPLES/sglang-baseline.json" new
    has out 'DenoisingStage 900.00 ms 900.00 ms'
    has out 'DecodingStage 40.00 ms 80.00 ms'
    has out '(mean step) 450.00 ms missing'
    has out 'forward 950.00 ms missing'
    has out 'Requests: 1 base, 2 new'
}

check_all
