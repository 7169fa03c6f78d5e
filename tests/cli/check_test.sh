#!/bin/sh
# stagetimer check.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

# finds TEXT: the trace on standard input has a fault, reported with TEXT.
finds() {
    cat >file
    exits 1 check file
    has out "$1"
}

test_sound_traces_pass() {
    exits 0 check "$SAMPLES/ours.json"
    has out 'ok; 18 events, 9 slices'
    echo "[$(slice a 0 1),$(slice b 1 1),$(slice c 1 0)," >file
    exits 0 check file
    has out 'note: the array is never closed'
    refuses 'cannot read' check nowhere
}

test_an_overlap_of_one_nanosecond_is_found() {
    printf '[%s,\n%s]' "$(slice a 0 5)" "$(slice b 1 4.001)" | finds 'file:2:1: "b" overlaps "a" at 1:2'
    has out '1 ns after'
}

test_broken_slices_are_found() {
    echo '[{"ph":"B","name":"a","ts":1}]' | finds 'file:1:2: "a" is unclosed'
    echo '[{"ph":"b","name":"a","id":1,"ts":1},{"ph":"e","name":"b","id":1,"ts":2}]' | finds '1:38: this event ends'
    echo "[$(slice a 0 -1)]" | finds 'negative duration'
    echo "[$(slice a 0 null)]" | finds 'lacks "ts" or "dur"'
    echo "[$(slice child 0 1),$(slice parent 0 2)]" | finds '"child" starts with its parent "parent"'
    echo '{"traceEvents":[{"name":"a"}]}' | finds 'without a one-letter "ph"'
    echo '{"traceEvents":[]}' | finds 'no events'
}

test_bad_bytes_are_found() {
    printf '[{"ph":"i","name":"\377"}]' | finds 'file:1:20: a byte that is not UTF-8'
    printf '[{"ph":"i","name":"\t"}]' | finds 'a control character'
    printf '[{"ph":"i","name":"\000"}]' | finds 'file:1:20: a NUL byte'
    printf '[{"ph":"i","x":NaN}]' | finds 'NaN'
    printf '\357\273\277[{"ph":"i"}]' | finds 'byte-order mark'
}

test_broken_structure_is_found() {
    head -n 6 "$SAMPLES/ours.json" | finds 'file:7:1: the file is cut off here, after 5 whole events'
    cat "$SAMPLES/proton.json" "$SAMPLES/proton.json" | finds 'a second trace starts here'
    slice a 0 1 | finds 'not in an array'
    echo '[{"ph":"i"},]' | finds "file:1:13: a comma before ']'"
    echo 'hello' | finds 'not a Chrome trace'
}

test_a_flood_of_faults_is_counted_not_listed() {
    awk 'BEGIN { print "["; while (n++ < 30) print "{\"ph\":\"E\",\"ts\":1},"; print "{}]" }' | finds '30 faults'
    [ "$(grep -c 'never began' out)" = 10 ]
}

gzip_test_joined_and_cut_members_are_found() {
    head -n 5 "$SAMPLES/ours.json" | gzip >first
    tail -n +6 "$SAMPLES/ours.json" | gzip | cat first - | finds "byte $(($(wc -c <first))): another gzip member"
    gzip <"$SAMPLES/ours.json" | dd bs=200 count=1 | finds 'the gzip data is cut off'
}

check_all
