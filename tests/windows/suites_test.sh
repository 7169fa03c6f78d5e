#!/bin/sh
# The behaviour tests, the model test and this folder's own, as each compiler built them. Run it with-wine.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

# passes COMPILER SUITE TEST: the Linux command and unzip then check the files that the test has left.
passes() {
    timeout 60 wine64 "$BUILT/windows/$1/tests/windows/$2.exe" "$3" </dev/null
    # That test's threads pass tasks to one another, and each has a clock of its own, so its slices may overlap.
    [ "$3" != requests_stay_exact_while_another_thread_does_everything_at_once ] || return 0
    find . -type f -name '*.trace.json' -size +1 -print0 | xargs -0 -r -n 1 "$BUILT/stagetimer" check
    find . -type f -name '*.xlsx' -size +1 -print0 | xargs -0 -r -n 1 unzip -tq
}

for compiler in gcc clang; do
    for suite in ${SUITES:-windows header model}; do
        names=$(wine64 "$BUILT/windows/$compiler/tests/windows/$suite.exe" | tr -d '\r' | grep -v '^helper_')
        for name in ${names:-no_test_is_listed}; do
            check passes "$compiler" "$suite" "$name"
        done
    done
done
