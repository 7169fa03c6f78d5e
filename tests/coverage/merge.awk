# Merges gcov's listings. Every file has its own copy of the header's functions, and a line counts as reached
# if any copy reached it. The lines that none did go to the file `unreached`.
BEGIN { FS = ":" }
$3 == "Source" { part = $4 ~ /(^|\/)stagetimer\.h$/ ? "header" : $4 ~ /^src\/cli\/[a-z_\/]*\.[ch]$/ ? "command" : ""; file = $4 }
part && $2 + 0 > 0 && $1 !~ /-$/ {
    key = (part == "header" ? "stagetimer.h" : file) ":" $2 + 0
    if (!(key in text)) { lines[part]++; text[key] = $0; parts[key] = part }
    if ($1 ~ /[0-9]/ && !reached[key]++) covered[part]++
}
END {
    for (key in text) if (!reached[key]) print key, substr(text[key], 17) | "sort -t: -k1,1 -k2n >" unreached
    for (part in lines) printf "%s: %d of %d lines reached (%.1f%%)\n", part, covered[part], lines[part], 100 * covered[part] / lines[part]
    print "The others are listed in " unreached
}
