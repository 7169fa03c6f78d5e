#!/bin/sh
# Each whole program of the manual prints the block of text that follows it, but for its times and paths.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"
# shellcheck source=tests/docs/blocks.sh
. "$ROOT/tests/docs/blocks.sh"

# The unit of a time depends on its size, and the slowest step on chance.
without_times() {
    LC_ALL=C sed -E -e 's/[0-9.]+ (ns|us|µs|ms|s)([^a-z]|$)/TIME\2/g' -e 's/[0-9.]+(%|[kM]?\/s)/RATIO/g' \
        -e 's/step [0-9]+\)/step N)/g' -e 's| /[^ ]*/logs| logs|' -e 's/(█|▉|▊|▋|▌|▍|▎|▏)//g' -e 's/ +/ /g' -e 's/ $//'
}

the_programs_print_what_is_shown_in() {
    write_programs "$1"
    for program in program*.c; do
        build_program "$program"
        $RUNNER ./program >printed 2>&1
        without_times <"${program%.c}.txt" >expected
        without_times <printed | diff expected -
    done
}

# Unoptimized, to be quick.
the_readmes_recipe_for_compiling_it_once_works() {
    write_programs "$ROOT/README.md"
    mv program1.c app.c
    cp "$ROOT/stagetimer.h" .
    grep '^cc .*-DSTAGETIMER_' "$ROOT/README.md" | sed "s|^cc -O2|$CC|" >recipe
    sh -e recipe
    $RUNNER ./a.out | grep -q vae.decode
}

check the_readmes_recipe_for_compiling_it_once_works
for page in "$ROOT/README.md" "$ROOT"/docs/*.md; do
    if grep -q '^int main(' "$page"; then check the_programs_print_what_is_shown_in "$page"; fi
done
