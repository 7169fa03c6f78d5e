# Joins the modules into one header: awk -f src/join.awk src/stagetimer.in.h
# Each quoted include is replaced by its file, once. A module comes whole, after those that it includes.
function join(file, is_module,    line, folder, target, text) {
    folder = file
    sub(/[^\/]*$/, "", folder)
    while ((getline line < file) > 0) {
        if (line ~ /^#include "/) {
            target = line
            gsub(/^#include "|"$/, "", target)
            target = folder target
            while (sub(/[a-z]+\/\.\.\//, "", target)) {}
            if (!seen[target]++) {
                join(target, 1)
            }
        } else if (!is_module) {
            print line
        } else if (line != "#pragma once") {
            text = text line "\n"
        }
    }
    if (close(file)) {
        print "cannot read " file > "/dev/stderr"
        exit 1
    }
    if (is_module) {
        printf "\n/* ==== %s ==== */\n%s", file, text
    }
}
BEGIN { join(ARGV[1], 0) }
