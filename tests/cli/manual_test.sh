#!/bin/sh
# Each example of docs/command.md that starts with "$ " prints the lines that the page shows, in their order.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

test_the_examples_print_what_the_manual_shows() {
    cp "$SAMPLES"/* .
    awk '/^```/ { shown = "" }
        shown && $0 != "..." { print > shown }
        /^\$ / { shown = "shown" ++n; print substr($0, 3) > ("command" n) }' "$ROOT/docs/command.md"
    [ -e command7 ]
    for command in command*; do
        eval "$(cat "$command")" >out 2>err || [ $? = 1 ]
        awk 'NR == FNR { shown[++count] = $0; next } $0 == shown[found + 1] { found++ }
            END { if (found < count) { print "missing: " shown[found + 1]; exit 1 } }' "shown${command#command}" out
    done
}

check_all
