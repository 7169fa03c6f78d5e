#!/bin/sh
# A user's file compiles under the user's own warnings, whichever they are.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

# These ask for a language older than the header's, or for remarks on every system header or template.
NOT_FOR_US='-W(traditional|c90-c99-compat|system-headers|templates|error|fatal-errors|abi$|chkp|hsa)'

# Every switch that gcc lists for a language, and the highest level of those that have levels.
gcc_warnings() {
    gcc -Q --help=warnings,"$1" --help=warnings,common | awk '$1 ~ /^-W[a-z0-9+-]*[a-z0-9]$/ { print $1 }' |
        grep -Ev -e "$NOT_FOR_US" -e -Wno-
    echo -Wformat=2 -Wformat-overflow=2 -Wformat-truncation=2 -Wcast-align=strict -Wshadow=global \
        -Wstrict-aliasing=1 -Wstrict-overflow=5 -Wimplicit-fallthrough=5 -Wunused-const-variable=2 \
        -Warray-bounds=2 -Wstringop-overflow=4 -Wvla-larger-than=1 -Wframe-larger-than=1024 -Wstack-usage=1024 \
        -Wlarger-than=1024 -fstack-protector
}

# compile gcc|clang STANDARD ARGUMENT...
compile() {
    family=$1 standard=$2 language=c
    shift 2
    case $standard in *++*) language=c++ ;; esac
    case $family in
    gcc) warnings=$(gcc_warnings $language) ;;
    *) warnings='-Weverything -Wno-c++98-compat -Wno-c++98-compat-pedantic' ;;
    esac
    # shellcheck disable=SC2086 # a list of options
    "$family" -x $language -std="$standard" $warnings -I"$ROOT" -pthread "$@" -c \
        "$ROOT/tests/packaging/strict_user.c" 2>messages || { cat messages && return 1; }
    fails grep -A6 'warning:' messages
}

every_macro_compiles_under_every_warning() {
    compile "$@" -fsyntax-only
    compile "$@" -O2 -DSTAGETIMER_EXTERN
    compile "$@" -O2 -DSTAGETIMER_DISABLE
}

# Some warnings come from gcc's optimizer, which sees all of a bare include.
the_optimizer_has_no_warning_either() {
    compile "$@" -O2
}

for family in gcc clang; do
    for standard in c99 c11 c17 c2x c++11 c++14 c++17 c++20 c++2b; do
        check every_macro_compiles_under_every_warning $family $standard
    done
done
check the_optimizer_has_no_warning_either gcc gnu17
check the_optimizer_has_no_warning_either gcc gnu++17
