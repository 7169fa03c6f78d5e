#!/bin/sh
# STAGETIMER_DISABLE, and WRAP with and without it.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

HERE=$ROOT/tests/packaging

nothing_is_left_but_the_forwarders() {
    "$@" -DSTAGETIMER_DISABLE -I"$ROOT" -c "$HERE/every_macro.c"
    nm -C every_macro.o > symbols
    fails grep -i 'stagetimer_[a-z_]*\($\|(\)\|pthread\|clock' symbols
    [ "$(grep -c ' T __wrap_\(scale\|touch\)$' symbols)" = 2 ]
}

only_standard_c_headers_are_included() {
    mkdir standard
    for header in assert ctype errno float inttypes limits math stdarg stdbool stddef stdint stdio stdlib \
        string time; do
        : > standard/$header.h
    done
    gcc -E -nostdinc -Istandard -DSTAGETIMER_DISABLE -DSTAGETIMER_ZLIB -DSTAGETIMER_CUDA \
        "$ROOT/stagetimer.h" > text
    grep -q stagetimer_print text
    fails gcc -E -nostdinc -Istandard "$ROOT/stagetimer.h" -o text
}

a_compiler_without_extensions_sees_none() {
    sed '/^#include/d' "$ROOT/stagetimer.h" > stagetimer.h
    cp "$HERE/every_macro.c" .
    gcc -E -P -undef -DSTAGETIMER_DISABLE every_macro.c > text
    grep -q __wrap_scale text
    fails grep '__attribute__\|__extension__\|__builtin\|__thread\|__asm\|({\|pragma' text
}

tcc_builds_a_program_whose_calls_still_run() {
    printf '%s\n' '#define scale __real_scale' '#define touch __real_touch' \
        "#include \"$HERE/wrapped.c\"" > real.c
    tcc -std=c99 -Wall -Werror -DSTAGETIMER_DISABLE -I"$ROOT" "$HERE/every_macro.c" "$HERE/caller.c" \
        "$HERE/wrapped.c" real.c -o program
    [ "$(./program serve)" = 'result: 50' ]
    tcc -std=c99 -Wall -Werror -DSTAGETIMER_DISABLE -I"$ROOT" -c "$HERE/public_names.c"
}

link_wrapped() {
    "$@" -I"$ROOT" -pthread -c "$HERE/every_macro.c"
    gcc -c "$HERE/caller.c" "$HERE/wrapped.c"
    "$1" -pthread every_macro.o caller.o wrapped.o -Wl,--wrap=scale,--wrap=touch -o program
}

wrapped_functions_are_timed_and_return_their_results() {
    link_wrapped "$@"
    [ "$(STAGETIMER_LOG=1 ./program 2> log)" = 'result: 42' ]
    [ "$(sed 's/.*Pipeline\.\(.*\) took .*/\1/' log | tr '\n' ' ')" = 'touch scale ' ]
    ./program serve | grep -qx 'result: 50'
}

the_link_line_stays_the_same_when_disabled() {
    link_wrapped "$@" -DSTAGETIMER_DISABLE
    [ "$(STAGETIMER_LOG=1 ./program 2>&1)" = 'result: 42' ]
    [ "$(STAGETIMER_LOG=1 ./program serve 2>&1)" = 'result: 50' ]
    [ ! -e logs ]
}

disabled_functions_answer_as_for_a_null_timer() {
    gcc -pthread -I"$ROOT" "$HERE/null_answers.c" -o enabled
    gcc -DSTAGETIMER_DISABLE -I"$ROOT" "$HERE/null_answers.c" -o disabled
    ./enabled > expected
    grep -q '^stagetimer_format_json 2 {}$' expected
    ./disabled | diff expected -
}

it_wins_over_the_other_switches() {
    gcc -DSTAGETIMER_DISABLE "$@" -I"$ROOT" -c "$HERE/every_macro.c"
    nm every_macro.o > symbols
    grep -q ' T serve$' symbols
    fails grep ' [A-Z] stagetimer_' symbols
}

check disabled_functions_answer_as_for_a_null_timer
check it_wins_over_the_other_switches -DSTAGETIMER_EXTERN
check it_wins_over_the_other_switches -DSTAGETIMER_IMPLEMENTATION
for level in -O0 -O2; do
    check nothing_is_left_but_the_forwarders gcc $level
    check nothing_is_left_but_the_forwarders clang $level
    check nothing_is_left_but_the_forwarders g++ -x c++ $level
done
check only_standard_c_headers_are_included
check a_compiler_without_extensions_sees_none
check tcc_builds_a_program_whose_calls_still_run
for rule in wrapped_functions_are_timed_and_return_their_results \
    the_link_line_stays_the_same_when_disabled; do
    check $rule gcc
    check $rule clang++ -x c++
done
