#!/usr/bin/env bash
# The code that the header adds to a file, and the CPU time that the file takes to compile, at -O2.
set -euo pipefail
# shellcheck source=bench/readme.sh
. "$ROOT/bench/readme.sh"
RELEASE=9fbf232 # 1.1.0, whose compile time the targets are fractions of

# compile_seconds FILE FLAG...: the least of three compiles.
compile_seconds() {
    local TIMEFORMAT=%U
    for _ in 1 2 3; do
        { time bytes_of "$@" >/dev/null; } 2>&1
    done | sort -n | sed -n 1p
}

# row NAME TARGET_BYTES TARGET_TIME FILE FLAG...: a target of 0 is none.
row() {
    awk -v name="$1" -v target_bytes="$2" -v target_time="$3" -v released="$released_seconds" \
        -v bytes="$(added_bytes "${@:4}" -I"$ROOT")" -v seconds="$(compile_seconds "${@:4}" -I"$ROOT")" '
        function verdict(value, target) { return "target " target " " (value <= target ? "met" : "MISSED") }
        BEGIN {
            printf "  %-44s %12d %8.2f", name, bytes, seconds
            if (target_bytes) printf "  bytes: %s", verdict(bytes, target_bytes)
            if (target_time && released) {
                printf "; %.2f of the time of 1.1.0: %s", seconds / released, verdict(seconds / released, target_time)
            }
            print ""
        }'
}

mkdir -p released
released_seconds=0
if git -C "$ROOT" show $RELEASE:stagetimer.h >released/stagetimer.h; then
    released_seconds=$(compile_seconds readme.c -Ireleased)
else
    echo "Compile times are not compared with release 1.1.0, whose commit is not here."
fi
echo '#include "stagetimer.h"' >empty.c
printf '#include "stagetimer.h"\nvoid work(void);\nvoid run(void) { STAGETIMER_CALL("a", work()); }\n' >scope.c

printf '\n%-46s %12s %8s\n' "A file that" "bytes added" seconds
row "only includes the header" 0 0 empty.c
row "only opens scopes" 0 0 scope.c
row "is the README's program" 130000 0.75 readme.c
row "is that with STAGETIMER_NO_ENVIRONMENT" 80000 0.5 readme.c -DSTAGETIMER_NO_ENVIRONMENT
row "is that with STAGETIMER_EXTERN" 2048 0 readme.c -DSTAGETIMER_EXTERN
row "has STAGETIMER_IMPLEMENTATION" 0 0 empty.c -DSTAGETIMER_IMPLEMENTATION
