#!/bin/sh
# The header's tests once more on each clock that is not the counter.
TEST_CLOCK_HOOK=1 $RUNNER "$BUILT/tests/header/all" &&
    STAGETIMER_CLOCK=monotonic $RUNNER "$BUILT/tests/header/all"
