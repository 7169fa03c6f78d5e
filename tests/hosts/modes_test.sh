#!/bin/sh
# `make test` mixes extern files with a few bare ones. Here the same tests are all bare, and all extern.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

# passes_with LINKAGE PROGRAM...
passes_with() {
    linkage=$1 folder=$BUILT/$1
    shift
    for program; do
        make -s -j2 -C "$ROOT" BUILD="$folder" LINKAGE="$linkage" "$folder/tests/$program"
        BUILT=$folder "$ROOT/tests/support/run" "$folder/tests/$program"
    done
}

the_behaviour_and_host_tests_pass_as_bare_files() {
    passes_with bare header/all hosts/failures hosts/watched hosts/plugins
}

# The watched hosts are extern in `make test` already.
the_behaviour_and_plugin_tests_pass_as_extern_files() {
    passes_with extern header/all hosts/plugins
}

check the_behaviour_and_host_tests_pass_as_bare_files
check the_behaviour_and_plugin_tests_pass_as_extern_files
