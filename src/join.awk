# Joins the modules into one header: awk -f src/join.awk src/stagetimer.in.h
# Each quoted include is replaced by its file, once, so the list's order is the header's order.
function join(file,    line, folder, target) {
    folder = file
    sub(/[^\/]*$/, "", folder)
    while ((getline line < file) > 0) {
        if (line ~ /^#include "/) {
            target = line
            gsub(/^#include "|"$/, "", target)
            target = folder target
            while (sub(/[a-z]+\/\.\.\//, "", target)) {}
            if (!seen[target]++) {
                print "\n/* ==== " target " ==== */"
                join(target)
            }
        } else if (line != "#pragma once") {
            print line
        }
    }
    if (close(file)) {
        print "cannot read " file > "/dev/stderr"
        exit 1
    }
}
BEGIN { join(ARGV[1]) }
