#!/bin/sh
# layout.sh check | record [anyway]
#
# Files that were built with different headers share their state if their layouts have one version. So
# layout.txt records that version, with a checksum of each struct and enum. Comments and spacing do not count.
set -eu
RECORD=$ROOT/tests/packaging/layout.txt

# The same on every platform: no system header and no predefined macro is used.
preprocessed() {
    grep -v '^ *# *include' "$ROOT/stagetimer.h" | $CC -E -P -undef -D__GNUC__=12 -D__linux__ -x c -
}

current() {
    preprocessed | awk -f "$ROOT/tests/packaging/layout.awk"
}

version_in() {
    echo "$1" | head -n 1
}

now=$(current)
recorded=$(cat "$RECORD")
if [ "$now" = "$recorded" ]; then
    exit 0
fi
if [ "$(version_in "$now")" = "$(version_in "$recorded")" ] && [ "${2:-}" != anyway ]; then
    echo "These have changed, and the layout's version has not:"
    printf '%s\n' "$now" "$recorded" | sort | uniq -u | awk '!seen[$1]++ { print "  " $1 }'
    echo "Raise STAGETIMER_LAYOUT_ and the number in the _v symbols, then run: make && make layout"
    echo "If no release has this version yet, or files do not share what changed: make layout SAME_VERSION=1"
    exit 1
fi
if [ "$1" != record ]; then
    echo "The layout has a new version. Record it with: make layout"
    exit 1
fi
echo "$now" > "$RECORD"
