#!/bin/sh
# For any trace that the header writes, `report` gives the rows of the header's own op table and stacks.
# SEEDS is how many random programs to try.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

# The op table's rows, in an order that does not depend on ties.
rows_of() {
    sed '/^Self time in all/,$d' "$1" | LC_ALL=C sort
}

same_lines() {
    LC_ALL=C sort "$1" >wanted
    LC_ALL=C sort "$2" | diff wanted -
}

# agrees SEED [window]
agrees() {
    rm -f ./*
    $RUNNER "$BUILT/tests/cli/producer" "$@"
    for by in name shape stack; do
        exits 0 report ./*.trace.json --by $by --limit all --stacks stacks
        rows_of by-$by >wanted
        [ "$(wc -l <wanted)" -gt 1 ]
        rows_of out | diff wanted -
    done
    [ ! -s err ]
    same_lines ./*.stacks_cpu.txt stacks
    if grep -q 'Self GPU' by-name; then
        exits 0 report ./*.trace.json --device-stacks stacks
        same_lines ./*.stacks_gpu.txt stacks
    fi
}

agrees_for_every_seed() {
    seed=1
    while [ $seed -le "${SEEDS:-9}" ]; do
        agrees $seed "$@"
        seed=$((seed + 1))
    done
}

check agrees_for_every_seed
check agrees_for_every_seed window
