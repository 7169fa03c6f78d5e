#!/bin/sh
# The forms of log that other programs write, and what one bad record costs.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

test_a_bad_time_costs_its_record() {
    for bad in NaN nan -1 '"slow"' '1 2'; do
        for record in '{"total_duration_ms":%s}' '{"steps":[{"name":"forward","duration_ms":%s}]}' \
            '{"stage_durations":{"forward_ms":%s}}' '{"forward_ms":%s}'; do
            # shellcheck disable=SC2059 # the record is the format
            printf "$record\n" 100 "$bad" 100 >lines
            echo "[$(paste -s -d , lines)]" >array
            echo "[[$(paste -s -d , lines | sed 's/},{/}],[{/')]]" >nested
            sed 's/[{,]/&\n  /g; s/}/\n&/g' lines >indented
            for file in lines array nested indented; do
                exits 0 report $file
                has out '2 requests, 2 succeeded'
                has out ' 2 100.00 ms'
                has err 'leaving out'
            done
        done
    done
}

test_a_bad_record_leaves_none_of_its_stages() {
    requests file 100
    echo '{"steps":[{"name":"decode","duration_ms":900},{"duration_ms":1}]}' >>file
    exits 0 report file
    has out 'decode 1 100.00 ms'
    has err 'file:2:47: expected a stage'
}

test_nan_where_no_time_is_costs_nothing() {
    sed 's/"duration": 21.0/"duration": NaN/' "$SAMPLES/omni-bench.json" >file
    exits 0 report file
    has out '10 succeeded'
}

test_a_failure_counts_whatever_its_times_are() {
    log file 2 ''
    echo '{"tag":"P","outcome":"failed","total_duration_ms":NaN}' >>file
    exits 0 report file
    has out '2 succeeded, 1 failed'
}

test_a_torn_record_spares_the_next_on_its_line() {
    log whole 2 ''
    { head -c 70 whole && cat whole; } >file
    exits 0 report file
    has out 'P: 2 requests'
}

test_a_line_without_a_time_costs_its_request() {
    took '' P.a 0.1 '' P.forward nan '' P.a 0.2 '' P.forward 0.3 >file
    exits 0 report file
    has out '1 succeeded, 1 incomplete'
    has out 'P.a 1 200.00 ms'
    has err "file:2:1: expected a stage's time"
}

test_null_is_not_measured() {
    echo '{"total_duration_ms":null,"steps":[{"name":"a","duration_ms":null},{"name":"b","duration_ms":2}],
        "denoise_steps_ms":[{"step":0,"duration_ms":null},{"step":1,"duration_ms":4}]}' >dump
    echo '{"scenarios":{"s":{"stages_ms":{"a":null,"b":2},"denoise_step_ms":{"0":null,"1":4},"expected_e2e_ms":null}}}' >baseline
    for file in dump baseline; do
        exits 0 report $file
        has out 'b 1 2.00 ms'
        has out '(mean step) 1 4.00 ms'
        [ "$(wc -l <out)" = 4 ] && [ ! -s err ]
    done
}

test_a_baselines_stated_mean_step_comes_before_its_sample() {
    sed 's/"expected_e2e_ms"/"expected_avg_denoise_ms":300,&/' "$SAMPLES/sglang-baseline.json" >file
    exits 0 report file
    has out '(mean step) 1 300.00 ms'
}

test_sglangs_log_has_its_memory_under_another_key() {
    echo '{"total_duration_ms":1,"memory_snapshots":{"after_forward":{"allocated_mb":32}}}' >file
    exits 0 report file
    has out 'allocated_mb after_forward 1 32.0 MiB'
}

test_sglangs_console_has_its_failures() {
    cat >new <<'END'
[EncodingStage] finished in 9.0000 seconds
[denoising_step_3] Error during execution after 2.0000 ms: out of memory
[DenoisingStage] Error during execution after 812.0000 ms: out of memory
[EncodingStage] finished in 0.1000 seconds
[DenoisingStage] finished in 0.9000 seconds
[DecodingStage] finished in 0.0400 seconds
END
    exits 1 compare "$SAMPLES/sglang-console.log" new
    has out '(failed) 0 of 1 1 of 2 REGRESSION'
    has out 'EncodingStage 100.00 ms new'
    has out 'DecodingStage 40.00 ms 40.00 ms'
}

test_replicas_with_one_pid_are_told_apart() {
    for prefix in 'web-%s  | (pid=7) ' '[pod/web-%s/app] ' '(Worker pid=7, ip=10.0.0.%s) ' '[Stage-%s] '; do
        # shellcheck disable=SC2059 # the prefix is the format
        a=$(printf "$prefix" 1) b=$(printf "$prefix" 2)
        took "$a" P.diffuse 1 "$b" P.diffuse 3 "$b" P.forward 4.5 "$a" P.forward 1.5 >file
        exits 0 report file
        has out 'P.diffuse 2 2.00 s 1.00 s 3.00 s'
    done
    took '00:00:01 | ' P.diffuse 1 '00:00:02 | ' P.forward 2 >file
    exits 0 report file
    has out 'P: 1 request'
}

test_a_flat_object_is_seconds_only_on_evidence() {
    for object in '{"Flux.decode":0.25,"Flux.forward":1}' '{"Flux.decode":0.250000}' '{"FluxPipeline.decode":0.25}' \
        '{"vae.decode":0.25,"diffuse":1}' '{"stage_durations":{"decode":0.25}}'; do
        echo "$object" >file
        exits 0 report file
        has out 'decode 1 250.00 ms'
    done
    for object in '{"loss":0.25}' '{"forward":12.5,"backward":25}' '{"train.loss":0.25,"train.rate":1}'; do
        echo "$object" >file
        refuses 'has no unit of time, and nothing shows that this object is stage_durations' report file
    done
}

test_a_modules_forward_is_not_the_whole_request() {
    printf '{"text_encoder.forward":0.1,"diffuse":%s}\n' 1 1 1.2 >file
    exits 0 report file --html page
    fails has page 'Latency over the run'
}

test_a_flat_object_may_state_its_units() {
    exits 0 report "$SAMPLES/trtexec.json"
    has out 'computeMs 2 351.00 µs'
    fails has out Enq
    has err 'leaving out "startEnqMs"'
    echo '{"load_s":2,"run (ms)":3,"tokens_per_s":40}' >file
    exits 0 report file
    has out 'load_s 1 2.00 s'
    has out 'run (ms) 1 3.00 ms'
    fails has out tokens
}

test_the_steps_of_a_broken_dump_are_not_flat_objects() {
    printf '%s\n' '{"total_duration_ms":1 2, "denoise_steps_ms":[' '{"step":0,"duration_ms":20}' ']}' >file
    refuses "file:1:24: expected ',' or '}'" report file
}

test_a_benchmarks_result_shows_what_it_states() {
    exits 0 report "$SAMPLES/vllm-bench.json" --json
    has out '"name":"forward","requests":200,"mean_ms":1100.000000,"p50_ms":1000.000000,"p90_ms":null,"p99_ms":1500.000000'
    exits 0 report "$SAMPLES/omni-bench.json" --html page
    has out '10 requests, 10 succeeded'
    has out 'forward 10 2.10 s 2.00 s 2.90 s'
    has out 'queue_wait_ms 10 400.00 µs 300.00 µs 900.00 µs'
    has out 'peak_memory_mb forward 10 800.0 MiB 800.0 MiB 900.0 MiB'
    has page '<td>1.50 s</td><td></td><td>2.40 s</td>'
}

# changed SAMPLE SCRIPT STATUS TEXT [OPTION...]: compares a sample with what the sed script makes of it.
changed() {
    sed "$2" "$SAMPLES/$1" >new
    sample=$1 outcome=$3 text=$4
    shift 4
    exits "$outcome" compare "$SAMPLES/$sample" new "$@"
    has out "$text"
}

test_results_are_judged_by_median_tail_failures_and_rate() {
    changed vllm-bench.json 's/median_ttft_ms": 50/median_ttft_ms": 60/' 1 'ttft 50.00 ms 60.00 ms'
    changed vllm-bench.json 's/p99_tpot_ms": 30/p99_tpot_ms": 40/' 1 'tpot (p99) 30.00 ms 40.00 ms'
    changed vllm-bench.json 's/"completed": 200, "failed": 0/"completed": 150/' 1 '(failed) 0 of 200 50 of 200'
    changed vllm-bench.json 's/ted": 200, "failed": 0/ted": 0, "failed": 200/; s/[0-9]*\.0/0/g' 1 '200 of 200'
    changed vllm-bench.json 's/500.0, "total/400.0, "total/' 1 '500/s 400/s' --metric output_tokens/s
    changed omni-bench.json 's/: 1.5,/: 1.8,/' 1 'ToyPipeline.diffuse 1.50 s 1.80 s'
    changed omni-bench.json 's/: 2.4,/: 9,/' 0 'Requests: 10 base'
    changed omni-bench.json 's/: 2.4,/: 9,/' 1 'ToyPipeline.diffuse 2.40 s 9.00 s' --stat p99
    refuses 'have no p90 to compare' compare new new --stat p90
    refuses "is a benchmark's result and" compare new "$SAMPLES/dump.json"
}

test_a_mean_is_never_held_against_a_median() {
    changed omni-bench.json /durations_p50/d 0 'ToyPipeline.diffuse (mean) 1.60 s new'
}

test_results_in_one_file_are_matched_by_their_place() {
    sed 's/median_ttft_ms": 50/median_ttft_ms": 500/' "$SAMPLES/vllm-bench.json" | cat "$SAMPLES/vllm-bench.json" - >base
    sed 's/median_ttft_ms": 50\./median_ttft_ms": 70./' base >new
    exits 1 compare base new
    has out 'result 1.ttft 50.00 ms 70.00 ms'
    has out 'result 2.ttft 500.00 ms 500.00 ms'
    sed 's/median_ttft_ms": 50\./median_ttft_ms": -50./' base >new
    exits 0 compare base new
    has out 'result 1.ttft 50.00 ms missing'
    has out 'result 2.ttft 500.00 ms 500.00 ms'
}

check_all
