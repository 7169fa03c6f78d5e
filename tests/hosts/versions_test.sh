#!/bin/sh
# Builds versions/, with release 1.0.0's header from the repository's history, and runs its tests.
set -eu
RELEASE=4deb255
SOURCES=$ROOT/tests/hosts/versions
mkdir -p "$BUILT/tests/hosts/versions/old"
cd "$BUILT/tests/hosts/versions"
git -C "$ROOT" show $RELEASE:stagetimer.h > old/stagetimer.h || {
    echo "this test needs the commit $RELEASE; in a shallow clone, run: git fetch --unshallow"
    exit 1
}
set -- -pthread -g -fsanitize=address,undefined -fno-sanitize-recover=all
clang "$@" -Iold -DSIDE=old_side -c "$SOURCES/side.c" -o old.o
clang "$@" -I"$ROOT" old.o "$SOURCES/side.c" "$SOURCES/both.c" "$ROOT/tests/support/test.c" -o both
./both
