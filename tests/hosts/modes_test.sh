#!/bin/sh
# `make test` mixes extern files with a few bare ones. Here the same tests are all bare.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

passes_as_bare_files() {
    make -s -j2 -C "$ROOT" BUILD="$BUILT/bare" LINKAGE=bare "$BUILT/bare/tests/$1"
    BUILT=$BUILT/bare "$ROOT/tests/support/run" "$BUILT/bare/tests/$1"
}

for program in header/all hosts/failures hosts/watched hosts/plugins; do
    check passes_as_bare_files $program
done
