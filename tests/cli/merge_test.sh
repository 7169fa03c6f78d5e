#!/bin/sh
# stagetimer merge.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

# rank NUMBER ORIGIN_NS DECODE_US: our sample as another rank, with its origin after its events.
rank() {
    sed "s/\"rank\":0/\"rank\":$1/; s/\"baseTimeNanoseconds\":[0-9]*,//; s/\"dur\":30.000/\"dur\":$3/
         s/^],/],\"baseTimeNanoseconds\":17900000000000$2,/" "$SAMPLES/ours.json" >"$1.json"
}

test_ranks_are_aligned_by_their_origins() {
    rank 0 07001 30
    rank 1 02000 30
    exits 0 merge 1.json - -o merged <0.json
    has merged '"baseTimeNanoseconds":1790000000000002000'
    has merged '"pid":1,"args":{"name":"rank 1: Flux"}'
    has merged '"pid":1,"ph":"X","cat":"stage","name":"forward","tid":7,"args":{"request":3},"ts":0.000'
    has merged '"pid":2,"ph":"X","cat":"stage","name":"forward","tid":7,"args":{"request":3},"ts":5.001'
    has merged '"pid":2,"args":{"sort_index":0}'
}

test_no_ids_collide() {
    echo '[{"ph":"b","id":4,"ts":0},{"ph":"e","id":"4","ts":1},{"ph":"n","id2":{"global":"x"},"ts":1},
        {"ph":"X","bind_id":9,"ts":1,"dur":1},{"ph":"C","id":"lane","ts":1}]' >file
    exits 0 merge file file -o merged
    [ "$(sed -n 's/.*[dl]":\([0-9]\)}*,"ts".*/\1/p' merged | tr -d '\n')" = 11234456 ]
    [ "$(grep -c '"id":"lane"' merged)" = 2 ]
}

test_each_stage_names_its_fastest_median_and_slowest_rank() {
    rank 4 00000 35
    rank 5 00000 10
    rank 6 00000 20
    exits 0 merge 4.json 5.json 6.json -o "merged$GZ"
    has out 'décode 3 10.00 µs rank 5 20.00 µs rank 6 35.00 µs rank 4 25.00 µs'
    has out 'diffuse (xpu) 3 150.00 µs'
    fails has out matmul
    exits 0 report "merged$GZ" --json
    has out '"self_xpu_time_total_us":330.000,"xpu_time_total_us":450.000'
}

test_kernels_stay_with_their_own_rank() {
    cp "$SAMPLES/pytorch.json" rank-2.json
    sed 's/aten::mm/aten::bmm/' rank-2.json >rank3.json
    exits 0 merge rank-2.json rank3.json -o merged
    has merged 'rank 3: Spans'
    exits 0 report merged --json
    [ "$(grep -c 'mm".*"cuda_time_total_us":30.000' out)" = 2 ]
}

test_a_trace_without_an_origin_or_a_rank_is_warned_about() {
    echo "[$(slice late 900 1)]" >file
    exits 0 merge "$SAMPLES/ours.json" file -o -
    has err 'file has no wall-clock origin'
    has err 'numbered from 0 in the order given'
    has out '"name":"late","tid":1,"ts":0.000'
}

# Found by the fuzzer.
test_a_trace_without_slices_merges() {
    echo '[]' >file
    exits 0 merge file -o merged
    has merged '"traceEvents":['
}

test_our_trace_and_pytorchs_of_one_process_are_one_rank() {
    exits 0 merge "$SAMPLES/pytorch.json" "$SAMPLES/values.json" -o merged
    has out '2 traces of one process, as rank 0'
    fails has out Slowest
    has merged 'rank 0: Spans'
    has merged 'rank 0: Flux'
    [ ! -s err ]
}

# timed CATEGORY NAME THREAD START_US LENGTH_US: a slice of the process 5.
timed() {
    printf '{"ph":"X","cat":"%s","name":"%s","pid":5,"tid":%s,"ts":%s,"dur":%s},\n' "$@"
}

# twins: merges the slices in the files `ours` and `theirs` as two traces of one process, into `stacks` too.
twins() {
    last='{"ph":"M","name":"thread_name","pid":5,"tid":5,"args":{"name":"main"}}],"baseTimeNanoseconds":1790000000000000000'
    echo "{\"traceEvents\":[$(cat ours)$last,\"stagetimer\":{\"format\":1}}" >ours.json
    echo "{\"traceEvents\":[$(cat theirs)$last}" >theirs.json
    exits 0 merge theirs.json ours.json -o merged
    exits 0 check merged
    exits 0 report merged --stacks stacks
}

test_a_twins_ops_lie_inside_our_stages_although_its_clock_is_ahead() {
    {
        timed stage forward 5 0 1000
        timed stage step 5 100 20
        timed op inner 5 101 18
        timed stage step 5 130 20
    } >ours
    {
        timed user_annotation forward 5 31 1002
        timed user_annotation step 5 131 20
        timed cpu_op aten::mm 5 133 15
        timed user_annotation step 5 161 20
        timed user_annotation own 5 162 12
        timed cpu_op aten::add 5 163 10
    } >theirs
    twins
    printf '%s\n' 'forward 960' 'forward;step 10' 'forward;step;inner 3' 'forward;step;inner;aten::mm 15' \
        'forward;step;own 2' 'forward;step;own;aten::add 10' >expected
    sort stacks | diff expected -
    [ "$(grep -c '"name":"step"' merged)" = 2 ]
    has merged '"distributedInfo":{"rank":0}'
}

test_a_twins_python_frame_across_a_stages_edge_is_left_out() {
    timed stage decode 5 10 50 >ours
    {
        timed python_function main 5 0 100
        timed python_function begins 5 5 10
        timed user_annotation decode 5 10 50
        timed python_function works 5 20 30
        timed python_function ends 5 55 10
    } >theirs
    twins
    printf '%s\n' 'main 50' 'main;decode 20' 'main;decode;works 30' >expected
    sort stacks | diff expected -
}

test_another_timers_annotation_of_the_same_name_does_not_take_a_stage() {
    timed stage step 901 100 5000 >ours
    {
        timed user_annotation step 6 50 700
        timed user_annotation step 5 100 5000
        timed cpu_op aten::mm 5 200 4000
    } >theirs
    twins
    printf '%s\n' 'step 1000' 'step 700' 'step;aten::mm 4000' >expected
    sort stacks | diff expected -
}

test_a_stage_keeps_its_length_if_its_annotation_is_late_long_or_cut_off() {
    {
        timed stage late 5 0 5000
        timed stage long 5 10000 5000
        timed stage cut 5 30000 5000
    } >ours
    {
        timed user_annotation late 5 3000 2000
        timed user_annotation long 5 10000 9000
        timed user_annotation cut 5 30000 2000
    } >theirs
    twins
    has merged '"name":"late","tid":5,"ts":0.000,"dur":5000.'
    has merged '"name":"long","tid":5,"ts":10000.000,"dur":5000.'
    has merged '"name":"cut","tid":5,"ts":30000.000,"dur":5000.'
}

test_a_tasks_stage_moves_to_its_thread_unless_another_task_ran_meanwhile() {
    {
        timed stage waits 901 0 100
        timed stage computes 902 10 50
    } >ours
    {
        timed user_annotation waits 5 0 100
        timed user_annotation computes 5 10 50
        timed cpu_op aten::mm 5 20 30
    } >theirs
    twins
    printf '%s\n' 'computes 20' 'computes;aten::mm 30' 'waits 100' >expected
    sort stacks | diff expected -
}

test_two_such_processes_are_two_ranks() {
    sed 's/"rank":0/"rank":1/; s/"pid":5/"pid":6/' "$SAMPLES/values.json" >ours.json
    sed 's/"pid":5/"pid":6/; s/"block"/"decode"/' "$SAMPLES/pytorch.json" >theirs.json
    exits 0 merge theirs.json "$SAMPLES/values.json" "$SAMPLES/pytorch.json" ours.json -o merged
    has out 'decode 2 10.00 ms rank 0 10.00 ms rank 0 10.00 ms rank 1 0 ns'
    has out 'forward 2 20.00 ms'
    [ ! -s err ]
}

test_a_stray_time_moves_nothing_else() {
    echo "[$(slice forward 1700000000000000 900)]" >rank0
    for stray in 0 -5 2900000000000000; do
        echo "[$(slice forward 1700000000000500 900),$(slice lost $stray 0),$(slice a 1700000000000600 1)]" >rank1
        exits 0 merge rank0 rank1 -o merged
        has merged '"pid":2,"ph":"X","name":"forward","tid":1,"ts":500.000'
        fails has merged lost
        has err 'rank1: leaving 1 stray event out'
    done
}

test_a_zero_is_stray_only_if_long_before_the_rest() {
    echo "[$(slice first 0 5),$(slice first 0 5),$(slice first 0 5),$(slice a 9000000000 1),$(slice b 9000000001 1)]" >file
    exits 0 merge file -o merged
    fails has merged first
    sed 's/"dur":5/"dur":8000000000/g' file | stagetimer merge - -o merged
    has merged first
}

test_a_failed_merge_leaves_no_output() {
    mkdir folder
    echo hello >text
    refuses 'not a Chrome trace' merge "$SAMPLES/ours.json" text -o folder/merged
    fails stagetimer merge "$SAMPLES/ours.json" "$SAMPLES/ours.json" -o folder/merged >&- 2>err
    has err 'cannot write the results'
    [ -z "$(ls -A folder)" ]
}

check_all
