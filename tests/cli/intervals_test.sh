#!/bin/sh
# stagetimer report, on the intervals between a trace's steps.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

# stage NAME TID START_MS LENGTH_MS ARGS...: a slice for each five arguments.
stage() {
    printf '{"ph":"X","cat":"stage","name":"%s","pid":1,"tid":%s,"ts":%se3,"dur":%se3,"args":{%s}}\n' "$@"
}

# span NAME START_MS END_MS ARGS
span() {
    printf '{"ph":"b","cat":"span","name":"%s","id":1,"pid":1,"tid":2,"ts":%se3,"args":{%s}}\n' "$1" "$2" "$4"
    printf '{"ph":"e","cat":"span","name":"%s","id":1,"pid":1,"tid":2,"ts":%se3}\n' "$1" "$3"
}

test_a_stall_is_broken_down_into_parts_that_add_up() {
    exits 0 report "$SAMPLES/stall.json" --html page
    has out 'The longest of 2 intervals between steps'
    has out 'at 40.00 ms, request 42 took 410.00 ms from step 17 to step 18:'
    has out ' 350.00 ms in prefill for request 57, 30.00 ms in gc, 20.00 ms in its own step, 10.00 ms unaccounted'
    has page "class='solid c0' x='14.63%' width='7.32%'"
    has page '<i class=c0></i>30.00 ms in gc'
    [ "$(grep -c '<i class=c2></i>20.00 ms in its own step' page)" = 2 ]
}

test_only_the_same_thread_and_the_same_request_fill_an_interval() {
    {
        stage step 1 0 10 '"request":1,"step":0' step 2 90 10 '"request":1,"step":1' \
            sample 3 10 20 '"request":1' prefill 3 40 40 '"request":2' schedule 2 70 15 ''
        span 'stagetimer: writing' 25 33 ''
        span forward 0 100 '"request":1,"request_id":"<chat>"'
    } >file
    exits 0 report file --html page
    has out 'request <chat> took 90.00 ms from step 0 to step 1:'
    has out " 42.00 ms unaccounted, 15.00 ms in its own sample, 15.00 ms in schedule, 10.00 ms in its own step, 8.00 ms in stagetimer's own writing"
    fails has page '<chat>'
}

test_the_steps_of_batches_follow_one_another_on_their_thread() {
    stage step 1 0 10 '"batch":8,"step":0' prefill 1 10 100 '"batch":2' step 1 110 10 '"batch":10,"step":1' \
        step 2 50 10 '"batch":3,"step":7' >file
    exits 0 report file
    has out 'The longest of 1 interval between'
    has out 'a batch of 10 took 110.00 ms from step 0 to step 1:'
    has out ' 100.00 ms in prefill for a batch of 2, 10.00 ms in its own step'
}

test_a_step_that_is_entered_twice_is_one_step() {
    stage step 1 0 10 '"request":1,"step":0' step 1 10 30 '"request":1,"step":0' \
        step 1 40 10 '"request":1,"step":1' >file
    exits 0 report file
    has out 'request 1 took 40.00 ms from step 0 to step 1:'
}

test_a_stall_that_holds_up_many_is_listed_once() {
    for request in 1 2 3; do
        stage step 1 $request 1 "\"request\":$request,\"step\":0" step 1 50$request 1 "\"request\":$request,\"step\":1"
    done >file
    exits 0 report file
    has out 'request 1 took 500.00 ms from step 0 to step 1, while 2 others waited too:'
    [ "$(grep -c took out)" = 1 ]
}

test_two_ranks_requests_are_not_one() {
    stage step 1 0 10 '"request":1,"step":0' >file
    stage step 1 500 10 '"request":1,"step":1' | sed 's/"pid":1/"pid":2/' >>file
    exits 0 report file
    fails has out interval
}

# request NUMBER START_MS END_MS
request() {
    span forward "$2" "$3" "\"request\":$1" | sed "s/\"id\":1/\"id\":$1/"
}

test_an_engine_that_waits_for_work_has_not_stalled() {
    {
        stage step 1 0 10 '"batch":2,"step":0' step 1 10 10 '"batch":2,"step":1' \
            step 1 900 10 '"batch":2,"step":2'
        request 1 0 20 && request 2 0 5 && request 3 890 910
    } >file
    exits 0 report file
    has out 'The longest of 1 interval between steps, whose median is 10.00 ms'
    { echo '{"traceEvents":[' && paste -s -d , file && echo '],"stagetimer":{"dropped_events":1}}'; } >partial
    exits 0 report partial
    has out 'took 890.00 ms'
    request 4 0 910 >>file
    exits 0 report file
    has out 'took 890.00 ms'
}

test_steps_are_followed_into_a_batch_and_out_of_it() {
    stage step 1 0 10 '"request":1,"step":0' step 1 100 10 '"batch":2,"step":1' \
        step 1 120 10 '"request":1,"step":2' step 1 130 10 '"batch":2,"step":3' \
        step 1 900 10 '"request":2,"step":0' >file
    exits 0 report file
    has out 'The longest of 3 intervals'
    has out 'a batch of 2 took 100.00 ms from step 0 to step 1:'
    has out 'a batch of 1 took 20.00 ms from step 1 to step 2:'
}

test_a_step_that_two_threads_share_ends_with_the_first() {
    stage step 1 0 10 '"request":1,"step":0' step 2 0 30 '"request":1,"step":0' \
        step 1 40 10 '"request":1,"step":1' >file
    exits 0 report file
    has out 'The longest of 1 interval'
    has out 'took 40.00 ms from step 0 to step 1:'
}

test_the_stages_of_a_batch_are_its_own_after_its_step_too() {
    stage round 1 0 50 '"batch":2' step 1 0 10 '"step":0' sample 1 10 40 '' step 1 50 10 '"batch":2,"step":1' >file
    exits 0 report file
    has out ' 40.00 ms in its own sample, 10.00 ms in its own step'
}

test_another_tasks_stage_is_named_without_blame() {
    {
        printf '{"ph":"M","name":"thread_name","pid":1,"tid":%s,"args":{"name":"task"}}\n' 1 2 3
        stage step 1 0 10 '"request":1,"step":0' prefill 2 20 70 '"request":2' fetch 3 0 15 '"request":3' \
            encode 4 15 5 '"request":4' step 1 90 5 '"request":1,"step":1'
    } >file
    exits 0 report file
    has out ' 70.00 ms during prefill for request 2, 10.00 ms unaccounted, 5.00 ms in its own step'
    sed 1d file >on_thread
    exits 0 report on_thread
    has out ' 80.00 ms unaccounted'
}

# launches MODE...: reports on a trace from a simulated device.
launches() {
    rm -f ./*.trace.json*
    $RUNNER "$BUILT/tests/cli/launcher" "$@"
    exits 0 report ./*.trace.json* --html page
    has out 'The longest of 19 intervals between steps, whose median is 20.00 ms'
    has out 'request a took 400.00 ms from step 9 to step 10:'
}

test_steps_that_were_timed_by_events_end_on_the_device() {
    for mode in '' reads open 'reads open' sync; do
        # shellcheck disable=SC2086 # a mode may be two words
        launches $mode
        has out ' 380.00 ms in prefill for request essay, 20.00 ms in its own step'
        has page "x='95.00%' width='5.00%'"
    done
}

test_the_flight_recorders_file_gives_the_breakdown_of_its_warning() {
    for mode in '' reads; do
        rm -f ./*.trace.json*
        $RUNNER "$BUILT/tests/cli/launcher" stall "$mode" 2>log
        exits 0 report ./*.trace.json*
        has log 'step 10: 380.00 ms in prefill for request essay, 20.00 ms in its own step'
        has out ' 380.00 ms in prefill for request essay, 20.00 ms in its own step'
    done
}

test_another_tasks_launch_is_found_though_the_host_ran_ahead() {
    launches tasks
    has out ' 380.00 ms during prefill for request essay, 20.00 ms in its own step'
}

# timed NAME TID START_MS LENGTH_MS ARGS DEVICE_START_MS DEVICE_LENGTH_MS [DEVICE]: a stage, with its slice on
# the device and the flow between them.
timed() {
    stage "$1" "$2" "$3" "$4" "$5"
    printf '{"ph":"M","name":"thread_name","pid":1,"tid":10%s,"args":{"name":"%s"}}\n' "$2" "${8:-cuda}"
    printf '{"ph":"X","cat":"device","name":"%s","pid":1,"tid":10%s,"ts":%se3,"dur":%se3}\n' "$1" "$2" "$6" "$7"
    printf '{"ph":"%s","cat":"device","id":1,"pid":1,"tid":%s,"ts":%se3}\n' s "$2" "$3" f "10$2" "$6"
}

# Two steps that the host has launched by 2 ms, and that the device ends at 10 ms and at 110 ms.
two_timed_steps() {
    timed step 1 0 1 '"request":1,"step":0' 0 10
    timed step 1 1 1 '"request":1,"step":1' 100 10
}

test_other_threads_on_the_same_device_fill_what_is_left() {
    {
        two_timed_steps
        timed prefill 2 0 2 '"request":2' 50 55
        timed attention 2 1 1 '' 60 10
        timed encode 3 0 1 '"request":3' 10 90 cuda:2
        timed sample 4 0 1 '"request":1' 40 15 cuda:1
    } >file
    exits 0 report file
    has out ' 45.00 ms in prefill for request 2, 30.00 ms unaccounted, 15.00 ms in its own sample, 10.00 ms in its own step'
}

test_another_threads_stage_is_a_cause_only_once_the_request_has_work_waiting() {
    {
        timed step 1 0 1 '"request":1,"step":0' 0 10
        timed step 1 70 1 '"request":1,"step":1' 100 10
        timed prefill 2 0 2 '"request":2' 10 90
        timed attention 2 1 1 '' 20 20
    } >file
    exits 0 report file
    has out ' 60.00 ms unaccounted, 30.00 ms in prefill for request 2, 10.00 ms in its own step'
    timed sample 3 45 1 '"request":1' 50 5 cuda:1 >>file
    timed encode 4 0 1 '"request":3' 47 3 cuda:1 >>file
    exits 0 report file
    has out ' 47.00 ms in prefill for request 2, 35.00 ms unaccounted, 10.00 ms in its own step, 5.00 ms in its own sample, 3.00 ms in encode for request 3'
}

test_the_report_and_the_warning_agree_on_another_threads_stage() {
    $RUNNER "$BUILT/tests/cli/launcher" stall reads thread 2>log
    exits 0 report ./*.trace.json*
    has log 'step 10: 300.00 ms in its own decode, 80.00 ms in prefill for request essay, 20.00 ms in its own step'
    # A trace allows the device's clock a drift of 125 ppm, which is 0.04 ms here.
    grep -Eq ' 300.00 ms in its own decode, (79.9[6-9]|80.00) ms in prefill for request essay, 20.00 ms in its own step' out
}

test_a_collection_comes_before_the_device_and_a_span_after_it() {
    {
        two_timed_steps
        timed prefill 2 0 1 '"request":2' 20 30
        stage gc 3 25 5 '' | sed 's/"stage"/"op"/'
        span send 40 105 '"request":1'
    } >file
    exits 0 report file
    has out ' 50.00 ms in its own send, 25.00 ms in prefill for request 2, 10.00 ms unaccounted, 10.00 ms in its own step, 5.00 ms in gc'
}

test_a_stage_without_its_device_slice_comes_last() {
    {
        stage decode 1 0 200 '"request":1'
        two_timed_steps
        timed prefill 2 0 1 '"request":2' 20 30
        span send 60 65 '"request":1'
    } >file
    exits 0 report file
    has out ' 55.00 ms in its own decode, 30.00 ms in prefill for request 2, 10.00 ms in its own step, 5.00 ms in its own send'
}

test_what_the_host_began_after_the_step_did_not_hold_it_up() {
    {
        timed step 1 0 1 '"request":1,"step":0' 0 10
        timed step 1 15 5 '"request":1,"step":1' 100 10
        timed sample 1 21 100 '"request":1' 110 11
    } >file
    exits 0 report file
    has out ' 85.00 ms unaccounted, 15.00 ms in its own step'
}

test_a_request_that_was_not_timed_by_events_counts_on_the_host() {
    {
        two_timed_steps
        stage tokenize 1 20 30 '"request":2'
        timed prefill 2 0 1 '"request":3' 10 90
    } >file
    exits 0 report file
    has out ' 60.00 ms in prefill for request 3, 30.00 ms in tokenize for request 2, 10.00 ms in its own step'
}

test_a_step_that_lost_its_device_slice_keeps_its_place() {
    { two_timed_steps && stage step 1 2 1 '"request":1,"step":2'; } >file
    exits 0 report file
    has out 'The longest of 1 interval'
    has out 'took 100.00 ms from step 0 to step 1:'
}

test_a_step_whose_end_is_unknown_has_no_interval_to_it_or_from_it() {
    for owners in 'request 1' 'request 2' 'batch 1'; do
        {
            two_timed_steps
            stage step "${owners#* }" 2 1 '"request":1,"step":2' step "${owners#* }" 3 1 '"request":1,"step":3'
            timed step 1 4 1 '"request":1,"step":4' 500 10
            timed step 1 5 1 '"request":1,"step":5' 510 20
        } | sed "/\"step\":[01]/s/request/${owners% *}/" >file
        exits 0 report file
        has out 'The longest of 2 intervals'
        has out 'took 100.00 ms from step 0 to step 1:'
        has out 'took 20.00 ms from step 4 to step 5:'
    done
}

test_a_step_without_a_device_slice_ends_on_the_host_if_the_device_had_caught_up() {
    {
        two_timed_steps
        stage step 1 110 30 '"request":1,"step":2'
        timed step 1 140 1 '"request":1,"step":3' 140 20
    } >file
    exits 0 report file
    has out 'took 30.00 ms from step 1 to step 2:'
    has out 'took 20.00 ms from step 2 to step 3:'
}

test_a_stall_may_be_marked_by_either_clock() {
    for ends in '1 2' '10 110' '10.2 109.9'; do
        {
            two_timed_steps | sed 's/"request":1/"batch":2/'
            span stall "${ends% *}" "${ends#* }" '"request":7'
        } >file
        exits 0 report file
        has out 'request 7 took 100.00 ms from step 0 to step 1:'
    done
}

# kernel TID SCOPE_START_MS DEPTH START_MS LENGTH_MS [DEVICE [STREAM]]: a found kernel, with the flow from the
# scope that launched it.
kernel() {
    track=20${6:-0}${7:-0}
    printf '{"ph":"X","cat":"kernel","name":"gemm","pid":1,"tid":%s,"ts":%se3,"dur":%se3,"args":{"device":%s}}\n' \
        "$track" "$4" "$5" "${6:-0}"
    printf '{"ph":"s","cat":"kernel","id":1,"pid":1,"tid":%s,"ts":%se3,"args":{"depth":%s}}\n' "$1" "$2" "$3"
    printf '{"ph":"f","cat":"kernel","id":1,"pid":1,"tid":%s,"ts":%se3}\n' "$track" "$4"
}

test_steps_and_stages_end_with_the_last_kernel_that_was_launched_inside_them() {
    {
        stage decode 1 0 6 '"request":1' step 1 0 1 '"step":0' prefill 1 1 3 '"request":2' attention 1 2 1 '' \
            step 1 4 2 '"step":1'
        stage matmul 1 5 1 '' | sed 's/"stage"/"op"/'
        kernel 1 0 2 0 10 && kernel 1 1 2 10 20 && kernel 1 2 3 30 60 && kernel 1 4 2 90 5 && kernel 1 5 3 95 15 0 1
    } >file
    exits 0 report file
    has out 'request 1 took 100.00 ms from step 0 to step 1:'
    has out ' 80.00 ms in prefill for request 2, 20.00 ms in its own step'
}

test_another_threads_kernels_count_on_any_stream_of_the_same_device() {
    {
        stage step 1 0 1 '"request":1,"step":0' step 1 30 1 '"request":1,"step":1' \
            prefill 2 0 1 '"request":2' encode 3 0 1 '"request":3' upload 4 60 1 '"request":4'
        kernel 1 0 1 0 10 && kernel 2 0 1 10 90 && kernel 1 30 1 100 10 && kernel 3 0 1 40 50 1 && kernel 4 60 1 60 5 0 1
    } >file
    exits 0 report file
    has out ' 65.00 ms in prefill for request 2, 20.00 ms unaccounted, 10.00 ms in its own step, 5.00 ms in upload for request 4'
}

test_kernels_that_the_same_thread_launched_on_another_device_are_no_cause() {
    {
        stage step 1 0 1 '"request":1,"step":0' step 1 1 1 '"request":1,"step":1' \
            encode 1 2 1 '"request":2' encode 1 3 1 '"request":2'
        kernel 1 0 1 0 10 && kernel 1 1 1 10 100 && kernel 1 2 1 2 18 1 && kernel 1 3 1 20 80 1
    } >file
    exits 0 report file
    has out ' 100.00 ms in its own step'
}

test_a_stage_keeps_the_time_for_which_it_left_the_device_idle() {
    {
        stage decode 1 0 101 '"request":1' step 1 0 1 '"step":0' sample 1 1 59 '' step 1 60 41 '"step":1'
        kernel 1 0 2 0 10 && kernel 1 60 2 100 10
    } >file
    exits 0 report file
    has out ' 50.00 ms in its own sample, 50.00 ms in its own step'
}

test_a_step_ends_on_the_host_if_that_is_after_its_kernels() {
    {
        stage step 1 0 1 '"request":1,"step":0' step 1 1 49 '"request":1,"step":1'
        kernel 1 0 1 0 10 && kernel 1 1 1 10 10
    } >file
    exits 0 report file
    has out 'took 40.00 ms from step 0 to step 1:'
}

test_a_step_whose_kernels_may_have_been_dropped_has_no_interval() {
    {
        stage step 1 0 1 '"request":1,"step":0' step 1 1 1 '"request":1,"step":1' step 1 30 1 '"request":1,"step":2'
        kernel 1 0 1 0 10 && kernel 1 1 1 10 10
    } >file
    exits 0 report file
    has out 'The longest of 2 intervals'
    { echo '{"traceEvents":[' && paste -s -d , file && echo '],"stagetimer":{"dropped_events":1}}'; } >partial
    exits 0 report partial
    has out 'The longest of 1 interval'
}

test_kernels_change_no_interval_of_a_program_that_synchronized() {
    stage step 1 0 10 '"request":1,"step":0' sample 1 10 20 '"request":1' prefill 2 20 70 '"request":2' \
        step 1 40 70 '"request":1,"step":1' >file
    exits 0 report file
    sed -n '/^The longest/,$p' out >wanted
    # The last kernel seems to end after its step, since the two clocks are a little apart.
    { kernel 1 0 1 1 8 && kernel 1 10 1 25 1 && kernel 2 20 1 26 63 && kernel 1 40 1 90 20.02; } >>file
    exits 0 report file
    has wanted 'took 100.00 ms'
    [ "$(sed -n '/^The longest/,$p' out)" = "$(cat wanted)" ]
}

# agrees SEED MODE...
agrees() {
    rm -f ./*.trace.json
    $RUNNER "$BUILT/tests/cli/staller" "$@" 2>warning
    exits 0 report ./*.trace.json --html page
    sed -n 's/; the stall held up.*//; s/.*\(request chat took .*\)/\1/p' warning >wanted
    has wanted 'from step 1 to step 2'
    grep -A 1 -m 1 ' took ' out | tr -d '\n' |
        sed 's/^at [^,]*, //; s/:  /: /; s/ during / in /g' >found
    [ "$(cat wanted)" = "$(cat found)" ]
}

test_the_breakdown_is_that_of_the_librarys_warning() {
    for seed in 1 2 3; do
        agrees $seed
        has out 'The longest of 2 intervals'
        agrees 1$seed tasks
        agrees 2$seed batches
        agrees 3$seed tasks batches
    done
}

check_all
