#!/bin/sh
# Mistakes that must not compile. Each is tried beside its corrected twin, so that nothing else is the cause.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

# compiles BODY COMPILER...
compiles() {
    printf '#include "stagetimer.h"\nvoid f(const char *name, int n) { %s }\n' "$1" > user.c
    shift
    "$@" -I"$ROOT" -DSTAGETIMER_EXTERN -fsyntax-only user.c
}

a_name_from_run_time_is_refused_by_macros_for_literals() {
    for switch in -DNO_SWITCH -DSTAGETIMER_DISABLE; do
        compiles 'STAGETIMER_SCOPE("a"); STAGETIMER_OP("a"); STAGETIMER_OPF("a", "%d", n);
            STAGETIMER_CALL("a", n++);' "$@" $switch
        for body in 'STAGETIMER_SCOPE(name);' 'STAGETIMER_OP(name);' 'STAGETIMER_OPF(name, "%d", n);' \
            'STAGETIMER_CALL(name, n++);' 'STAGETIMER_SCOPE(n ? "a" : "b");'; do
            fails compiles "$body" "$@" $switch
        done
    done
}

a_format_is_checked_against_its_arguments() {
    for switch in -DNO_SWITCH -DSTAGETIMER_DISABLE; do
        compiles 'STAGETIMER_SCOPEF("%s", name); STAGETIMER_OPF("a", "%d", n);' "$@" -Werror=format $switch
        fails compiles 'STAGETIMER_SCOPEF("%s", n);' "$@" -Werror=format $switch
        fails compiles 'STAGETIMER_OPF("a", "%d", name);' "$@" -Werror=format $switch
    done
}

neither_goto_nor_case_may_jump_past_a_scope() {
    for macro in 'STAGETIMER_SCOPE("a")' 'STAGETIMER_SCOPEF("%d", n)' 'STAGETIMER_STEP(n)' \
        'STAGETIMER_OPF("a", "%d", n)' 'STAGETIMER_FORWARD(NULL)' 'STAGETIMER_USE(NULL)' \
        'STAGETIMER_SUSPEND_DEVICE()'; do
        compiles "goto end; { $macro; } end: switch (n) { case 0: { $macro; } case 1: n++; }" "$@"
        fails compiles "goto end; $macro; end: n++;" "$@"
        fails compiles "switch (n) { case 0:; $macro; case 1: n++; }" "$@"
    done
}

# The mistakes are in the order: a name from run time, a wrong handle, a wrong format, and typing errors.
a_mistake_brings_one_short_error() {
    for body in 'STAGETIMER_SCOPE(name);' 'STAGETIMER_CALL(name, n++);' 'STAGETIMER_OPF(name, "%d", n);' \
        'STAGETIMER_FORWARD(name);' 'STAGETIMER_USE(name);' 'STAGETIMER_USE_BATCH(name, 1);' \
        'STAGETIMER_SCOPEF("%s", n);' 'STAGETIMER_OPF("a", "%s", n);' \
        'STAGETIMER_CALL("a", typo + 1);' 'STAGETIMER_STEP(typo);' 'STAGETIMER_FORWARD(typo);'; do
        fails compiles "$body" "$@" -Wformat -Werror -DSTAGETIMER_DISABLE
        fails compiles "$body" "$@" -Wformat -Werror 2> messages
        grep -v '^+' messages > said
        [ "$(grep -c 'error:' said)" = 1 ]
        grep -q '^user.c:2:.*error:' said
        [ "$(wc -l < said)" -le 22 ]
    done
}

check a_mistake_brings_one_short_error gcc
check a_mistake_brings_one_short_error clang
check a_mistake_brings_one_short_error g++ -x c++
check a_mistake_brings_one_short_error clang++ -x c++
for rule in a_name_from_run_time_is_refused_by_macros_for_literals a_format_is_checked_against_its_arguments \
    neither_goto_nor_case_may_jump_past_a_scope; do
    check $rule gcc
    check $rule clang
    check $rule g++ -x c++
done
