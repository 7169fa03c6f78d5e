#!/bin/sh
# The OpenCL example, and the files of a profile of real kernels on a device that is named "xpu".
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"
BASE=p-full_stages-global-rank0

profile() {
    STAGETIMER_TIMING=$1 "$BUILT/tests/devices/xpu_profile" >table
}

query() {
    "$ROOT/tests/tools/perfetto-sql" "$BASE.trace.json" "$1" | tail -n 1 | tr '\t' ' '
}

example_prints_one_pipeline_three_ways() {
    "$BUILT/examples/opencl" >out 2>log
    test ! -s log
    test "$(sed -n 's/^Pipeline, request . (\(.*\))$/\1/p' out | tr '\n' ,)" = \
        'host only,synchronized with opencl,by device events on opencl,'
    test "$(grep -c vae.decode out)" -eq 3
}

# The op's time on the device is at least its kernels' own, less drift, and the same in every file.
ops_fill_the_xpu_stacks_and_columns() {
    profile "$1"
    kernels_us=$(tail -n 1 table)
    op_us=$(sed -n 's/^forward;diffuse;step;spin //p' "$BASE.stacks_xpu.txt")
    test "$kernels_us" -gt 0
    test "$op_us" -ge $((kernels_us - kernels_us / 1000))
    grep 'Self XPU % .* XPU time avg' table
    sed -n 2p table | awk -v us="$op_us" '{ ms = $11 * ($12 == "s" ? 1000 : 1) }
        { exit !($1 == "spin" && ms > us / 1010 && ms < us / 990) }'
    unzip -p "$BASE.ops.xlsx" xl/worksheets/sheet1.xml | sed 's/<[^>]*>/ /g' | tr -s ' ' >cells
    grep ' self_xpu_time_total_us xpu_time_total_us spin 4 xpu ' cells
    sed -n 's/.* spin 4 xpu //p' cells | awk -v us="$op_us" '{ exit !($3 > us - 1 && $3 < us + 1) }'
}

# There are 10 scopes, of which $2 have time on the device.
trace_has_a_device_track_and_an_arrow_to_each_slice() {
    profile "$1"
    test "$(query "$(cat "$ROOT/tests/tools/trace-health.sql")")" = "$((10 + $2)) 0 0 $2 "
    test "$(query "select count(*) from flow
        join slice host on host.id = slice_out
        join slice device on device.id = slice_in
        join thread_track track on track.id = device.track_id
        join thread using (utid)
        where thread.name = 'xpu' and host.track_id != track.id and host.name = device.name")" -eq "$2"
}

check example_prints_one_pipeline_three_ways
check ops_fill_the_xpu_stacks_and_columns sync
check ops_fill_the_xpu_stacks_and_columns events
check trace_has_a_device_track_and_an_arrow_to_each_slice sync 4
check trace_has_a_device_track_and_an_arrow_to_each_slice events 10
