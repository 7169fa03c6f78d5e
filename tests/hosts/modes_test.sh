#!/bin/sh
# `make test` mixes extern files with a few bare ones. Here the same tests are all bare.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

passes_as_bare_files() {
    folder=$BUILT/bare
    make -s -j2 -C "$ROOT" BUILD="$folder" LINKAGE=bare "$folder/tests/$1"
    BUILT=$folder "$ROOT/tests/support/run" "$folder/tests/$1"
}

for program in header/all hosts/failures hosts/watched hosts/plugins; do
    check passes_as_bare_files $program
done
