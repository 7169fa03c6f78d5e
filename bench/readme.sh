# shellcheck shell=sh
# Writes the README's program into the current folder, as readme.c, and measures what the header adds to a file.
awk '/^```/ && open { exit } open { print } /^```c$/ { open = 1 }' "$ROOT/README.md" >readme.c

# bytes_of FILE FLAG...: the file's code, constants and unwind tables at -O2.
bytes_of() {
    $CC -O2 -pthread -c "$@" -o sized.o && size sized.o | awk 'NR == 2 { print $1 }'
}

# added_bytes FILE FLAG...: how many of those STAGETIMER_DISABLE takes away.
added_bytes() {
    with=$(bytes_of "$@") && without=$(bytes_of "$@" -DSTAGETIMER_DISABLE) && echo $((with - without))
}
