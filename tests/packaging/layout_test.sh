#!/bin/sh
# The structs that files share, against the layout's version.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

no_struct_has_changed_without_a_new_version() {
    "$ROOT/tests/packaging/layout.sh" check
}

the_number_and_the_symbols_have_one_version() {
    read -r _ number symbols < "$ROOT/tests/packaging/layout.txt"
    [ "$symbols" = "_v$((number % 4096))_" ]
}

a_new_field_is_noticed_and_cannot_be_recorded_under_the_same_version() {
    mkdir tests
    cp -R "$ROOT/tests/packaging" tests
    cp "$ROOT/stagetimer.h" .
    ROOT=$PWD tests/packaging/layout.sh record anyway
    sed 's/^ *uint32_t layout;/& int added;/' "$ROOT/stagetimer.h" > stagetimer.h
    fails env ROOT="$PWD" tests/packaging/layout.sh record > messages
    [ "$(grep '^  ' messages)" = '  stagetimer' ]
}

check no_struct_has_changed_without_a_new_version
check the_number_and_the_symbols_have_one_version
check a_new_field_is_noticed_and_cannot_be_recorded_under_the_same_version
