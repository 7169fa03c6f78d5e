#!/bin/sh
# gate.sh STAGETIMER EXAMPLE
#
# Runs the manual's recipe for CI 20 times on an unchanged program, and 20 times on a slower one. Exits 1 with
# more than 1 false alarm, or fewer than 19 catches. The two trials of a pair share their base's runs.
set -eu
stagetimer=$1 example=$2
rounds=15
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# serve SLOWER NAME
serve() {
    SLOWER=$1 STAGETIMER_PERF_LOG=$folder/$2.jsonl "$example" "$folder" >/dev/null 2>&1
}

# Prints compare's status: 1 for a regression.
judge() {
    "$stagetimer" compare --base "$folder"/base-*.jsonl --new "$folder/$1"-*.jsonl >/dev/null && status=0 || status=$?
    [ "$status" -lt 2 ] && echo "$status"
}

alarms=0
catches=0
for trial in $(seq 20); do
    rm -f "$folder"/*
    for round in $(seq $rounds); do
        serve 0 "same-$round"
        serve 0 "base-$round"
        serve 1 "slower-$round"
    done
    alarm=$(judge same)
    catch=$(judge slower)
    alarms=$((alarms + alarm))
    catches=$((catches + catch))
    echo "after $trial trials: $alarms false alarms, $catches catches"
done
[ "$alarms" -le 1 ] && [ "$catches" -ge 19 ]
