# shellcheck shell=sh
# The harness for shell tests. `check NAME` runs the function NAME under `set -e` in an empty folder, and
# prints "ok NAME", or its output and "FAIL NAME".
check() {
    check_folder=$(mktemp -d)
    check_output=$(
        exec 2>&1
        set -ex
        cd "$check_folder"
        "$@"
    )
    # shellcheck disable=SC2181 # inside an `if`, the shell would ignore `set -e`
    if [ $? = 0 ]; then
        echo "ok $*"
    else
        printf '%s\n' "$check_output" | tail -n 30 | sed 's/^/  /'
        echo "FAIL $*"
    fi
    rm -rf "$check_folder"
}

# `! command` never trips `set -e`; this does.
fails() {
    if "$@"; then return 1; fi
}
