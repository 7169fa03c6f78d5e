#!/bin/sh
# The beginning and the end of a process. The program is built both as usual and with -fPIC, for which the
# library takes it that its code may be unloaded.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

TRACE='full_stages-global-rank0.trace.json'

live() {
    $RUNNER "$BUILT/tests/hosts/$1" ${2:+"$2"} > log
}

is_whole() {
    tail -n 1 "$1" | grep -q '"dropped_events"'
}

scopes_work_in_constructors_destructors_exit_handlers_and_exiting_threads() {
    live "$1"
    for stage in constructor thread early_key late_key early_handler late_handler destructor; do
        [ "$(grep -c "Pipeline.$stage took" log)" = 1 ]
    done
    grep -qx 'requests: 7' log
}

a_profile_that_is_running_at_exit_is_written() {
    live "$1"
    is_whole "main-$TRACE"
    for stage in thread early_key late_key early_handler; do
        grep -q "\"$stage\"" "main-$TRACE"
    done
    grep -q '"late_handler"' "late-$TRACE"
    [ "$(find . -type f | wc -l)" -eq 3 ]
}

a_scope_that_is_open_at_exit_is_in_the_profile() {
    live "$1" abrupt
    grep -q '"unfinished"' "main-$TRACE"
}

threads_may_still_be_recording_when_main_returns() {
    for _ in 1 2 3; do
        live "$1" crowded
        grep -qx 'requests: 7' log
        grep -q '"recorder"' "recorders-$TRACE"
        is_whole "recorders-$TRACE"
        rm ./*.json
    done
}

for program in lifetime lifetime_pic; do
    check scopes_work_in_constructors_destructors_exit_handlers_and_exiting_threads $program
    check a_profile_that_is_running_at_exit_is_written $program
    check a_scope_that_is_open_at_exit_is_in_the_profile $program
    check threads_may_still_be_recording_when_main_returns $program
done
