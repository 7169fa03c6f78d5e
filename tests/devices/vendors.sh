#!/bin/sh
# The header against the vendors' real headers, compilers and runtimes, with no device.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"
HERE=$ROOT/tests/devices
NEWER_CUPTI=${TOOLS:-$HOME/.cache/stagetimer-ci}/cupti/targets/x86_64-linux
# On a machine that has a GPU, these tests still see none.
export CUDA_VISIBLE_DEVICES=-1 HIP_VISIBLE_DEVICES=-1

strictly() {
    "$@" -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -pthread -I"$ROOT"
}

with_cuda() {
    strictly "$@" -DSTAGETIMER_CUDA -isystem "$CUDA_HOME/include"
}

the_toolkit_is_found_behind_a_wrapper_script() {
    printf '#!/bin/sh\nexec "%s" "$@"\n' "$(command -v "$NVCC")" >nvcc
    chmod +x nvcc
    found=$(env -u CUDA_HOME -u MAKEFLAGS make -s -C "$ROOT" BUILD="$PWD" NVCC="$PWD/nvcc" cuda-home)
    test -f "$found/include/cuda_runtime_api.h"
}

types_match_cuda() {
    with_cuda g++ -std=c++17 -fsyntax-only "$HERE/signatures.cc"
    with_cuda g++ -std=c++17 -fsyntax-only -DCUDA_API_PER_THREAD_DEFAULT_STREAM -isystem "$NEWER_CUPTI/include" \
        "$HERE/signatures.cc"
}

# cupti_records_are_read_rightly FOLDER: the folder has CUPTI's headers.
cupti_records_are_read_rightly() {
    with_cuda g++ -std=c++17 -isystem "$1" "$HERE/cupti_records.cc" -o program
    ./program
}

types_match_hip() {
    strictly g++ -std=c++17 -fsyntax-only -DCHECK_HIP -D__HIP_PLATFORM_AMD__ "$HERE/signatures.cc"
}

types_match_opencl_and_level_zero() {
    if echo '#include <level_zero/ze_api.h>' | cc -E - | grep -q zeCommandListHostSynchronize; then
        set -- -DHAS_LIST_SYNC
    fi
    if echo '#include <level_zero/ze_api.h>' | cc -E - | grep -q zeCommandListGetContextHandle; then
        set -- "$@" -DHAS_LIST_CONTEXT
    fi
    strictly clang++ -std=c++17 -fsyntax-only "$@" "$HERE/signatures.cc"
}

compiles_without_warnings() {
    for standard in c99 c11 c17 c++11 c++17 c++20; do
        with_cuda "$1" -x "${standard%??}" -std="$standard" -fsyntax-only "$HERE/every_device.c"
    done
}

compiles_for_macos() {
    strictly zig cc -target "$1-macos" -std=c99 -O0 "$HERE/every_device.c" -o program
    strictly zig cc -target "$1-macos" -std=c99 -O0 -D_POSIX_C_SOURCE=200809L -c "$HERE/every_device.c" -o strict.o
    grep -q startCaptureWithDescriptor program
}

static_musl_says_that_nothing_is_loaded() {
    strictly musl-gcc -std=c99 -static "$HERE/every_device.c" -o program
    ./program | grep '^hip: no libamdhip64.so is loaded'
}

only_a_named_runtime_refers_to_dlopen() {
    printf '#include "stagetimer.h"\nint main(void) { return !stagetimer_set_device(0, DEVICE); }\n' >app.c
    for compiler in gcc clang; do
        strictly "$compiler" -c '-DDEVICE=(stagetimer_device){0}' app.c -o none.o
        strictly "$compiler" -c '-DDEVICE=stagetimer_hip()' app.c -o hip.o
        nm -u hip.o | grep dlopen
        nm none.o >symbols
        fails grep -E ' dl(open|sym|close|error)$' symbols
    done
}

# Where a driver is installed, nothing loads it, since the program has not.
has_driver() {
    /sbin/ldconfig -p | grep -q libcuda.so.1
}

expect_cuda_to_be_unavailable() {
    "$1" >out 2>log
    if has_driver; then
        grep '^cuda: the program has not started the GPU yet' out
        return
    fi
    test "$(wc -l <log)" -eq 1
    grep -E 'cuda is unavailable: no (driver|device).*timing is host only' log
    grep -F '(host only: cuda is unavailable)' out
    grep -E '^capture: no (driver|device)' out
}

real_cuda_without_a_device_from_c() {
    expect_cuda_to_be_unavailable "$BUILT/tests/devices/every_device"
}

real_cuda_without_a_device_from_cxx() {
    with_cuda g++ -std=c++11 -x c++ -c "$HERE/every_device.c" -o program.o
    g++ program.o -o program -pthread -L"$CUDA_HOME/lib64" -lcudart_static -ldl -lrt
    expect_cuda_to_be_unavailable ./program
}

real_cuda_without_a_device_from_cu() {
    "$NVCC" -x cu -DSTAGETIMER_CUDA -I"$ROOT" -Werror all-warnings --default-stream per-thread \
        -Xcompiler -Wall,-Wextra,-Wshadow,-Wconversion,-Werror "$HERE/every_device.c" -o program
    expect_cuda_to_be_unavailable ./program
}

# The toolkit's stub plays a driver that is installed.
real_cuda_leaves_an_installed_driver_unloaded() {
    ln -s "$CUDA_HOME/lib64/stubs/libcuda.so" libcuda.so.1
    LD_LIBRARY_PATH=$PWD LD_DEBUG=files "$BUILT/tests/devices/every_device" >out 2>log
    grep 'calling init: .*libcudart' log
    fails grep 'calling init: .*libcuda\.so' log
    grep '^cuda: the program has not started the GPU yet' out
}

real_hip_without_a_device() {
    "$BUILT/tests/devices/every_device" libamdhip64.so | grep -E '^hip: (no device|the program has not started)'
}

real_cupti_without_a_driver_warns_once_and_the_profile_goes_on() {
    test -f "$1/libcupti.so.13" || test "$1" != "$NEWER_CUPTI/lib"
    STAGETIMER_PROFILE=stages STAGETIMER_PROFILE_KERNELS=1 STAGETIMER_TIMING=host \
        LD_LIBRARY_PATH=$1 "$BUILT/tests/devices/every_device" >out 2>log
    grep '"name":"matmul"' logs/*.trace.json
    test "$(grep -cE 'without finding kernels: no (driver|device)' log)" -eq 1
}

running_on_a_gpu_builds_for_it_and_finds_cupti() {
    env -u MAKEFLAGS make -n -C "$ROOT" BUILD="$PWD" "$1" >commands
    grep -e '-DSTAGETIMER_CUDA .* -arch=native' commands
    grep 'LD_LIBRARY_PATH=.*extras/CUPTI/lib64' commands
}

library_that_has_asked_for_kernels_stays_loaded() {
    printf '#include "stagetimer.h"\nvoid run(void) { STAGETIMER_FORWARD(stagetimer_default()); }\n' >plugin.c
    with_cuda cc -fPIC -shared plugin.c -o plugin.so -L"$CUDA_HOME/lib64" -Wl,-rpath,"$CUDA_HOME/lib64" -lcudart
    cat >host.py <<'END'
import ctypes, _ctypes
plugin = ctypes.CDLL("./plugin.so")
plugin.run()
_ctypes.dlclose(plugin._handle)
print("plugin.so" in open("/proc/self/maps").read())
END
    test "$(STAGETIMER_PROFILE=stages python3 host.py)" = False
    test "$(STAGETIMER_PROFILE=stages STAGETIMER_PROFILE_KERNELS=1 python3 host.py)" = True
}

real_driver_has_every_function_that_is_looked_for() {
    sed -n 's/^ *NEED([^,]*, [^,]*, \(cu[A-Z][A-Za-z0-9_]*\),.*/\1/p' "$ROOT/stagetimer.h" | sort >wanted
    nm -D "$CUDA_HOME/lib64/stubs/libcuda.so" | awk '{ print $3 }' | sort >there
    test "$(comm -12 wanted there | wc -l)" -eq "$(wc -l <wanted)"
    test -s wanted
}

build_without_cuda_has_no_cupti_and_says_so() {
    strictly cc -std=c99 "$HERE/every_device.c" -o program
    fails grep -i cupti program
    STAGETIMER_PROFILE=stages STAGETIMER_PROFILE_KERNELS=1 ./program 2>&1 | grep 'kernels: build with STAGETIMER_CUDA'
}

extern_file_with_cuda_does_not_link_to_an_implementation_without() {
    printf '#include "stagetimer.h"\nint main(void) { STAGETIMER_SCOPE("a"); return 0; }\n' >app.c
    strictly cc -DSTAGETIMER_IMPLEMENTATION -x c -c "$ROOT/stagetimer.h" -o implementation.o
    strictly cc -DSTAGETIMER_EXTERN app.c implementation.o
    fails with_cuda cc -O2 -DSTAGETIMER_EXTERN app.c implementation.o 2>log
    grep stagetimer_implementation_with_STAGETIMER_CUDA_ log
}

real_level_zero_loader_is_found() {
    "$BUILT/tests/devices/every_device" | grep '^xpu: no libze_loader.so.1 is loaded'
    "$BUILT/tests/devices/every_device" libze_loader.so.1 | grep '^xpu: ready'
}

stages_are_nvtx_ranges_and_ops_are_not() {
    with_cuda cc -fPIC -shared "$HERE/nvtx_tool.c" -o tool.so
    NVTX_INJECTION64_PATH=$PWD/tool.so "$BUILT/tests/devices/every_device" >out
    grep '^forward(diffuse(step()step()))' out
}

check the_toolkit_is_found_behind_a_wrapper_script
check types_match_cuda
check cupti_records_are_read_rightly "$CUDA_HOME/include"
check cupti_records_are_read_rightly "$NEWER_CUPTI/include"
check types_match_hip
check types_match_opencl_and_level_zero
check compiles_without_warnings gcc
check compiles_without_warnings clang
check compiles_for_macos aarch64
check compiles_for_macos x86_64
check static_musl_says_that_nothing_is_loaded
check only_a_named_runtime_refers_to_dlopen
check real_cuda_without_a_device_from_c
check real_cuda_without_a_device_from_cxx
check real_cuda_without_a_device_from_cu
check real_cuda_leaves_an_installed_driver_unloaded
check real_hip_without_a_device
check real_cupti_without_a_driver_warns_once_and_the_profile_goes_on "$CUDA_HOME/extras/CUPTI/lib64:$CUDA_HOME/lib64"
check real_cupti_without_a_driver_warns_once_and_the_profile_goes_on "$NEWER_CUPTI/lib"
check running_on_a_gpu_builds_for_it_and_finds_cupti run-cuda
check running_on_a_gpu_builds_for_it_and_finds_cupti test-gpu
check library_that_has_asked_for_kernels_stays_loaded
check real_driver_has_every_function_that_is_looked_for
check build_without_cuda_has_no_cupti_and_says_so
check extern_file_with_cuda_does_not_link_to_an_implementation_without
check real_level_zero_loader_is_found
check stages_are_nvtx_ranges_and_ops_are_not
