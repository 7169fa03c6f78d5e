#include "html.h"
#include "output.h"

enum { NAME_BYTES = 240, LINE_BYTES = 600, MOST_LINES = 20 };

/* Whatever is drawn takes its colour from `color`, which the classes c0 to c5, base, new and bad set. */
static const char *const style[] = {
    ":root{color-scheme:light dark;--page:#f5f6f8;--card:#fff;--ink:#1b2029;--dim:#5b6573;--line:#e1e4ea;"
    "--c0:#3573dc;--c1:#d9730d;--c2:#17936f;--c3:#8a5cd6;--c4:#c7508f;--c5:#7d8796;--bad:#cc2f2f;"
    "--good:#147d5f;--warn:#8f5e00;--wash:.3}",
    "@media(prefers-color-scheme:dark){:root{--page:#101318;--card:#191d25;--ink:#e6e9ef;--dim:#9aa4b2;"
    "--line:#2c333f;--c0:#6ba1ff;--c1:#f5a04c;--c2:#41c79f;--c3:#b294f2;--c4:#ec82b8;--c5:#8e99a9;"
    "--bad:#ff7d7d;--good:#41c79f;--warn:#ecbb53;--wash:.38}}",
    "*{box-sizing:border-box}",
    "body{margin:0 auto;padding:28px 20px;max-width:1120px;background:var(--page);color:var(--ink);"
    "font:14px/1.45 system-ui,'Segoe UI',Helvetica,Arial,sans-serif;font-variant-numeric:tabular-nums}",
    "h1,h2,h3,p,li,.name,.tile{overflow-wrap:anywhere}",
    "h1{margin:2px 0 18px;font-size:22px;line-height:1.25}h2{margin:0 0 10px;font-size:16px}",
    "h3{margin:18px 0 4px;font-size:14px}p{margin:8px 0}h2+p{margin:-6px 0 12px}",
    ".note,small,footer{color:var(--dim);font-size:13px;font-weight:400}footer{margin-top:18px}",
    "section,.tile{background:var(--card);border:1px solid var(--line);border-radius:8px}",
    "section{margin-top:14px;padding:16px 18px}section:empty{display:none}",
    ".tiles{display:flex;flex-wrap:wrap;gap:10px}.tile{flex:1 1 150px;padding:11px 14px}",
    ".tile>*{display:block}.tile b{font-size:21px;font-weight:600}",
    ".warnings{border-left:4px solid var(--warn)}.warnings ul{margin:0;padding-left:18px}",
    ".scroll{overflow-x:auto}.scroll+.scroll{margin-top:14px}table{width:100%;border-collapse:collapse}",
    "th,td{padding:5px 0 5px 14px;text-align:right;white-space:nowrap;border-top:1px solid var(--line)}",
    "th{border:0;color:var(--dim);font-size:12px;font-weight:600;white-space:normal;vertical-align:bottom}",
    "th:first-child,td:first-child{padding-left:0}.left,.name{text-align:left}",
    "td.name{white-space:normal;min-width:110px}.plot{width:36%;padding-left:22px;text-align:left}",
    "td.left{white-space:normal;overflow-wrap:anywhere;min-width:150px}td.left:empty{min-width:0;padding:0}",
    "table:not(.plots){font-size:13px}table:not(.plots) :is(td,th)+*{padding-left:11px}",
    ".bar{height:8px;min-width:1px;margin:3px 0;border-radius:2px;background:currentColor}",
    "svg{display:block}svg text{font-size:11px;fill:var(--dim)}.grid{stroke:var(--line)}",
    ".axes{margin:0 4px 0 66px}.axes>svg,.axes svg svg,.spread svg{overflow:visible}",
    "path{vector-effect:non-scaling-stroke}.solid{fill:currentColor}rect.solid:hover{opacity:.6}",
    ".wash{fill:currentColor;opacity:var(--wash)}.stroke{fill:none;stroke:currentColor;stroke-width:1.5}",
    ".dots{stroke:currentColor;stroke-width:6;stroke-linecap:round;opacity:.8}",
    ".dots.bad{stroke-width:8;stroke-linecap:square;opacity:1}.key i.bad{border-radius:0}",
    ".mark{stroke:var(--ink);stroke-width:1.5}.tail{stroke-dasharray:2 2}",
    ".flame rect{fill:currentColor;fill-opacity:var(--wash);stroke:var(--card);stroke-width:2}",
    ".flame svg:hover rect{fill-opacity:.6}.flame text{fill:var(--ink);font-size:12px}",
    ".key{margin-right:14px;display:inline-block}",
    ".key "
    "i{display:inline-block;width:9px;height:9px;margin-right:5px;border-radius:5px;background:currentColor}",
    ".badge{padding:1px 8px;border:1px solid;border-radius:10px;font-size:11px;font-weight:600}",
    ".c0,.base{color:var(--c0)}.c1,.new{color:var(--c1)}.c2{color:var(--c2)}.c3{color:var(--c3)}",
    ".c4{color:var(--c4)}.c5{color:var(--c5)}.bad{color:var(--bad)}.good{color:var(--good)}.dim{color:var(--"
    "dim)}",
    /* On a narrow window a row's plot goes under its figures. */
    "@media(max-width:760px){body{padding:18px 10px;font-size:13px}section{padding:14px 12px}",
    "h1,.tile b{font-size:17px}.wide{display:none}.plots{font-size:12px}",
    ".plots tr{display:flex;flex-wrap:wrap;border-top:1px solid var(--line)}.plots tr:first-child{border:0}",
    ".plots td,.plots th{flex:0 0 72px;padding:5px 0 2px;border:0}.plots .name{flex:1 1 0;min-width:0}",
    ".plots td.plot,.plots td.verdict{flex:0 0 100%;padding:0 0 6px;text-align:left}",
    ".plots th.plot,.plots th.verdict,.plots .verdict:empty{display:none}}",
};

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
    for (size_t i = 0; i < STAGETIMER_COUNT_(style); i++) {
        stagetimer_putf_(out, "%s\n", style[i]);
    }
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
