/* The frame and the parts of a page. Users' text goes only between tags, never into an attribute. */
#pragma once
#include "src/cli/base/amount.h"

/* Opens the file, and puts the page's head. */
sink *page_open(const char *path, const char *kind, const char *title);
void page_close(sink *out);
void html_style(sink *out);

/* A name as text. Past a few hundred bytes it is cut. */
void html_name(sink *out, const char *name);
/* Lines of text, each between the two tags. */
void html_lines(sink *out, const char *lines, const char *before, const char *after);
/* The figures at the top: any number of tiles, and then their end, which adds the command's warnings. */
void html_tile(sink *out, const char *caption, const char *shown, const char *note);
void html_end_tiles(sink *out);
/* A section ends where the next begins. `note` is HTML, or NULL. */
void html_section(sink *out, const char *title, const char *note);
/* Frees the table. */
void html_table(sink *out, stagetimer_table_ *table);
/* A bar for a share of the whole, from 0 to 1. */
void html_bar(sink *out, double share, const char *colour);
/* A note that only the first `limit` of `count` are shown, if there are more. */
void html_more(sink *out, size_t count, size_t limit, const char *what);
/* A file's name without its folder. */
const char *base_name(const char *path);
