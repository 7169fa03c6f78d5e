#!/bin/sh
# What a newcomer sees when the header cannot work, or their own code is wrong.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

one_error_names_the_way_out_and_that_way_works() {
    fails "$@" -I"$ROOT" -c "$ROOT/tests/packaging/user/app.c" -o app.o 2> errors
    [ "$(grep -c ' \(error\|warning\):' errors)" = 1 ]
    grep ' error:.*define .*STAGETIMER_DISABLE' errors
    "$@" -I"$ROOT" -DSTAGETIMER_DISABLE -Wall -Werror -c "$ROOT/tests/packaging/user/app.c" -o app.o
}

a_mistake_in_the_users_file_brings_no_errors_from_the_header() {
    for mistake in 'void g(unknown *x);' 'void g(void) { STAGETIMER_SCOPE("a"); undeclared++; }' \
        'int g(void) { return STAGETIMER_CALL("a", undeclared); }'; do
        printf '#include "stagetimer.h"\n%s\n' "$mistake" > after.c
        printf 'void before(unknown *x);\n#include "stagetimer.h"\n' > before.c
        for file in after.c before.c; do
            fails "$@" -I"$ROOT" -O2 -Wall -Wextra -c $file 2> errors
            [ "$(grep -c ' \(error\|warning\):' errors)" -le 3 ]
            fails grep 'stagetimer\.h:.* \(error\|warning\):' errors
        done
    done
}

check one_error_names_the_way_out_and_that_way_works zig cc -target aarch64-windows-gnu
check one_error_names_the_way_out_and_that_way_works tcc
check a_mistake_in_the_users_file_brings_no_errors_from_the_header gcc
check a_mistake_in_the_users_file_brings_no_errors_from_the_header clang
check a_mistake_in_the_users_file_brings_no_errors_from_the_header g++ -x c++
