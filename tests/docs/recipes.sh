#!/bin/sh
# The manual's C++ and Objective-C, against the stand-in declarations in prelude.h.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"
# shellcheck source=tests/docs/blocks.sh
. "$ROOT/tests/docs/blocks.sh"

the_recipes_compile_as() {
    cat "$ROOT/README.md" "$ROOT"/docs/*.md >manual.md
    compile_blocks manual.md "$@"
}

check the_recipes_compile_as cpp g++ -x c++ -std=c++11
check the_recipes_compile_as objc clang -x objective-c -fobjc-runtime=gnustep-2.0 -fobjc-arc
