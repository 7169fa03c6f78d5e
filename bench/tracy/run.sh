#!/bin/sh
# run.sh PREFIX: builds and runs the comparison with the Tracy client under PREFIX, in the current folder.
set -eu
here=$ROOT/bench/tracy
if [ ! -f "$1/include/tracy/tracy/Tracy.hpp" ]; then
    echo "Skipping Tracy: set TRACY to the prefix of its client (conda-forge's tracy-profiler-client)."
    exit 0
fi
if ! "$ROOT/tests/tools/no-network" true; then
    echo "Skipping Tracy: it broadcasts, and no network namespace can be made here."
    exit 0
fi
$CXX -O2 -fPIC -shared -DTRACY_ENABLE -isystem "$1/include/tracy" "$here/zones.cc" -o libzones.so \
    -L"$1/lib" -Wl,-rpath,"$1/lib" -lTracyClient
$CC -O2 -fPIC -shared -pthread -I"$ROOT" "$here/scopes.c" -o libscopes.so
$CC -O2 "$here/main.c" -o beside-tracy -ldl
"$ROOT/tests/tools/no-network" ./beside-tracy "$(readlink /proc/self/ns/net)"
