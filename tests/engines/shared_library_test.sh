#!/bin/sh
# libstagetimer.so: what it exports, and C programs that link it.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"
LIBRARY=$BUILT/libstagetimer.so

it_exports_the_public_functions_and_the_shared_state_only() {
    cc -E -P -DSTAGETIMER_EXTERN -x c "$ROOT/stagetimer.h" | tr '\n' ' ' | tr ';' '\n' |
        sed -n 's/^ *extern [^(]*\(stagetimer_[a-z_]*[a-z]\)(.*/\1/p' | sort -u > public
    grep -qx stagetimer_push public
    nm -D --defined-only "$LIBRARY" | awk '{ print $3 }' | sort > exported
    [ "$(grep -cx 'stagetimer_\(gate\|process\)_v[0-9]*_' exported)" = 2 ]
    grep -vx 'stagetimer_\(gate\|process\)_v[0-9]*_' exported | diff public -
}

a_program_that_links_it_needs_the_soname_and_shares_its_state_with_a_bare_include() {
    cat > app.c <<'END'
#include "stagetimer.h"
void attention(void);
int main(void) {
    const stagetimer_scope forward = stagetimer_push_forward(stagetimer_default());
    attention();
    stagetimer_pop(forward);
    return stagetimer_value(stagetimer_default(), "forward", "heads") != 8;
}
END
    cat > attention.c <<'END'
#include "stagetimer.h"
void attention(void) {
    STAGETIMER_SCOPE("attention");
    stagetimer_count("heads", 8);
}
END
    cc -I"$ROOT" -DSTAGETIMER_EXTERN -c app.c
    cc -I"$ROOT" -pthread app.o attention.c -L"$BUILT" -lstagetimer
    readelf -d a.out | grep 'NEEDED.*\[libstagetimer\.so\.[0-9]*\]'
    LD_LIBRARY_PATH=$BUILT ./a.out
}

check it_exports_the_public_functions_and_the_shared_state_only
check a_program_that_links_it_needs_the_soname_and_shares_its_state_with_a_bare_include
