#!/bin/sh
# The header against the list in public_names.c.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

LIST=$ROOT/tests/packaging/public_names.c
CUDA_STANDIN=$ROOT/tests/devices/standin

no_public_name_has_gone_or_changed() {
    $CC -std=c99 -I"$ROOT" -fsyntax-only "$LIST"
    $CC -std=c99 -I"$ROOT" -fsyntax-only -DSTAGETIMER_CUDA -I"$CUDA_STANDIN" "$LIST"
}

every_public_name_is_there_when_disabled() {
    $CC -std=c99 -I"$ROOT" -fsyntax-only -DSTAGETIMER_DISABLE "$LIST"
}

# Public names are those with the prefix that do not end in an underscore. Strings hold variables' names.
public_names_in() {
    sed 's/"\([^"\\]\|\\.\)*"//g' | tr -cs 'A-Za-z0-9_' '\n' | grep -i '^stagetimer_.*[^_]$' | sort -u
}

the_list_has_every_public_name() {
    $CC -std=c99 -E -dD -DSTAGETIMER_CUDA -I"$CUDA_STANDIN" -x c "$ROOT/stagetimer.h" > text
    public_names_in < text > defined
    public_names_in < "$LIST" > listed
    grep -qx STAGETIMER_SCOPE defined
    comm -23 defined listed > unlisted
    fails grep . unlisted
}

# A prototype alone would pass the checks above, and fail in a user's link.
every_function_has_a_disabled_form() {
    {
        echo '#include "stagetimer.h"'
        echo 'void (*functions[])(void) = {'
        sed -n 's/^FUNCTION([^,]*, \([a-z_]*\),.*/(void (*)(void))\1,/p' "$LIST"
        echo '}; int main(void) { return 0; }'
    } > all.c
    grep -q stagetimer_print all.c
    # shellcheck disable=SC2086 # a list of options
    $CC -std=c99 -I"$ROOT" -DSTAGETIMER_DISABLE all.c -o all $LDFLAGS
}

the_version_string_matches_its_numbers() {
    echo '#include "stagetimer.h"' > version.c
    printf 'STAGETIMER_VERSION%s ' '' _MAJOR _MINOR _PATCH >> version.c
    $CC -E -P -I"$ROOT" -DSTAGETIMER_DISABLE version.c | grep . | tail -n 1 > version
    read -r string major minor patch < version
    [ "$string" = "\"$major.$minor.$patch\"" ]
}

check no_public_name_has_gone_or_changed
check every_public_name_is_there_when_disabled
check the_list_has_every_public_name
check every_function_has_a_disabled_form
check the_version_string_matches_its_numbers
