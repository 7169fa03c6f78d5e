#!/bin/sh
# The files of a profile with found kernels, in Perfetto, LibreOffice and the command. The kernels are a stand-in's.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"
BASE=p-full_stages-global-rank0
GEMM='gemm<float, 128>(float*)'

profile() {
    OUT=$PWD "$BUILT/tests/devices/kernels_profile" >log
}

query() {
    "$ROOT/tests/tools/perfetto-sql" "$BASE.trace.json" "$1" | tail -n +2 | tr '\t\n' ' ;'
}

# 16 scopes, 18 kernels with an arrow each, and a fill without one.
perfetto_has_a_track_for_each_stream_and_an_arrow_from_each_scope() {
    profile
    test "$(query "$(cat "$ROOT/tests/tools/trace-health.sql")")" = '35 0 0 18 ;'
    test "$(query "select host.name, kernel.name, thread.name, count(*), max(kernel.depth) from flow
        join slice host on host.id = slice_out
        join slice kernel on kernel.id = slice_in
        join thread_track track on track.id = kernel.track_id
        join thread using (utid)
        where kernel.name like 'gemm%' group by 1, 2, 3")" = \
        "attention $GEMM cuda:0 stream 12 3 0;attention $GEMM cuda:1 stream 13 3 0;"
    test "$(query "select count(*) from slice where category = 'kernel' and depth > 0")" = '0;'
}

names_are_readable_and_a_c_kernel_keeps_its_own() {
    profile
    grep -Fx "forward;diffuse;step;attention;$GEMM 12000" "$BASE.stacks_cuda.txt"
    grep -Fx 'forward;diffuse;step;left() 1200' "$BASE.stacks_cuda.txt"
    grep -Fx 'forward;diffuse;step;f 1800' "$BASE.stacks_cuda.txt"
}

the_command_gives_a_kernel_the_same_time() {
    profile
    "$BUILT/stagetimer" report "$BASE.trace.json" | grep -F "$GEMM" | grep -F '12.00 ms'
}

libreoffice_finds_the_kernels_and_each_sheets_filter() {
    profile
    soffice "-env:UserInstallation=file://$PWD/office" --headless --convert-to fods "$BASE.ops.xlsx"
    grep -F 'gemm&lt;float, 128&gt;(float*)' "$BASE.ops.fods"
    for sheet in summary by_shape by_stack; do
        grep "<table:database-range .*\"$sheet.A1:.*display-filter-buttons=\"true\"" "$BASE.ops.fods"
    done
}

check perfetto_has_a_track_for_each_stream_and_an_arrow_from_each_scope
check names_are_readable_and_a_c_kernel_keeps_its_own
check the_command_gives_a_kernel_the_same_time
check libreoffice_finds_the_kernels_and_each_sheets_filter
