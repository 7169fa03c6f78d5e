#!/bin/sh
# The ways of getting the header into a program outside the checkout, and what `make install` does.
# shellcheck source=tests/support/test.sh
. "$ROOT/tests/support/test.sh"

# These are a user's own builds, which get nothing from the make that runs the tests.
unset MAKEFLAGS MFLAGS MAKELEVEL BUILD CC CFLAGS LDFLAGS PREFIX DESTDIR GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE
USER_PROJECT=$ROOT/tests/packaging/user
VERSION=$(sed -n 's/^#define STAGETIMER_VERSION "\(.*\)"$/\1/p' "$ROOT/stagetimer.h")
KEPT=$(mktemp -d)
trap 'rm -rf "$KEPT"' EXIT

works() {
    "$@" > report
    grep -qx "2 from version $VERSION" report
    grep -q vae.decode report
}

# A repository of the files as they are now, whether or not the checkout is one.
make_repository() {
    mkdir repository
    cp -Rp "$ROOT/stagetimer.h" "$ROOT/Makefile" "$ROOT/LICENSE" "$ROOT/src" "$ROOT/tests" "$ROOT/examples" \
        "$ROOT/bench" "$ROOT/CMakeLists.txt" repository
    git -C repository init -q -b main
    git -C repository add .
    git -C repository -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false \
        commit -qm all
}

# Unpacks and builds the release once, for all the tests that need it.
make_release() {
    if [ ! -d "$KEPT/stagetimer-$VERSION" ]; then
        make_repository
        make -C repository dist
        tar -xzf "repository/build/stagetimer-$VERSION.tar.gz" -C "$KEPT"
    fi
    make -C "$KEPT/stagetimer-$VERSION" CFLAGS=-O0 "$@"
}

the_copied_header_is_enough() {
    cp "$ROOT/stagetimer.h" "$USER_PROJECT/app.c" .
    cc app.c -pthread
    works ./a.out
}

the_tarball_holds_the_tracked_files_in_one_folder() {
    make_repository
    touch repository/src/untracked
    make -C repository dist
    tar -tzf "repository/build/stagetimer-$VERSION.tar.gz" | grep -v '/$' | sort > packed
    git -C repository ls-files | sed "s|^|stagetimer-$VERSION/|" | sort | cmp - packed
}

pkg_config_finds_what_the_tarball_installs() {
    make_release install PREFIX="$PWD/my prefix"
    export PKG_CONFIG_LIBDIR="$PWD/my prefix/lib/pkgconfig"
    [ "$(pkg-config --modversion stagetimer)" = "$VERSION" ]
    cp "$USER_PROJECT/app.c" .
    eval "cc app.c $(pkg-config --cflags --libs stagetimer)"
    works env STAGETIMER_PROFILE=stages ./a.out
    "my prefix/bin/stagetimer" report logs/* | grep -q vae.decode
}

destdir_stages_files_that_do_not_mention_it() {
    umask 077
    make_release install PREFIX=/opt/timing DESTDIR="$PWD/stage"
    (cd stage && find -L . -type f -perm -444 | sort) > installed
    printf './opt/timing/%s\n' bin/stagetimer include/stagetimer.h lib/pkgconfig/stagetimer.pc \
        lib/libstagetimer.so lib/libstagetimer.so.2 lib/cmake/stagetimer/stagetimer-config.cmake \
        lib/cmake/stagetimer/stagetimer-config-version.cmake | sort | cmp - installed
    fails grep -r "$PWD" stage
    cmp stage/opt/timing/include/stagetimer.h "$ROOT/stagetimer.h"
    [ "$(PKG_CONFIG_LIBDIR=stage/opt/timing/lib/pkgconfig pkg-config --variable=includedir stagetimer)" = \
        /opt/timing/include ]
}

uninstall_removes_our_files_and_no_others() {
    make_release install DESTDIR="$PWD/stage"
    touch stage/usr/local/include/other.h
    make_release uninstall DESTDIR="$PWD/stage"
    [ "$(find stage ! -type d -o -name stagetimer)" = stage/usr/local/include/other.h ]
}

# cmake_gives_both_targets OPTION...
cmake_gives_both_targets() {
    cmake -Werror=dev -S "$USER_PROJECT" -B build "$@"
    cmake --build build --target bare
    [ -z "$(find build -name '*stagetimer_once*.o')" ]
    cmake --build build
    works build/bare
    works build/once
    nm "$(find build/CMakeFiles/once.dir -name 'app.*.o')" | grep ' U stagetimer_print$'
}

cmake_adds_a_subdirectory() {
    cmake_gives_both_targets -DFROM_FOLDER="$ROOT"
}

cmake_fetches_from_a_git_url_and_the_recipe_without_targets_still_works() {
    make_repository
    cmake_gives_both_targets -DFROM_URL="file://$PWD/repository"
    works build/without_targets
}

cmake_finds_an_installation_that_has_moved() {
    make_release install PREFIX="$PWD/first" INCLUDEDIR="$PWD/first/my headers"
    mv first 'my prefix'
    cmake_gives_both_targets -DCMAKE_PREFIX_PATH="$PWD/my prefix" -DLANGUAGE="$1"
}

# install_static_engine OPTION...: nothing is left of its build afterwards.
install_static_engine() {
    cmake -Werror=dev -S "$USER_PROJECT/engine" -B engine-build -DCMAKE_INSTALL_PREFIX="$PWD/engine" "$@"
    cmake --build engine-build --target install
    rm -r engine-build
}

# consumer_works OPTION...
consumer_works() {
    cmake -Werror=dev -S "$USER_PROJECT/consumer" -B build -Dengine_DIR="$PWD/engine/lib/cmake/engine" "$@"
    cmake --build build
    works build/consumer
}

installed_static_engine_serves_consumers_that_lack_stagetimer() {
    install_static_engine -DFROM_FOLDER="$ROOT" -DLINKAGE=PRIVATE
    consumer_works
    cc "$USER_PROJECT/consumer/main.c" -Lengine/lib -lengine -pthread
    works ./a.out
}

installed_static_engine_passes_stagetimer_on_to_a_consumer_that_uses_it() {
    make_release install PREFIX="$PWD/prefix"
    install_static_engine -DCMAKE_PREFIX_PATH="$PWD/prefix" -DLINKAGE=PUBLIC
    consumer_works -DCMAKE_PREFIX_PATH="$PWD/prefix" -DUSES_STAGETIMER=ON
    grep -x '1 request' report
}

cmake_takes_only_a_version_that_serves() {
    make_release install PREFIX="$PWD/prefix"
    major=${VERSION%%.*}
    cmake -S "$USER_PROJECT" -B build -DCMAKE_PREFIX_PATH="$PWD/prefix" -DWANTED="$major.0"
    cmake build -DWANTED="$VERSION;EXACT"
    for wanted in "$major.99" $((major + 1)) $((major - 1)).1; do
        fails cmake build -DWANTED="$wanted" 2> errors
        grep "version: $VERSION" errors
    done
}

check the_copied_header_is_enough
check the_tarball_holds_the_tracked_files_in_one_folder
check pkg_config_finds_what_the_tarball_installs
check destdir_stages_files_that_do_not_mention_it
check uninstall_removes_our_files_and_no_others
check cmake_adds_a_subdirectory
check cmake_fetches_from_a_git_url_and_the_recipe_without_targets_still_works
check cmake_finds_an_installation_that_has_moved C
check cmake_finds_an_installation_that_has_moved CXX
check installed_static_engine_serves_consumers_that_lack_stagetimer
check installed_static_engine_passes_stagetimer_on_to_a_consumer_that_uses_it
check cmake_takes_only_a_version_that_serves
