# shellcheck shell=sh
# compile_blocks PAGE LANGUAGE COMPILER...: checks each of a page's code blocks in that language. One that has
# a line of file scope is compiled as it is, and any other as a function's body.
compile_blocks() {
    awk -v fence="\`\`\`$2" '/^```/ && out { close(out); out = ""; next }
        out { print > out }
        $0 == fence { out = "block" ++n ".txt" }' "$1"
    shift 2
    for block in block*.txt; do
        if grep -Eq '^(static|void|#include|STAGETIMER_WRAP)' "$block"; then
            cat "$block"
        else
            echo 'void block(void) {' && cat "$block" && echo '}'
        fi | "$@" -pthread -fsyntax-only -Wall -Werror -Wno-unused -I"$ROOT" -include "$ROOT/tests/docs/prelude.h" -
    done
}
