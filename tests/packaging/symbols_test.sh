#!/bin/sh
# What the header brings into a program's namespace, and what it needs from the system.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

KEPT=$(mktemp -d)
trap 'rm -rf "$KEPT"' EXIT

# Into all.o, once for all the tests that need it.
compile_every_function() {
    [ -f "$KEPT/all.o" ] ||
        gcc -pthread -fPIC -DSTAGETIMER_ZLIB -fkeep-inline-functions -x c -c "$ROOT/stagetimer.h" -o "$KEPT/all.o"
    cp "$KEPT/all.o" .
}

# A name with a dot is a function's own static variable, and one that the header lacks is the system's.
every_symbol_has_the_prefix() {
    compile_every_function
    nm --defined-only all.o | awk '$3 !~ /\./ { print $3 }' > all
    grep -owFf all "$ROOT/stagetimer.h" > symbols
    grep -qx stagetimer_print symbols
    fails grep -v '^stagetimer_' symbols
}

the_only_global_symbols_are_weak_and_versioned() {
    compile_every_function
    nm --defined-only --extern-only all.o > symbols
    [ -s symbols ]
    fails grep -v ' [VW] stagetimer_[a-z_]*_v[0-9][0-9]*_$' symbols
}

every_macro_has_the_prefix() {
    sed -n 's/^ *# *\(define\|undef\) *//p' "$ROOT/stagetimer.h" > macros
    grep -q '^STAGETIMER_SCOPE(' macros
    fails grep -v '^STAGETIMER_' macros
}

names_at_file_scope() {
    clang -w -fsyntax-only -fno-color-diagnostics -Xclang -ast-dump "$1" | grep -v ' implicit ' | sed -n \
        -e "s/^[|\`]-\(Function\|Var\|Typedef\)Decl [^']* \([A-Za-z0-9_]*\) '.*/\2/p" \
        -e "s/^[| ] [|\`]-EnumConstantDecl [^']* \([A-Za-z0-9_]*\) '.*/\1/p" \
        -e "s/^[|\`]-RecordDecl .* \(struct\|union\) \([A-Za-z0-9_]*\).*/\2/p" | sort -u
}

every_type_and_constant_has_the_prefix() {
    clang -E -pthread -DSTAGETIMER_ZLIB -x c "$ROOT/stagetimer.h" > all.i
    awk '/^# [0-9]/ { ours = $3 ~ /stagetimer\.h"$/ } !ours' all.i > system.i
    names_at_file_scope all.i > all
    names_at_file_scope system.i > system
    comm -23 all system > ours
    grep -qx stagetimer_desc ours
    grep -qx STAGETIMER_OK ours
    fails grep -iv '^stagetimer\(_\|$\)' ours
}

it_never_exits_aborts_opens_a_socket_starts_a_thread_or_handles_a_signal() {
    compile_every_function
    nm --undefined-only all.o | awk '{ print $2 }' > needed
    grep -qx pthread_key_create needed
    fails grep -xE '_*(exit|Exit|quick_exit|abort|assert_fail|raise|kill|socket|fork|system|popen)' needed
    fails grep -E '^_*(bsd_|sysv_)?signal|sigaction|pthread_create|thrd_create' needed
}

a_program_that_asks_for_no_device_does_not_link_dlopen() {
    gcc "$1" -pthread -I"$ROOT" -c "$ROOT/tests/packaging/every_macro.c"
    nm --undefined-only every_macro.o > needed
    grep -q pthread_key_create needed
    fails grep 'dlopen\|dlsym' needed
}

without_the_environment_nothing_reads_a_variable() {
    for switch in '' -DSTAGETIMER_NO_ENVIRONMENT; do
        gcc "$1" -pthread -DSTAGETIMER_IMPLEMENTATION $switch -x c -c "$ROOT/stagetimer.h" -o all.o
        nm --undefined-only all.o | grep -c 'getenv\|environ' >>counts || true
    done
    printf '1\n0\n' | diff - counts
}

# The public functions, but for CUDA's, which need a switch.
public_functions() {
    sed -n 's/^FUNCTION([^,]*, \([a-z_]*\),.*/\1/p' "$ROOT/tests/packaging/public_names.c" | grep -v cuda | sort
}

# This also shows that the switch wins over STAGETIMER_EXTERN.
an_implementation_defines_every_public_function_with_c_linkage() {
    "$@" -pthread -DSTAGETIMER_EXTERN -DSTAGETIMER_IMPLEMENTATION -c "$ROOT/stagetimer.h" -o all.o
    nm --defined-only --extern-only all.o | awk '$2 == "T" && $3 !~ /_$/ { print $3 }' | sort > defined
    public_functions | diff - defined
}

an_extern_file_defines_nothing() {
    "$@" -DSTAGETIMER_EXTERN -I"$ROOT" -c "$ROOT/tests/packaging/every_macro.c"
    nm every_macro.o > symbols
    grep -q ' U stagetimer_print$' symbols
    fails grep ' [TtVW] stagetimer_\|pthread' symbols
}

a_librarys_copy_of_the_functions_is_hidden() {
    echo '#include "stagetimer.h"' > implementation.c
    "$@" -fPIC -pthread -I"$ROOT" -DSTAGETIMER_IMPLEMENTATION -c implementation.c
    "$@" -fPIC -pthread -I"$ROOT" -DSTAGETIMER_EXTERN -c "$ROOT/tests/packaging/every_macro.c"
    "$1" -shared -pthread implementation.o every_macro.o -o library.so
    nm --dynamic library.so | grep stagetimer > symbols
    [ -s symbols ]
    fails grep -v ' stagetimer_[a-z_]*_v[0-9][0-9]*_$' symbols
}

for rule in an_implementation_defines_every_public_function_with_c_linkage an_extern_file_defines_nothing \
    a_librarys_copy_of_the_functions_is_hidden; do
    check $rule gcc -x c
    check $rule clang++ -x c++
done
check a_librarys_copy_of_the_functions_is_hidden g++ -x c++
check without_the_environment_nothing_reads_a_variable -O0
check every_symbol_has_the_prefix
check the_only_global_symbols_are_weak_and_versioned
check every_macro_has_the_prefix
check every_type_and_constant_has_the_prefix
check it_never_exits_aborts_opens_a_socket_starts_a_thread_or_handles_a_signal
check a_program_that_asks_for_no_device_does_not_link_dlopen -O0
check a_program_that_asks_for_no_device_does_not_link_dlopen -Og
