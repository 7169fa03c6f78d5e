#include "html.h"
#include "src/cli/io/output.h"

enum { NAME_BYTES = 240, LINE_BYTES = 600, MOST_LINES = 20 };

/* Control characters are spelled out, as in a terminal. */
static void put_html(sink *out, const char *text, const char *end, size_t most_bytes) {
    const uint64_t start = out->length;
    while (text < end && out->length - start < most_bytes) {
        if (*text == '&' || *text == '<' || *text == '>') {
            stagetimer_put_(out, *text == '&' ? "&amp;" : *text == '<' ? "&lt;" : "&gt;");
            text++;
        } else {
            stagetimer_put_character_(out, &text);
        }
    }
    stagetimer_put_(out, text < end ? STAGETIMER_ELLIPSIS_ : "");
}

void html_name(sink *out, const char *name) {
    put_html(out, name, name + strlen(name), NAME_BYTES);
}

void html_lines(sink *out, const char *lines, const char *before, const char *after) {
    for (size_t count = 0; *lines && count <= MOST_LINES; count++) {
        const char *end = lines + strcspn(lines, "\n");
        stagetimer_put_(out, before);
        put_html(out, lines, end, count < MOST_LINES ? LINE_BYTES : 0);
        stagetimer_put_(out, after);
        lines = end + (*end == '\n');
    }
}

sink *page_open(const char *path, const char *kind, const char *title) {
    sink *out = output_open(path);
    stagetimer_put_(out, "<!DOCTYPE html>\n<html lang=en><head><meta charset=utf-8>\n"
                         "<meta name=viewport content='width=device-width,initial-scale=1'>\n"
                         "<meta http-equiv=Content-Security-Policy content=\"default-src 'none';style-src "
                         "'unsafe-inline'\">\n<title>");
    html_name(out, title);
    stagetimer_put_(out, "</title>\n<style>\n");
    html_style(out);
    stagetimer_putf_(out, "</style></head><body>\n<header><div class=note>%s</div><h1>", kind);
    html_name(out, title);
    stagetimer_put_(out, "</h1></header>\n<main><div class=tiles>\n");
    return out;
}

void page_close(sink *out) {
    stagetimer_put_(out, "</section></main>\n<footer>Made by stagetimer " STAGETIMER_VERSION
                         "</footer></body></html>\n");
    output_close(out);
}

void html_tile(sink *out, const char *caption, const char *shown, const char *note) {
    stagetimer_put_(out, "<div class=tile><small>");
    html_name(out, caption);
    stagetimer_put_(out, "</small><b>");
    html_name(out, shown);
    stagetimer_put_(out, "</b><small>");
    html_name(out, note);
    stagetimer_put_(out, "</small></div>\n");
}

void html_end_tiles(sink *out) {
    if (!warnings_so_far()) {
        stagetimer_put_(out, "</div>\n<section>");
        return;
    }
    stagetimer_put_(out, "</div>\n<section class=warnings><h2>Warnings</h2><ul>");
    html_lines(out, warnings_so_far(), "<li>", "</li>");
    stagetimer_put_(out, "</ul>");
}

void html_section(sink *out, const char *title, const char *note) {
    stagetimer_put_(out, "</section>\n<section><h2>");
    html_name(out, title);
    stagetimer_put_(out, "</h2>\n");
    if (note) {
        stagetimer_putf_(out, "<p class=note>%s</p>\n", note);
    }
}

void html_table(sink *out, stagetimer_table_ *table) {
    const size_t size = table->cells.error ? 0 : stagetimer_terminate_(&table->cells);
    const char *cells = table->cells.data;
    stagetimer_put_(out, "<div class=scroll><table>");
    for (size_t at = 1, cell = 0; at < size; at += strlen(cells + at) + 1, cell++) {
        const size_t column = cell % table->columns;
        const char *tag = cell < table->columns ? "th" : "td";
        stagetimer_putf_(out, "%s<%s%s>", column ? "" : "\n<tr>", tag,
                         table->left_aligned >> column & 1 ? " class=left" : "");
        html_name(out, cells + at + 1);
        stagetimer_putf_(out, "</%s>%s", tag, column + 1 < table->columns ? "" : "</tr>");
    }
    stagetimer_put_(out, "</table></div>\n");
    stagetimer_fail_text_(out, table->cells.error);
    free(table->cells.data);
}

void html_bar(sink *out, double share, const char *colour) {
    stagetimer_putf_(out, "<div class='bar %s' style='width:%.1f%%'></div>", colour,
                     share > 0 ? STAGETIMER_MIN_(share, 1) * 100 : 0);
}

void html_more(sink *out, size_t count, size_t limit, const char *what) {
    if (count > limit) {
        stagetimer_putf_(out, "<p class=note>%zu of %zu %s are shown.</p>\n", limit, count, what);
    }
}

const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash && slash[1] ? slash + 1 : path;
}
