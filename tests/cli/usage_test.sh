#!/bin/sh
# Arguments, help, and the safety of inputs and outputs.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

test_every_command_has_help_with_examples() {
    exits 0 --help
    cp out overview
    for command in proton report merge compare check; do
        has overview " $command "
        exits 0 $command --help
        has out "Usage: stagetimer $command"
        has out 'Examples:'
    done
    exits 0 --version
    grep -x 'stagetimer [0-9]*\.[0-9]*\.[0-9]*' out
}

test_bad_usage_says_what_is_wrong() {
    refuses 'Usage:'
    refuses "no command 'reprot'" reprot
    refuses 'report has no option --bye' report x --bye
    refuses '--by needs a value' report x --by
    refuses '--json takes no value' report x --json=1
    refuses 'one of name, shape, stack' report "$SAMPLES/ours.json" --by=colour
    refuses "--limit is '-3'" report x --limit -3
    refuses 'with its unit' proton x --gap 1000
    refuses 'above 0' proton x --scale nan
    refuses 'such as 10%' compare x y --tolerance 0.1
    refuses 'compare takes 2 files, not 1' compare x
    refuses 'at least one after each' compare --base x y
    refuses 'each file after --base or --new' compare x --base y --new z
    refuses 'such as p90' compare x y --stat p101
    refuses 'only once' compare - -
    refuses 'merge needs -o' merge x y
    refuses 'cannot read --json' report -- --json
}

test_an_input_is_not_overwritten_by_any_path() {
    cp "$SAMPLES/proton.json" "x.trace.json$GZ"
    ln "x.trace.json$GZ" hard
    ln -s hard soft
    ln hard "soft_invocation_1.trace.json$GZ"
    : >out
    : >err
    before=$(ls -A)
    refuses 'will not overwrite the input' merge "$SAMPLES/ours.json" hard -o soft
    refuses 'will not overwrite the input' report - --xlsx ./hard <soft
    refuses 'will not overwrite the input' proton soft
    if [ "$GZ" ]; then refuses 'will not overwrite the input' proton x.trace.json.gz; fi
    cmp hard "$SAMPLES/proton.json"
    [ "$(ls -A)" = "$before" ]
}

test_a_failed_run_leaves_the_old_file_and_nothing_else() {
    mkdir folder
    echo old >folder/ops.xlsx
    refuses 'cannot write missing/stacks' report "$SAMPLES/ours.json" --xlsx folder/ops.xlsx --stacks missing/stacks
    (ulimit -f 1 && set +x && refuses 'cannot write folder/ops.xlsx' report "$SAMPLES/ours.json" --xlsx folder/ops.xlsx)
    refuses 'named for two outputs' report "$SAMPLES/ours.json" --xlsx folder/a --stacks folder/a
    [ "$(ls -A folder)" = ops.xlsx ]
    has folder/ops.xlsx old
}

test_links_and_pipes_are_written_through() {
    : >target
    ln -s target link
    mkfifo pipe
    cat pipe >piped &
    exits 0 report "$SAMPLES/ours.json" --stacks link --device-stacks pipe
    wait
    [ -h link ]
    [ -p pipe ]
    has target 'forward;diffuse 48'
    has piped 'forward;diffuse 110'
}

test_control_characters_never_reach_the_terminal() {
    echo "[$(slice 'a\u001b[2Jb' 0 5),$(slice c 1 5)]" >file
    exits 0 report file
    has out 'a\u001b[2Jb'
    exits 1 check file
    has out 'a\u001b[2Jb'
    refuses 'no\u001bfile' check "$(printf 'no\033file')"
}

check_all
