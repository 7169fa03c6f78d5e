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
    compile_blocks "$page" c $CC -x c -std=gnu99 -DSTAGETIMER_CUDA -I"$ROOT/tests/devices/standin" "$@"
}

the_code_in_the_headers_opening_comment_compiles() {
    sed -n '1,/^#ifndef/p' "$ROOT/stagetimer.h" | awk '
        /^ \*     (static|stagetimer_)/ { print "```c"; open = 1 }
        /^ \* [^ ]/ && open { print "```"; open = 0 }
        open { print substr($0, 8) }' >opening.md
    [ "$(grep -c '^```c' opening.md)" = 2 ]
    the_code_compiles_in opening.md
}

every_link_leads_to_a_file_and_a_heading() {
    "$ROOT/tests/docs/links.sh" "$ROOT"/*.md "$ROOT"/docs/*.md
}

the_link_checker_reports_each_broken_link() {
    cat >page.md <<'END'
# The `make` target's 2nd use
<a id="named"></a>
[a](nowhere.md) and [b](page.md#no-such-heading), [c](#the-make-targets-2nd-use) and [d](page.md#named), [e](#remark)
[`f[0](x)`](https://example.com), and a [link of
two lines](#gone)
```sh
# remark
```
END
    fails "$ROOT/tests/docs/links.sh" page.md >broken
    printf 'page.md: broken link to %s\n' nowhere.md 'page.md#no-such-heading' '#remark' '#gone' | cmp - broken
}

make_help_lists_every_target() {
    make -s -C "$ROOT" help BUILD="$PWD" | cut -c 1-44 | tr -cs 'a-z-' '\n' >listed
    make -pq -C "$ROOT" help BUILD="$PWD" | sed -n 's/^\.PHONY: //p' | tr ' ' '\n' | grep -vx always >targets
    grep -qx run-cuda targets
    fails grep -vxFf listed targets
}

reference_of() {
    awk -f "$ROOT/src/reference.awk" "$1" "$1"
}

# If this fails, run `make`.
the_reference_is_up_to_date() {
    reference_of "$ROOT/src/api.h" | diff "$ROOT/docs/reference.md" -
}

the_reference_has_an_anchor_for_every_public_name() {
    sed 's/"[^"]*"//g' "$ROOT/src/api.h" | $CC -E -P -dD -DSTAGETIMER_DISABLE -I"$ROOT/src" -x c - |
        tr -cs 'A-Za-z0-9_' '\n' | grep -i '^stagetimer_.*[^_]$' | grep -vx STAGETIMER_DISABLE | sort -u >names
    grep -qx STAGETIMER_SORT_CALLS names
    sed -n -e 's/^### //p' -e 's/^| <a id="[a-z_]*"><.a>.\([A-Z_]*\).*/\1/p' "$ROOT/docs/reference.md" >entries
    fails grep -vxFf entries names
}

a_declaration_without_a_comment_is_refused() {
    sed -e '/A status as text/d' -e 's|/\* The median. \*/||' "$ROOT/src/api.h" >api.h
    fails reference_of api.h >/dev/null 2>errors
    grep -q 'stagetimer_strerror has no comment' errors
    grep -q 'p50_ns has no comment' errors
}

every_variable_and_reason_is_listed() {
    grep -o '"STAGETIMER_[A-Z_]*[A-Z]"' "$ROOT/stagetimer.h" | tr -d '"' | grep -vx STAGETIMER_FORWARD >names
    sed -n 's/^ *X([A-Z_]*, "\([a-z]*\)".*/\1/p' "$ROOT/src/core/troubles.h" >>names
    grep -qx STAGETIMER_LOG names
    grep -qx depth names
    while read -r name; do
        grep -qF "\`$name\`" "$ROOT/docs/limits.md"
    done <names
}

check the_code_compiles_in "$ROOT/README.md"
# The other pages have many blocks, and an extern file is the quickest to read.
for page in "$ROOT"/docs/*.md; do
    case $page in */reference.md) continue ;; esac # its blocks are the header's own declarations
    if grep -q '^```c$' "$page"; then check the_code_compiles_in "$page" -DSTAGETIMER_EXTERN=; fi
done
check the_code_in_the_headers_opening_comment_compiles
check every_link_leads_to_a_file_and_a_heading
check the_link_checker_reports_each_broken_link
check make_help_lists_every_target
check the_reference_is_up_to_date
check the_reference_has_an_anchor_for_every_public_name
check a_declaration_without_a_comment_is_refused
check every_variable_and_reason_is_listed
