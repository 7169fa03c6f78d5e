#!/bin/sh
# The code and the compile time that the header adds to a file, at -O2.
set -eu
printf '\n%-46s %12s %12s\n' "Added to a file that" "bytes" "compile ms"

# Prints the bytes of code and constants, and the median milliseconds of five compiles.
build() {
    printf '#include "stagetimer.h"\nvoid work(void);\nvoid run(stagetimer *t) { (void)t; %s; work(); }\n' "$1" >size.c
    for _ in 1 2 3 4 5; do
        start=$(date +%s%N)
        $CC -O2 -pthread -I"$ROOT" "$2" -c size.c
        echo $((($(date +%s%N) - start) / 1000000))
    done | sort -n | sed -n 3p >size.ms
    echo "$(size size.o | awk 'NR == 2 { print $1 }') $(cat size.ms)"
}

row() {
    echo "$(build "$2" -DSTAGETIMER_DISABLE) $(build "$2" -USTAGETIMER_DISABLE)" | awk -v name="$1" -v target="$3" '{
        printf "  %-44s %12d %12d", name, $3 - $1, $4 - $2
        print target ? "  target " target "  " ($3 - $1 <= target ? "met" : "MISSED") : ""
    }'
}

row "only includes it" "" 0
row "only opens scopes" 'STAGETIMER_SCOPE("a"); STAGETIMER_OP("b")' 12288
row "starts requests on a timer that it is passed" 'STAGETIMER_FORWARD(t); STAGETIMER_SCOPE("a")' 0
row "names the default timer and prints it" 'STAGETIMER_FORWARD(stagetimer_default()); stagetimer_print(t, stdout)' 0
