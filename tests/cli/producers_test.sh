#!/bin/sh
# stagetimer report, on other producers' traces.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

# event CATEGORY NAME PID TID TS DUR [ARGS]: with a comma after it.
event() {
    printf '{"ph":"X","cat":"%s","name":"%s","pid":%s,"tid":%s,"ts":%s,"dur":%s,"args":{%s}},\n' "$@"
}

test_ascends_hardware_is_device_time_and_idle_time_is_no_op() {
    exits 0 report "$SAMPLES/ascend.json" --json
    has out '"self_npu_time_total_us"'
    row aten::mm 1 20 20 100 100
    row MatMulV2 1 0 0 0 100
    [ "$(grep -c name out)" = 2 ]
}

test_a_proton_scope_on_a_stream_is_device_time_once() {
    exits 0 report "$SAMPLES/proton-kernels.json" --json
    row graph_layer 1 0 0 0 100
    row toy_kernel 1 0 0 100 100
    exits 0 report "$SAMPLES/proton.json"
    has out '0 ns on the host, 1.80 µs on cuda'
}

test_onnx_runtimes_kernels_go_under_their_nodes_by_shape() {
    exits 0 report "$SAMPLES/onnxruntime.json" --json --by shape --device-stacks stacks
    row gemm1_kernel_time 1 20 20 300 300 '[\float\:[1'
    row gemm1_kernel_time 1 20 20 0 0 '[\float\:[8'
    has stacks 'gemm1_kernel_time 300'
    [ ! -s err ]
}

test_pytorchs_other_back_ends_name_their_devices() {
    for kinds in xpu_runtime:kernel mtia_runtime:mtia_ccp_events mlu_runtime:mlu_memcpy; do
        {
            event cpu_op add 1 1 0 10 ''
            event "${kinds%:*}" launch 1 1 1 2 '"correlation":4'
            event "${kinds#*:}" work 0 7 20 30 '"correlation":4'
        } >file
        exits 0 report file
        has out "10.00 µs on the host, 30.00 µs on ${kinds%%_*}"
        exits 0 report file --json
        row add 1 8 10 30 30
    done
}

test_an_unknown_devices_track_is_warned_about_and_is_not_the_hosts() {
    {
        event any host 1 1 0 10 ''
        event any fusion 2 1 0 500 ''
        echo '{"ph":"M","name":"process_name","pid":2,"args":{"name":"/device:TPU:0"}}'
    } >file
    exits 0 report file
    has err '"/device:TPU:0 / 1" looks like a device'
    has out '10.00 µs on the host'
}

# process PID NAME
process() {
    printf '{"ph":"M","name":"process_name","pid":%s,"args":{"name":"%s"}},\n' "$@"
}

test_tensorflows_streams_are_device_time_once() {
    {
        process 1 '/job:localhost/replica:0/task:0/device:GPU:0 Compute' && event Op MatMul 1 0 10 20 ''
        process 3 '/device:GPU:0/stream:all Compute' && event Op MatMul 3 0 40 100 ''
        process 4 '/device:GPU:0/memcpy Compute' && event Op MEMCPYHtoD 4 0 200 30 ''
    } >some
    {
        process 5 '/device:GPU:0/stream:12 Compute' && event Op MatMul 5 0 40 100 ''
        process 6 '/gpu:0/context#0/stream#2:MemcpyHtoD Compute' && event Op MEMCPYHtoD 6 0 200 30 ''
    } | cat some - >all
    for file in some all; do
        exits 0 report $file
        has out '20.00 µs on the host, 130.00 µs on'
        [ ! -s err ]
    done
}

test_rocprofs_copies_and_kernels_are_device_time() {
    {
        process 1 COPY && event '' CopyHostToDevice 1 0 20 80 ''
        process 2 'CPU HIP API' && event '' hipMemcpy 2 50 10 100 ''
        process 3 'CPU HSA API' && event '' hsa_signal_wait 3 50 15 90 ''
        process 6 GPU0 && event '' gemm 6 0 200 7 ''
    } >file
    exits 0 report file
    has out '100.00 µs on the host, 87.00 µs on'
    [ ! -s err ]
}

test_addresses_in_names_do_not_split_rows() {
    {
        event python_function '<method f of PyCapsule object at 0x7f11aa0543f0>' 1 1 0 10 ''
        event python_function '<method f of PyCapsule object at 0x7ed7bb044830>' 1 1 10 20 ''
        event cpu_op 'read at 0x10' 1 1 30 5 ''
    } >file
    exits 0 report file --json
    row '<method f of PyCapsule object>' 2 30 30
    row 'read at 0x10' 1 5 5
}

test_profiler_steps_fold_into_one_row() {
    { event user_annotation 'ProfilerStep#1' 1 1 0 10 '' && event user_annotation 'ProfilerStep#2' 1 1 10 20 ''; } >file
    exits 0 report file --json
    row 'ProfilerStep*' 2 30 30
}

test_python_frames_that_cross_an_annotation_count_no_time_twice() {
    {
        event python_function main 1 1 0 100 ''
        event python_function __enter__ 1 1 10 10 ''
        event user_annotation block 1 1 15 70 ''
        event python_function __exit__ 1 1 80 10 ''
    } >file
    exits 0 report file --json
    row block 1 65 70
    row main 1 25 100
    has err 'ending 2 Python frames'
}

check_all
