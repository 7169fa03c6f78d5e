#!/bin/sh
# The macros in what a C++20 module exports, which needs STAGETIMER_EXTERN.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

write_sources() {
    cat > model.cc <<'END'
module;
#define STAGETIMER_EXTERN
#include "stagetimer.h"
export module model;
export template <typename Value> Value twice(Value value) {
    return STAGETIMER_CALL("twice", value + value);
}
export int serve(int value) {
    STAGETIMER_FORWARD(stagetimer_default());
    STAGETIMER_SCOPE("serve");
    return twice(value);
}
END
    printf '%s\n' 'import model;' 'int main() { return serve(3) + twice(4L) != 14; }' > main.cc
}

link_and_run() {
    # shellcheck disable=SC2086 # a list of options
    g++ model.o main.o "$BUILT/tests/support/implementation.o" -pthread -o program $LDFLAGS
    STAGETIMER_LOG=1 ./program 2> log
    [ "$(grep -c 'Pipeline.twice took' log)" = 2 ]
    grep -q 'Pipeline.forward took' log
}

call_works_in_an_exported_template_with_gcc() {
    write_sources
    g++ -std=c++20 -fmodules-ts "$1" -Wall -Werror -I"$ROOT" -c model.cc main.cc
    link_and_run
}

# build_module CLANG...
build_module() {
    write_sources
    "$@" -std=c++20 -fPIC -Wall -Werror -I"$ROOT" -x c++-module --precompile model.cc -o model.pcm
    "$@" -std=c++20 -fPIC -w -c model.pcm
}

# zig carries one, but without the system's folders of headers.
call_works_in_an_exported_template_with_a_recent_clang() {
    folders=$(g++ -x c++ -E -v /dev/null 2>&1 | sed -n 's|^ \(/[^ ]*\)$|-isystem \1|p')
    # shellcheck disable=SC2086 # a list of options
    build_module zig clang "$1" $folders
    zig clang "$1" -std=c++20 -fPIC -Wall -Werror -fprebuilt-module-path=. -c main.cc
    link_and_run
}

# It hides every type that a module includes from the files that import it.
call_works_with_clang_14_if_the_importer_includes_the_header() {
    build_module clang++ "$1"
    clang++ "$1" -std=c++20 -fPIC -Wall -Werror -fprebuilt-module-path=. -DSTAGETIMER_EXTERN \
        -include "$ROOT/stagetimer.h" -c main.cc
    link_and_run
}

for level in -O0 -O2; do
    check call_works_in_an_exported_template_with_gcc $level
    check call_works_in_an_exported_template_with_a_recent_clang $level
    check call_works_with_clang_14_if_the_importer_includes_the_header $level
done
