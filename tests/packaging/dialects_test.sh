#!/bin/sh
# The header's own code has no warnings, in any dialect and with any switch. Most checks only parse; some warnings need the optimizer.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

HERE=$ROOT/tests/packaging

# strictly gcc|clang STANDARD ARGUMENT...
strictly() {
    compiler=$1 standard=$2 language=c
    shift 2
    case $compiler-$standard in
    gcc-c++*) compiler=g++ language=c++ ;;
    clang-c++*) compiler=clang++ language=c++ ;;
    esac
    "$compiler" -x $language -std="$standard" -I"$ROOT" -DSTAGETIMER_CHECKED_ -Wall -Wextra -Wpedantic \
        -Wshadow -Wconversion -Werror "$@"
}

every_macro_parses_without_a_warning() {
    for switch in -DNO_SWITCH -DSTAGETIMER_EXTERN -DSTAGETIMER_DISABLE; do
        strictly "$@" -fsyntax-only $switch "$HERE/every_macro.c"
    done
    strictly "$@" -fsyntax-only -DSTAGETIMER_IMPLEMENTATION -DSTAGETIMER_ZLIB -pthread -fPIC -O2 \
        "$HERE/every_macro.c"
}

other_headers_and_plain_global_names_may_come_first() {
    strictly "$@" -fsyntax-only -USTAGETIMER_CHECKED_ -DSTAGETIMER_ZLIB -include "$HERE/neighbours.h" \
        "$HERE/every_macro.c"
}

an_unused_header_gives_no_warning_and_may_be_included_twice() {
    printf '#include "stagetimer.h"\n#include "stagetimer.h"\n' > unused.c
    strictly "$@" -c unused.c
    strictly "$@" -c unused.c -DSTAGETIMER_DISABLE
}

every_macro_compiles_without_a_warning() {
    strictly "$@" -c "$HERE/every_macro.c"
}

cxx_may_include_it_inside_extern_c() {
    printf 'extern "C" {\n#include "stagetimer.h"\n}\n' > user.cc
    echo 'int one() { return STAGETIMER_CALL("one", 1); }' >> user.cc
    strictly "$@" -fsyntax-only user.cc
}

# As an implementation, since a module has all the prototypes but only some of the definitions.
every_module_compiles_alone() {
    find "$ROOT/src" -name '*.h' ! -path '*/cli/*' ! -path '*/python/*' > modules
    grep -q engine.h modules
    while read -r module; do
        printf '#include "%s"\nextern int not_empty;\n' "$module" > alone.c
        case $module in
        */disabled.h) linkage=-DSTAGETIMER_DISABLE ;;
        *) linkage=-DSTAGETIMER_IMPLEMENTATION ;;
        esac
        strictly "$@" -fsyntax-only -pthread $linkage alone.c
    done < modules
}

for family in gcc clang; do
    for dialect in c99 c11 c17 c++11 c++17 c++20; do
        check every_macro_parses_without_a_warning $family $dialect
        check other_headers_and_plain_global_names_may_come_first $family $dialect
    done
    check other_headers_and_plain_global_names_may_come_first $family gnu17 -D_GNU_SOURCE
    check an_unused_header_gives_no_warning_and_may_be_included_twice $family c99
    check an_unused_header_gives_no_warning_and_may_be_included_twice $family c++11
    check cxx_may_include_it_inside_extern_c $family c++17
    check every_macro_compiles_without_a_warning $family c99 -O0
    check every_macro_compiles_without_a_warning $family c99 -O2 -DSTAGETIMER_DISABLE
    check every_macro_compiles_without_a_warning $family c++17 -O2 -fPIC -DSTAGETIMER_ZLIB
done
check every_macro_compiles_without_a_warning gcc c11 -Og
check every_macro_compiles_without_a_warning gcc c11 -Os
check every_macro_compiles_without_a_warning gcc c17 -O3 -D_FORTIFY_SOURCE=2 -DSTAGETIMER_ZLIB
check every_module_compiles_alone gcc c99
