#!/bin/sh
# `make test` mixes extern files with a few bare ones. Here the same tests are all bare, and all extern.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

the_behaviour_and_host_tests_pass_with_every_file() {
    folder=$BUILT/$1
    programs="$folder/tests/header/all $folder/tests/hosts/watched $folder/tests/hosts/plugins"
    # shellcheck disable=SC2086 # a list of paths that make could not take with spaces either
    make -s -j2 -C "$ROOT" BUILD="$folder" LINKAGE="$1" WERROR=-Werror $programs \
        "$folder/tests/hosts/lifetime" "$folder/tests/hosts/lifetime_pic"
    # shellcheck disable=SC2086
    BUILT=$folder "$ROOT/tests/support/run" $programs "$ROOT/tests/hosts/lifetime_test.sh"
}

check the_behaviour_and_host_tests_pass_with_every_file bare
check the_behaviour_and_host_tests_pass_with_every_file extern
