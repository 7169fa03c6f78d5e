#!/bin/sh
# links.sh PAGE...: prints each link that leads to no file, or to no heading in its file, and then fails.

# prose PAGE: the page without its blocks of code.
prose() {
    awk '/^ *```/ { in_code = !in_code; next } !in_code' "$1"
}

# anchors PAGE: those that are written out, and those that GitHub makes of the headings.
anchors() {
    prose "$1" | grep -oE '<a (id|name)="[^"]*"' | cut -d '"' -f 2
    prose "$1" | LC_ALL=C awk 'sub(/^#+ +/, "") {
        anchor = tolower($0)
        gsub(/[^a-z0-9_ -]/, "", anchor)
        gsub(/ /, "-", anchor)
        print anchor (seen[anchor]++ ? "-" (seen[anchor] - 1) : "")
    }'
}

# leads_somewhere PAGE LINK
leads_somewhere() {
    case $2 in
    *://* | mailto:*) return 0 ;;
    '#'*) file=$1 ;;
    *) file=$(dirname "$1")/${2%%#*} ;;
    esac
    [ -e "$file" ] && { [ "${2#*#}" = "$2" ] || anchors "$file" | grep -qxF -- "${2#*#}"; }
}

status=0
set -f
for page in "$@"; do
    # shellcheck disable=SC2016 # the backquotes are Markdown's
    for link in $(prose "$page" | sed 's/`[^`]*`//g' | grep -o ']([^) ]*' | cut -c 3-); do
        leads_somewhere "$page" "$link" || { echo "$page: broken link to $link" && status=1; }
    done
done
exit $status
