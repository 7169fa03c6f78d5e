# Makes the C reference from the comments of the interface: awk -f src/reference.awk src/api.h src/api.h
# The first pass gives each name its anchor, so that the second can link to a name that comes later.
#
# The file's first comment is the introduction, and /* ---- Title ---- */ begins a section. Every declaration needs
# a comment right above it, and every field or constant one above or beside it. An enum without a name takes its
# heading from its comment, up to the colon.

function emit(text) {
    if (pass == 2) print text
}

function fail(why) {
    if (pass == 2) {
        print FILENAME ":" FNR ": " why > "/dev/stderr"
        has_failed = 1
    }
}

# The anchor that GitHub makes of a heading. STAGETIMER_STEP and stagetimer_step differ only by a number there.
function anchor_for(heading,    anchor) {
    anchor = tolower(heading)
    gsub(/[^a-z0-9_ -]/, "", anchor)
    gsub(/ /, "-", anchor)
    return anchor (uses[pass, anchor]++ ? "-" (uses[pass, anchor] - 1) : "")
}

# A comment as Markdown. Outside backquotes, the library's names become links, and markup is escaped.
function markdown(text,    result, token) {
    while (match(text, /`[^`]*`|(stagetimer|STAGETIMER)_[A-Za-z_]+|[*<]/)) {
        token = substr(text, RSTART, RLENGTH)
        if (token in anchors) token = "[`" token "`](#" anchors[token] ")"
        else if (token ~ /^[sS]/) token = "`" token "`"
        else if (token !~ /^`/) token = "\\" token
        result = result substr(text, 1, RSTART - 1) token
        text = substr(text, RSTART + RLENGTH)
    }
    return result text
}

# Reads the comment that begins on this line. Its lines are joined, and its paragraphs stay apart.
function read_comment(    text, line, is_last) {
    do {
        line = $0
        is_last = sub(/ *\*\/$/, "", line)
        sub(/^ *\/?\* ?/, "", line)
        text = text (line == "" ? "\n\n" : text == "" || text ~ /\n$/ ? line : " " line)
    } while (!is_last && (getline) > 0)
    sub(/\n+$/, "", text)
    return text
}

# The comment that was read last, which only one declaration can have.
function take_comment(name,    text) {
    if (comment == "") fail(name " has no comment of its own")
    text = markdown(comment)
    comment = ""
    return text
}

# The name in "int (*sync)(void *user)", "bool f(void)", "char *name", "NAME = 1" or "#define NAME 1".
function name_in(declaration) {
    if (declaration ~ /^#define /) {
        match(declaration, /STAGETIMER_[A-Z_]+/)
        return substr(declaration, RSTART, RLENGTH)
    }
    if (declaration ~ /^[^(]*\(\*/) sub(/\(\*/, "", declaration)
    sub(/( =|[();]).*/, "", declaration)
    sub(/.*[ *]/, "", declaration)
    return declaration
}

function begin_entry(name, text) {
    anchors[name] = anchor_for(name)
    emit("\n### " name "\n\n" text)
}

function declare(declaration,    name) {
    name = name_in(declaration)
    begin_entry(name, "```c\n" declaration "\n```\n\n" take_comment(name))
}

# A row of the table for the member on this line. Private members have none.
function member_row(    declaration, name) {
    declaration = $0
    if (match($0, /\/\* .* \*\/$/)) {
        comment = substr($0, RSTART + 3, RLENGTH - 6)
        declaration = substr($0, 1, RSTART - 1)
    }
    gsub(/^ +|[,;]? *$/, "", declaration)
    name = name_in(declaration)
    if (name ~ /_$/) return ""
    if (declaration ~ /^[^(]*,/) fail("put each of \"" declaration "\" on a line of its own")
    if (name ~ /^STAGETIMER_/) anchors[name] = tolower(name)
    return "\n| <a id=\"" (name in anchors ? anchors[name] : "@type@-" name) "\"></a>`" declaration "` | " \
        take_comment(name) " |"
}

# Reads a struct or an enum of several lines.
function read_type(    kind, heading, text, rows, name) {
    kind = $0 ~ /struct/ ? "struct" : "enum"
    heading = substr(comment, 1, index(comment, ":") - 1)
    text = take_comment("this " kind)
    while ((getline) > 0 && $0 !~ /^}/) {
        if ($0 ~ /^ *\/\*/) comment = read_comment()
        else rows = rows member_row()
    }
    name = name_in($0)
    gsub(/@type@/, name, rows)
    if (name == "}") begin_entry(heading, text)
    else begin_entry(name, "```c\ntypedef " kind " { ... } " name ";\n```\n\n" text)
    if (rows != "") emit("\n| " (kind == "enum" ? "Constant" : "Field") " | Meaning |\n|---|---|" rows)
}

function begin_section(text,    title) {
    title = substr(text, 6)
    sub(/ ----.*/, "", title)
    sub(/^---- [^-]* ---- ?/, "", text)
    contents[pass] = contents[pass] "\n- [" title "](#" anchor_for(title) ")"
    emit("\n## " title (text == "" ? "" : "\n\n" markdown(text)))
}

FNR == 1 {
    pass++
    introduction = read_comment()
    sub(/^[^\n]*\n\n/, "", introduction) # the first paragraph is for readers of the header
    emit("# C reference\n\n<!-- Made by `make` from the comments in src/api.h. Edit those. -->\n")
    emit("See also the [build switches](installing.md#build-switches), and the [variables and limits](limits.md).")
    emit(contents[1] "\n\n" markdown(introduction))
    next
}
/^\/\* ---- / { begin_section(read_comment()); next }
/^\/\*/ { comment = read_comment(); next }
/^(typedef )?(struct|enum) [{]$/ { read_type(); next }
/^#define / {
    sub(/\) .*/, ")") # what a macro with parameters expands to is private
    declare($0)
    next
}
/^(STAGETIMER_API_|static inline|typedef|enum) / {
    statement = $0
    while (statement !~ /;/ && (getline) > 0) {
        sub(/^ +/, statement ~ /\($/ ? "" : " ")
        statement = statement $0
    }
    if (statement ~ /[{].*[,;].*[}]/) fail("put each member on a line of its own")
    sub(/^(STAGETIMER_API_|static inline) /, "", statement)
    declare(statement)
    next
}
/^[a-z]/ && !/^extern "C"/ { fail("this kind of declaration is not known") }
END { exit has_failed }
