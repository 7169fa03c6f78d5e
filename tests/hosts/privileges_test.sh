#!/bin/sh
# Whoever starts a program chooses its variables, so one with more rights than that user must ignore them.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

serve() {
    STAGETIMER_PERF_LOG=perf.log STAGETIMER_PROFILE=stages STAGETIMER_PROFILE_DIR=traces STAGETIMER_LOG=1 \
        STAGETIMER_MEASURE=cpu STAGETIMER_TIMING=bad "$BUILT/tests/hosts/privileges" "$@"
}

a_process_with_raised_privileges_ignores_the_variables() {
    output=$(serve raised 2>&1)
    [ -z "$(ls -A)" ]
    echo "$output" > raised
    grep -q secret raised
    fails grep 'took\|ignoring' raised
    STAGETIMER_ENABLED=0 STAGETIMER_TARGETS=other serve raised | grep -q secret
    serve > plain 2>&1
    grep -q 'secret took' plain
    [ -s perf.log ]
    [ -d traces ]
}

check a_process_with_raised_privileges_ignores_the_variables
