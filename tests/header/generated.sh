#!/bin/sh
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

the_header_is_joined_from_the_sources_as_they_are() {
    (cd "$ROOT" && awk -f src/join.awk src/stagetimer.in.h) >joined.h
    cmp joined.h "$ROOT/stagetimer.h" || {
        echo "stagetimer.h is stale: run make"
        return 1
    }
}

check the_header_is_joined_from_the_sources_as_they_are
