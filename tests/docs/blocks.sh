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

# write_programs PAGE: writes each C block that has a main as programN.c, and the next text block as programN.txt.
write_programs() {
    awk '/^```/ && fence == "" { fence = $0; block = ""; next }
        /^```$/ {
            if (fence == "```c" && block ~ /\nint main\(/) printf "%s", block > ("program" ++n ".c")
            else if (fence == "```text" && n && !shown[n]++) printf "%s", block > ("program" n ".txt")
            fence = ""
        }
        { block = block $0 "\n" }' "$1"
}

# build_program FILE...: makes ./program. It links the tests' copy of the library, which is quicker than compiling one.
build_program() {
    # shellcheck disable=SC2086 # lists of options
    $CC $CFLAGS -pthread -Wall -Werror -Wno-unused -DSTAGETIMER_EXTERN -I"$ROOT" "$@" \
        "$BUILT/tests/support/implementation.o" -o program $LDFLAGS
}
