#!/bin/sh
# The manual's C compiles, its links lead somewhere, and its reference is complete.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"
# shellcheck source=tests/docs/blocks.sh
. "$ROOT/tests/docs/blocks.sh"

# the_code_compiles_in PAGE FLAG...
the_code_compiles_in() {
    page=$1
    shift
    # shellcheck disable=SC2086 # CC may have arguments
    compile_blocks "$page" c $CC -x c -std=c99 -DSTAGETIMER_CUDA -I"$ROOT/tests/devices/standin" "$@"
}

the_code_in_the_headers_opening_comment_compiles() {
    sed -n '1,/^#ifndef/p' "$ROOT/stagetimer.h" | awk '
        /^ \*     (static|stagetimer_)/ { print "```c"; open = 1 }
        /^ \* [^ ]/ && open { print "```"; open = 0 }
        open { print substr($0, 8) }' >opening.md
    [ "$(grep -c '^```c' opening.md)" = 2 ]
    the_code_compiles_in opening.md
}

every_link_leads_to_a_file() {
    for page in "$ROOT/README.md" "$ROOT"/docs/*.md; do
        sed -n 's/.*[^[]](\([^):#][^):#]*\)[#)].*/\1/p' "$page" | while read -r target; do
            [ -e "${page%/*}/$target" ]
        done
    done
}

the_reference_has_every_function_and_variable() {
    sed -n -e 's/^STAGETIMER_API_ [^(]*\(stagetimer_[a-z_]*[a-z]\)(.*/\1/p' \
        -e 's/.*"\(STAGETIMER_[A-Z_]*[A-Z]\)".*/\1/p' "$ROOT/stagetimer.h" | sort -u >names
    [ "$(wc -l <names)" -gt 55 ]
    while read -r name; do
        grep -qw "$name" "$ROOT/docs/reference.md"
    done <names
}

check the_code_compiles_in "$ROOT/README.md"
# The other pages have many blocks, and an extern file is the quickest to read.
for page in "$ROOT"/docs/*.md; do
    if grep -q '^```c$' "$page"; then check the_code_compiles_in "$page" -DSTAGETIMER_EXTERN=; fi
done
check the_code_in_the_headers_opening_comment_compiles
check every_link_leads_to_a_file
check the_reference_has_every_function_and_variable
