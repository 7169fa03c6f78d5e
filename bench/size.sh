#!/bin/sh
# The code and the compile time that the header adds to a file, at -O2.
set -eu
RELEASE=4deb255 # 1.0.0
printf '\n%-46s %12s %12s\n' "Added to a file that" "bytes" "compile ms"

# build BODY FLAG...: prints the bytes of code and constants, and the least milliseconds of five compiles.
build() {
    printf '#include "stagetimer.h"\nvoid work(void);\nvoid run(stagetimer *t) { (void)t; %s; work(); }\n' "$1" >size.c
    shift
    for _ in 1 2 3 4 5; do
        start=$(date +%s%N)
        $CC -O2 -pthread "$@" -I"$ROOT" -c size.c
        echo $((($(date +%s%N) - start) / 1000000))
    done | sort -n | sed -n 1p >size.ms
    echo "$(size size.o | awk 'NR == 2 { print $1 }') $(cat size.ms)"
}

# row NAME BODY TARGET_BYTES FLAG...
row() {
    name=$1 body=$2 target=$3
    shift 3
    echo "$(build "$body" "$@" -DSTAGETIMER_DISABLE) $(build "$body" "$@")" | awk -v name="$name" -v target="$target" '{
        printf "  %-44s %12d %12d", name, $3 - $1, $4 - $2
        print target ? "  target " target "  " ($3 - $1 <= target ? "met" : "MISSED") : ""
    }'
}

SERVES='{ STAGETIMER_FORWARD(stagetimer_default()); STAGETIMER_SCOPE("a"); STAGETIMER_OP("b"); work(); }
    stagetimer_print(stagetimer_default(), stdout)'

row "only includes it" "" 0
row "only opens scopes" 'STAGETIMER_SCOPE("a"); STAGETIMER_OP("b")' 21504
row "starts requests on a timer that it is passed" 'STAGETIMER_FORWARD(t); STAGETIMER_SCOPE("a")' 0
row "opens scopes, starts a request and prints" "$SERVES" 117760
row "does that with STAGETIMER_EXTERN" "$SERVES" 2048 -DSTAGETIMER_EXTERN
row "has STAGETIMER_IMPLEMENTATION" "" 0 -DSTAGETIMER_IMPLEMENTATION

mkdir -p released
if git -C "$ROOT" show $RELEASE:stagetimer.h >released/stagetimer.h; then
    echo "$(build "$SERVES" -Ireleased) $(build "$SERVES" -DSTAGETIMER_EXTERN)" | awk '{
        printf "  The extern file compiles in %d ms, and with release 1.0.0 in %d ms: %.3f  target 0.1  %s\n",
            $4, $2, $4 / $2, $4 * 10 <= $2 ? "met" : "MISSED"
    }'
else
    echo "  There is no comparison with release 1.0.0, whose commit is not here."
fi
