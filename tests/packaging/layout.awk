# Reads the preprocessed header. Prints the layout's version, then each struct's and enum's name and checksum.
BEGIN {
    for (code = 33; code < 127; code++) {
        code_of[sprintf("%c", code)] = code
    }
}

function checksum(text,    i, sum) {
    for (i = 1; i <= length(text); i++) {
        sum = (sum * 257 + code_of[substr(text, i, 1)]) % 2147483647
    }
    return sum
}

# Its typedef's name, or else its tag or its first constant.
function name_of(text) {
    if (match(text, /[}] *stagetimer[a-z_0-9]*;/) || match(text, /(stagetimer|STAGETIMER)[A-Za-z_0-9]*/)) {
        text = substr(text, RSTART, RLENGTH)
    }
    gsub(/[} ;]/, "", text)
    return text
}

match($0, /STAGETIMER_LAYOUT_ = [0-9a-fx]+/) {
    number = substr($0, RSTART + 21, RLENGTH - 21)
}

match($0, /_v[0-9]+_/) && !seen[substr($0, RSTART, RLENGTH)]++ {
    symbols = symbols " " substr($0, RSTART, RLENGTH)
}

depth > 0 || /^(typedef )?(struct|union|enum)[^;(]*[{]/ {
    definition = definition $0
    depth += gsub(/[{]/, "{") - gsub(/[}]/, "}")
    if (depth == 0) {
        name = name_of(definition)
        gsub(/[ \t]/, "", definition)
        lines = lines sprintf("%s %d\n", name, checksum(definition))
        definition = ""
    }
}

END {
    printf "version %s%s\n%s", number, symbols, lines
}
