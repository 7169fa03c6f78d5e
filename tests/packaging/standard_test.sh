#!/bin/sh
# What a compiler without GNU extensions, such as MSVC, gets with STAGETIMER_EXTERN.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

HERE=$ROOT/tests/packaging
IMPLEMENTATION=$BUILT/tests/support/implementation.o

# standard COMPILER ARGUMENT...
standard() {
    compiler=$1
    shift
    [ "$compiler" = tcc ] || set -- -pedantic-errors -Wextra -Wshadow -Wconversion -include "$HERE/without_gnu.h" "$@"
    "$compiler" -Wall -Werror -I"$ROOT" -DSTAGETIMER_EXTERN "$@"
}

# Without elision, a guard that was copied would end its scope early.
cxx_has_every_scope_macro() {
    standard "$@" -fno-elide-constructors "$HERE/standard.cc" "$IMPLEMENTATION" -pthread -o app
    ./app | diff "$HERE/standard.txt" -
}

c_has_push_and_pop() {
    cat >app.c <<'END'
#include "stagetimer.h"
int main(void) {
    const stagetimer_scope request = stagetimer_push_forward(stagetimer_default());
    stagetimer_pop(stagetimer_push("decode"));
    stagetimer_pop(request);
    return (int)stagetimer_print(stagetimer_default(), stdout);
}
END
    standard "$1" -std=c99 -c app.c
    gcc app.o "$IMPLEMENTATION" -pthread -o app
    ./app | grep 'decode  *1 '
}

in_c_a_macro_brings_one_error_that_says_what_to_write() {
    while IFS='|' read -r macro advice; do
        printf '#include "stagetimer.h"\nvoid f(void) { STAGETIMER_%s; }\n' "$macro" >user.c
        fails standard "$1" -std=c99 -c user.c 2>messages
        [ "$(grep -c 'error:' messages)" = 1 ]
        grep "error:.*$advice" messages
    done <<'END'
SCOPE("a")|write_stagetimer_push_
CALL("a", f())|write_stagetimer_push_and
SCOPEF("%d", 1)|write_stagetimer_push_and
OP("a")|push_op_and
OPF("a", "%d", 1)|write_stagetimer_push_op_and
STEP(1)|write_stagetimer_push_step_and
FORWARD(NULL)|write_stagetimer_push_forward_and
USE(NULL)|write_stagetimer_push_use_and
USE_BATCH(NULL, 0)|write_stagetimer_push_use_and
SUSPEND_DEVICE()|to_a_Cpp_file
END
}

a_bare_include_brings_one_error_that_names_the_switch() {
    echo '#include "stagetimer.h"' >user.c
    fails standard "$1" -USTAGETIMER_EXTERN -c user.c 2>messages
    [ "$(grep -c 'error:' messages)" = 1 ]
    grep 'error:.*define STAGETIMER_EXTERN' messages
}

for family in tcc gcc clang; do
    check c_has_push_and_pop $family
    check in_c_a_macro_brings_one_error_that_says_what_to_write $family
    check a_bare_include_brings_one_error_that_names_the_switch $family
done
for family in g++ clang++; do
    check cxx_has_every_scope_macro $family -std=c++11
    check cxx_has_every_scope_macro $family -std=c++20 -O2
done
