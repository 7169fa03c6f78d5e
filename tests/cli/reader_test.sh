#!/bin/sh
# The forms that a trace comes in, and the reader's limits.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

# The trace in `file` gives the same rows as the clean sample.
reads_like_the_sample() {
    stagetimer report "$SAMPLES/ours.json" --json --by shape | sed 's/xpu/device/g' >wanted
    exits 0 report file --json --by shape
    sed 's/xpu/device/g' out | cmp wanted -
}

events() {
    grep '^{"ph"' "$SAMPLES/ours.json" | sed 's/,$//'
}

test_an_array_may_be_bare_and_stay_open() {
    { echo '[' && events | sed 's/$/,/'; } >file
    reads_like_the_sample
    has err 'never closed'
    echo '{}]' >>file
    reads_like_the_sample
    [ ! -s err ]
}

test_a_last_comma_changes_nothing() {
    sed 's/^}*],"stagetimer".*/],}/; s/4, 8]/4, 8,]/' "$SAMPLES/ours.json" >file
    reads_like_the_sample
}

test_events_may_come_one_a_line() {
    events >file
    reads_like_the_sample
    [ ! -s err ]
}

test_a_byte_order_mark_crlf_and_quoted_numbers_change_nothing() {
    printf '\357\273\277' >file
    sed 's/4, 8/"4", "8"/; s/":\([0-9][0-9.]*\)/" :	"\1"/g; s/"pid" :	"7","tid" :	"7","ts" :	"10/"pid":7.0,"tid":7,"ts":"10/' \
        "$SAMPLES/ours.json" | awk '{ gsub(/,"/, ",\r\n  \""); printf "%s\r\n", $0 }' >>file
    reads_like_the_sample
    [ ! -s err ]
}

test_utf16_is_read_in_either_byte_order() {
    { printf '\377\376' && printf '[{"ph":"X","ts":0,"dur":1,"name":"' | sed 's/./&~/g' | tr -d '\n' | tr '~' '\000' &&
        printf '\075\330\000\336"\000}\000]\000'; } >little
    dd conv=swab <little >big
    for file in little big; do
        exits 0 report $file --json
        has out '"name":"\ud83d\ude00"'
    done
}

test_times_keep_every_nanosecond() {
    echo "[$(slice a 1712195495519689.001 1.5e-2),$(slice b 1712195495519689.0025 1E-3)]" >file
    exits 0 merge file -o -
    has out '"baseTimeNanoseconds":1712195495519689001'
    has out '"ts":0.000,"dur":0.015'
    has out '"ts":0.002,"dur":0.001'
}

test_a_cut_anywhere_yields_the_whole_events() {
    printf '{"traceEvents":[%s,{"a":[true,-1.5e3,"\\u00e9"]}' "$(slice kept 0 1)" >whole
    size=$(wc -c <whole)
    for lost in 0 1 3 7 9 11 13 15 17 20 23 25 28; do
        dd bs=$((size - lost)) count=1 <whole >file
        exits 0 report file
        has out kept
        has err 'the file is cut off here'
    done
}

test_zeros_left_by_a_crash_are_a_cut() {
    { printf '[%s,{"ph"' "$(slice kept 0 1)" && dd if=/dev/zero bs=1024 count=300; } >file
    exits 0 report file
    has err 'after 1 whole event'
    printf x >>file
    refuses 'file:1:63: a NUL byte' report file
}

test_a_long_value_outgrows_the_window() {
    awk 'BEGIN { s = "0123456789"; while (length(s) < 600000) s = s s
        printf "{\"notes\":\"%s\",\"traceEvents\":[{\"ph\":\"X\",\"name\":\"big\",\"ts\":0,\"dur\":2,\"x\":\"%s\"}]}", s, s }' >file
    exits 0 report file
    has out 'big 100.0% 2.00'
}

test_errors_name_the_file_the_place_and_the_cause() {
    printf '{"traceEvents":[],\n  "key" 1}' >file
    refuses "file:2:9: expected ':'" report file
    refuses 'not a Chrome trace' merge "$SAMPLES/dump.json" -o merged
    echo '# my trace' | cat - "$SAMPLES/ours.json" >file
    refuses "file:1:1: not a Chrome trace: expected '{' or '['" report file
    echo '{"model":"flux"}' >file
    refuses 'expected a Chrome trace, performance dumps' report file
    refuses 'standard input:1:1: the file is empty' report -
    refuses 'cannot read nowhere: No such file' report nowhere
    refuses 'cannot read .: Is a directory' report .
}

# survives EVENT WARNING: the events on either side of this one are read, from any kind of file.
survives() {
    for form in '[%s,\n%s,\n%s]' '{"traceEvents":[%s,%s,%s]}' '%s\n%s\n%s\n'; do
        # shellcheck disable=SC2059 # the form is the format
        printf "$form" "$(slice kept 0 1)" "$1" "$(slice kept 5 2)" >file
        exits 0 report file --json
        has out '"name":"kept","count":2,"device_type":"cpu","self_cpu_time_total_us":3.000'
        [ "$(grep -c name out)" = 1 ]
        has err "$2"
        exits 1 check file
    done
}

test_one_bad_event_is_left_out_with_a_warning() {
    survives '{"ph" "X","args":{"a":"}"}}' "expected ':'; leaving out the event"
    survives "$(slice a '"soon"' 1)" '"ts" is "soon", which is not a number'
    survives "$(slice a 1 1e30)" 'within 95 years of zero; leaving out the event'
    survives '{"ph":"C","ts":1,"args":{"a":nan,"b":-inf}}' 'read as null'
    survives '{"ph":"i","ts":1,"args":{"a":undefined}}' 'expected a JSON value; leaving out the event'
    survives null 'leaving out what is here'
    survives "$(slice a 1700000000000000 1)" 'not counting 1 event with a stray time'
}

test_what_is_broken_around_the_events_loses_none() {
    for form in '{"a":{"b":nccl},"traceEvents":[%s]}' '{"name":"C:\\logs\\","traceEvents":[%s]}' \
        '{"traceEvents":[%s],"a":{"b":None},"c":1}' '[{"name":"no phase"},%s]' '[{"ph":"i"},\000\000%s]'; do
        # shellcheck disable=SC2059 # the form is the format
        printf "$form" "$(slice kept 0 1)" >file
        exits 0 report file --json
        row kept 1 1 1
        has err 'warning: file:1:'
        fails has err 'cut off'
    done
}

test_a_windows_path_keeps_its_backslashes() {
    printf '[%s]' "$(slice 'pkg\nn\utils\base.py' 0 1)" >file
    exits 0 report file
    has out 'pkg\nn\utils\base.py 100.0%'
    has err 'file:1:26: a backslash that starts no escape'
    printf '[%s]' "$(slice 'torch\nn\base.py(1): f' 0 1)" >file
    exits 0 report file
    has err 'it may be a Windows path'
}

test_flaws_are_repaired_on_the_way_through() {
    printf '[{"ph":"X","ts":0,"dur":1,"name":"a\377\tC:\\dir","args":{"x":NaN,"y":[-Infinity, -1]}}]' >file
    exits 0 merge file -o merged
    has merged "$(printf '"a\357\277\275\\u0009C:\\u005cdir","args":{"x":null,"y":[null,-1]}')"
    has err 'file:1:36: a byte that is not UTF-8, read as U+FFFD'
    exits 0 check merged
}

test_nesting_has_limits() {
    awk 'BEGIN { printf "[{\"args\":"; while (n++ < 1001) printf "[" }' >file
    refuses 'limit of 1,000 levels' check file
    awk 'BEGIN { for (; n < 10001; n++) printf "{\"ph\":\"X\",\"ts\":%d,\"dur\":%d}\n", n, 30000 - 2 * n }' >file
    refuses 'event 10001 is nested deeper than the limit of 10,000' report file
}

test_gzip_input_is_read_or_said_to_need_zlib() {
    printf '\037\213\010\000\000\000\000\000\000\003\213\216\005\000\051\273\114\015\002\000\000\000' >file
    if [ "$HAVE_ZLIB" ]; then
        exits 0 report file --json
        [ "$(cat out err | tr -d '\n')" = '[]' ]
    else
        refuses 'gzip input needs zlib' report file
        refuses 'gzip needs zlib' merge "$SAMPLES/ours.json" -o merged.gz
    fi
}

gzip_test_members_are_joined_whatever_the_name() {
    { head -n 5 "$SAMPLES/ours.json" | gzip && tail -n +6 "$SAMPLES/ours.json" | gzip; } >file
    reads_like_the_sample
}

gzip_test_a_cut_is_a_warning_and_damage_an_error() {
    gzip <"$SAMPLES/ours.json" >whole
    dd bs=$(($(wc -c <whole) - 8)) count=1 <whole >file
    reads_like_the_sample
    has err 'the gzip data is cut off'
    printf 12345678 >>file
    refuses 'the gzip data is damaged' report file
}

gzip_test_a_bomb_is_refused() {
    dd if=/dev/zero bs=1024 count=4096 | tr '\000' ' ' | gzip >file
    for _ in 1 2 3 4 5 6; do cat file file >twice && mv twice file; done
    refuses 'inflates past the limit' report file
}

check_all
