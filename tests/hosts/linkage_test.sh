#!/bin/sh
# One state for a whole program, however its files are compiled and linked.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

SOURCES=$ROOT/tests/hosts/linkage
TRACE='profile_trace-full_stages-global-rank0.trace.json'

# build_and_run C_COMPILER C++_COMPILER SWITCH FLAG...
build_and_run() {
    c=$1 cxx=$2 switch=$3
    shift 3
    set -- -pthread -I"$ROOT" -Wall -Wextra -Werror "$@"
    "$c" "$@" -c "$SOURCES/main.c"
    "$c" "$@" -c "$SOURCES/part.c" -DPART=in_c -o in_c.o
    "$c" "$@" -c "$SOURCES/part.c" -DPART=with_switch "$switch" -o with_switch.o
    "$c" "$@" -c "$SOURCES/part.c" -DPART=disabled -DSTAGETIMER_DISABLE -o disabled.o
    "$c" "$@" -c "$SOURCES/part.c" -DPART=in_archive -fno-lto -fPIC -o archived.o
    ar rcs libarchive.a archived.o
    "$cxx" "$@" -c -x c++ "$SOURCES/part.c" -DPART=in_cxx -o in_cxx.o
    "$c" "$@" -shared -fPIC "$SOURCES/part.c" -DPART=in_shared_c -o libshared_c.so
    "$cxx" "$@" -shared -fPIC -x c++ "$SOURCES/part.c" -DPART=in_shared_cxx -o libshared_cxx.so
    "$cxx" "$@" main.o in_c.o in_cxx.o with_switch.o disabled.o libarchive.a ./libshared_c.so \
        ./libshared_cxx.so -lz -o program
    STAGETIMER_LOG=1 ./program > out 2> log
    grep -qx 'calls: 7' out
}

c_and_cxx_files_and_static_and_shared_libraries_share_one_state() {
    c=$1 cxx=$2
    shift 2
    build_and_run "$c" "$cxx" -DNO_SWITCH "$@"
    for part in in_c in_cxx in_archive in_shared_c in_shared_cxx; do
        grep -q "\"Pipeline.$part\"" out
        grep -q "\"$part\"" "$TRACE"
    done
    for part in in_cxx in_shared_cxx; do
        grep -q "$part.constructor took" log
        grep -q "$part.destructor took" log
    done
}

files_may_disagree_on_build_switches() {
    build_and_run gcc g++ -DSTAGETIMER_ZLIB
    grep -q '"Pipeline.with_switch"' out
    fails grep disabled out log
    gzip -dc "$TRACE.gz" | grep -q '"in_shared_cxx"'
}

# The program and each shared library have an implementation, and two files stay bare includes.
extern_files_implementations_and_bare_files_share_one_state() {
    c=$1 cxx=$2
    shift 2
    set -- -pthread -I"$ROOT" -Wall -Wextra -Werror "$@"
    "$c" "$@" -c "$SOURCES/main.c" -DSTAGETIMER_EXTERN
    "$c" "$@" -c "$SOURCES/part.c" -DPART=in_c -o in_c.o
    "$c" "$@" -c "$SOURCES/part.c" -DPART=with_switch -DSTAGETIMER_IMPLEMENTATION -o with_switch.o
    "$c" "$@" -c "$SOURCES/part.c" -DPART=disabled -DSTAGETIMER_DISABLE -o disabled.o
    "$cxx" "$@" -c -x c++ "$SOURCES/part.c" -DPART=in_cxx -DSTAGETIMER_EXTERN -o in_cxx.o
    "$c" "$@" -c -fPIC "$SOURCES/part.c" -DPART=in_archive -DSTAGETIMER_EXTERN -o archived.o
    "$c" "$@" -shared -fPIC "$SOURCES/part.c" -DPART=in_shared_c -o libshared_c.so
    "$cxx" "$@" -shared -fPIC archived.o -x c++ "$SOURCES/part.c" -DPART=in_shared_cxx \
        -DSTAGETIMER_IMPLEMENTATION -o libshared_cxx.so
    "$cxx" "$@" main.o in_c.o in_cxx.o with_switch.o disabled.o ./libshared_c.so ./libshared_cxx.so -o program
    ./program > out
    for part in in_c in_cxx with_switch in_archive in_shared_c in_shared_cxx; do
        grep -q "\"Pipeline.$part\"" out
        grep -q "\"$part\"" "$TRACE"
    done
}

check extern_files_implementations_and_bare_files_share_one_state gcc g++ -fvisibility=hidden
check extern_files_implementations_and_bare_files_share_one_state clang clang++
check c_and_cxx_files_and_static_and_shared_libraries_share_one_state gcc g++
check c_and_cxx_files_and_static_and_shared_libraries_share_one_state gcc clang++ -fvisibility=hidden
check c_and_cxx_files_and_static_and_shared_libraries_share_one_state gcc g++ -O1 -flto -fvisibility=hidden
check c_and_cxx_files_and_static_and_shared_libraries_share_one_state clang clang++ -O1 -flto \
    -fvisibility=hidden -fuse-ld=lld -Wno-unused-command-line-argument
check files_may_disagree_on_build_switches
