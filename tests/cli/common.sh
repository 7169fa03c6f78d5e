# shellcheck shell=sh
# What the command's shell tests share.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"
# shellcheck disable=SC2034 # the tests use them
SAMPLES=$ROOT/tests/cli/samples GZ=${HAVE_ZLIB:+.gz}

stagetimer() {
    $RUNNER "$BUILT/stagetimer" "$@"
}

# exits STATUS ARGUMENT...: runs the command with its output in the files `out` and `err`.
exits() {
    wanted=$1 status=0
    shift
    $RUNNER "$BUILT/stagetimer" "$@" >out 2>err || status=$?
    [ "$status" = "$wanted" ] || { cat out err && false; }
}

# has FILE TEXT: with each run of spaces in the file taken as one.
has() {
    tr -s ' ' <"$1" | grep -qF -e "$2" || { cat "$1" && false; }
}

# refuses TEXT ARGUMENT...: the command exits 2 with TEXT in its message, and prints no result.
refuses() {
    message=$1
    shift
    exits 2 "$@"
    has err "$message"
    [ ! -s out ]
}

# unpack NAME: leaves the text of the trace NAME.trace.json, or of its .gz, in the file `text`.
unpack() {
    if [ "$GZ" ]; then gzip -dc "$1.trace.json.gz"; else cat "$1.trace.json"; fi >text
}

# slice NAME TS DUR
slice() {
    printf '{"ph":"X","name":"%s","pid":1,"tid":1,"ts":%s,"dur":%s}' "$@"
}

# row NAME COUNT SELF_CPU CPU [SELF_DEVICE DEVICE]: the JSON in `out` has this row.
row() {
    sed 's/"device_type":"[a-z]*",//; s/"[a-z_]*"://g; s/[{}"]//g; s/\.000//g; s/,/ /g; s/^/|/; s/$/ /' out >rows
    has rows "|$* "
}

# log FILE COUNT CODE: a performance log. For each n from 0, the awk CODE may set ms, kind and outcome.
log() {
    awk "BEGIN { for (n = 0; n < $2; n++) { ms = 100; kind = \"small\"; outcome = \"succeeded\"; $3"'
        printf "{\"tag\":\"P\",\"outcome\":\"%s\",\"labels\":{\"kind\":\"%s\"},", outcome, kind
        printf "\"total_duration_ms\":%g,\"steps\":[{\"name\":\"decode\",\"duration_ms\":%g}]}\n", ms + 1, ms } }' >"$1"
}

# requests FILE MILLISECONDS...: one dump a line.
requests() {
    file=$1
    shift
    printf '{"steps":[{"name":"decode","duration_ms":%s}]}\n' "$@" >"$file"
}

# took PREFIX NAME SECONDS...: a line for each three arguments.
took() {
    printf '%s[DiffusionPipelineProfiler] %s took %ss\n' "$@"
}

# Runs every function of the calling script whose name starts with test_, and in a zlib build gzip_test_.
check_all() {
    sed -n 's/^\([a-z]*_[a-z0-9_]*\)() {$/\1/p' "$0" | while read -r name; do
        case $name in test_* | "${HAVE_ZLIB:+gzip_}"test_*) check "$name" </dev/null ;; esac
    done
}
