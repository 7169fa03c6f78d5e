#!/bin/sh
# Whole programs, built as the manual says, by each compiler for Windows. Run it with-wine.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

# cross gcc|clang ARGUMENT...: with the warnings of the header's own code too.
cross() {
    case $1 in gcc) compiler=$WINDOWS_GCC ;; *) compiler=$WINDOWS_CLANG ;; esac
    shift
    $compiler -I"$ROOT" -DSTAGETIMER_CHECKED_ -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror "$@"
}

# run PROGRAM ARGUMENT...: its output goes into the file `output`.
run() {
    timeout 120 wine64 "$@" </dev/null >raw
    tr -d '\r' <raw >output
}

the_readmes_program_prints_its_table_and_obeys_variables() {
    awk '/^```/ && open { exit } open { print } /^```c$/ { open = 1 }' "$ROOT/README.md" >app.c
    cross "$@" app.c -pthread -static -o app.exe
    STAGETIMER_PROFILE=stages STAGETIMER_PROFILE_DIR='C:\prof' run app.exe
    grep -q '^├─ step  *30 ' output
    "$BUILT/stagetimer" check "$WINEPREFIX"/drive_c/prof/*.trace.json
    rm -r "$WINEPREFIX/drive_c/prof"
}

# parts COMPILER FLAG...: a program of C and C++ files, which include <windows.h> before the header, after it, or not.
parts() {
    echo '#include <windows.h>' >windows.c
    cross "$@" -c "$ROOT/tests/windows/parts.c" -o main.o
    cross "$@" -c "$ROOT/tests/hosts/linkage/part.c" -DPART=in_c -include windows.h -o c.o
    cross "$@" -c windows.c -include stagetimer.h -o windows.o
    cross "$@" -c -x c++ -fno-exceptions -isystem "$CXX_HEADERS" -isystem "$CXX_HEADERS/x86_64-w64-mingw32" \
        "$ROOT/tests/hosts/linkage/part.c" -DPART=in_cxx -o cxx.o
    cross "$1" ./*.o -static -lstdc++ -o app.exe
    run app.exe
    grep -q '"Pipeline.in_c":.*"Pipeline.in_cxx":' output
}

bare_files_share_one_state_and_need_only_kernel32_and_the_c_runtime() {
    parts "$1"
    x86_64-w64-mingw32-objdump -p app.exe | sed -n 's/.*DLL Name: //p' | sort | xargs >needed
    echo KERNEL32.dll msvcrt.dll | diff - needed
}

the_library_may_be_compiled_once() {
    cross "$1" -DSTAGETIMER_IMPLEMENTATION -x c -c /dev/null -include stagetimer.h -o implementation.o
    parts "$1" -O2 -DSTAGETIMER_EXTERN
}

the_diffusion_example_leaves_pictures_and_a_sound_trace() {
    cross "$1" -O1 -DSTAGETIMER_EXTERN "$ROOT/examples/diffusion.c" "$ROOT"/examples/model/*.c \
        "$BUILT/windows/$1/tests/support/implementation.o" -o diffusion.exe
    run diffusion.exe .
    [ "$(grep -c '─ vae.decode ' output)" = 3 ]
    [ -s picture-3.png ]
    "$BUILT/stagetimer" check ./*.trace.json
    "$BUILT/stagetimer" report ./*.trace.json | grep '^step .* 90$'
}

the_cmake_targets_build() {
    cmake -S "$ROOT/tests/packaging/user" -B . -DFROM_FOLDER="$ROOT" -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_C_COMPILER="$WINDOWS_GCC"
    cmake --build . --target bare once
    for program in bare once; do
        run $program.exe
        grep -q '─ vae.decode  *1 ' output
    done
}

# The manual's recipe for MSVC, with gcc in its place: clang builds a DLL, and standard C++ calls it.
standard_cxx_may_use_a_dll_that_clang_built() {
    cross clang -shared -DSTAGETIMER_IMPLEMENTATION -x c /dev/null -include stagetimer.h -o stagetimer.dll -Wl,--out-implib,stagetimer.lib
    x86_64-w64-mingw32-g++-win32 -std=c++11 -I"$ROOT" -include "$ROOT/tests/packaging/without_gnu.h" \
        -DSTAGETIMER_EXTERN "$ROOT/tests/packaging/standard.cc" stagetimer.lib -static -o app.exe
    run app.exe
    diff "$ROOT/tests/packaging/standard.txt" output
}

# clang-cl's target, which lacks __GNUC__. Microsoft's headers are not here, and mingw-w64's need that macro.
the_implementation_compiles_for_microsofts_abi() {
    { printf '#include <%s.h>\n' assert errno io stdarg stdbool stddef stdint stdio stdlib string &&
        printf '#undef __GNUC__\n#include "stagetimer.h"\n'; } >implementation.c
    cross clang --target=x86_64-pc-windows-msvc -fgnuc-version=12 -fno-ms-compatibility -Wno-sign-conversion -D_UCRT \
        -isystem /usr/x86_64-w64-mingw32/include -DSTAGETIMER_IMPLEMENTATION -c implementation.c -o implementation.obj
    x86_64-w64-mingw32-nm implementation.obj | grep ' T stagetimer_print$'
}

# runtimes.c is a stand-in for each runtime in turn, and a program that loads the stand-ins.
runtimes_are_found_by_their_windows_names() {
    set -- gcc -DSTAGETIMER_CUDA -I"$ROOT/tests/devices/standin"
    cross "$@" -shared -DSTAND_IN "$ROOT/tests/windows/runtimes.c" -o stand-in.dll
    for name in nvcuda amdhip64_6 ze_loader OpenCL; do cp stand-in.dll $name.dll; done
    cross "$@" "$ROOT/tests/windows/runtimes.c" -o app.exe
    WINEDLLOVERRIDES="$WINEDLLOVERRIDES;opencl=n" run app.exe # rather than Wine's own
}

CXX_HEADERS=$(dirname "$($WINDOWS_GCC -print-libgcc-file-name)")/include/c++
for family in gcc clang; do
    check the_readmes_program_prints_its_table_and_obeys_variables $family -O2
    check bare_files_share_one_state_and_need_only_kernel32_and_the_c_runtime $family
    check the_library_may_be_compiled_once $family
    check the_diffusion_example_leaves_pictures_and_a_sound_trace $family
done
check the_cmake_targets_build
check standard_cxx_may_use_a_dll_that_clang_built
check the_implementation_compiles_for_microsofts_abi
check runtimes_are_found_by_their_windows_names
