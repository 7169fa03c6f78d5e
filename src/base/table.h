/* The one table printer: cells go in row by row, and come out in aligned columns. */
#pragma once
#include "env.h"
#include "format.h"

enum { STAGETIMER_MAX_COLUMNS_ = 16 };

/* Each is the last digit of a terminal's escape sequence: 0 to 2 by themselves, 3 and 6 as colours. */
typedef enum {
    STAGETIMER_PLAIN_ = '0',
    STAGETIMER_BOLD_ = '1',
    STAGETIMER_DIM_ = '2',
    STAGETIMER_YELLOW_ = '3',
    STAGETIMER_CYAN_ = '6'
} stagetimer_style_;

typedef struct {
    stagetimer_text_ cells; /* for each cell: NUL, its style, its text */
    size_t columns;
    unsigned left_aligned; /* one bit a column */
} stagetimer_table_;

static inline bool stagetimer_wants_ascii_(void) {
    return stagetimer_switch_(stagetimer_env_("STAGETIMER_ASCII")) == 1;
}

static inline bool stagetimer_wants_colour_(FILE *stream) {
    const char *no_colour = stagetimer_getenv_("NO_COLOR");
    const char *terminal = stagetimer_getenv_("TERM");
    return !(no_colour && *no_colour) && !(terminal && !strcmp(terminal, "dumb")) &&
           stagetimer_shows_colour_(stream);
}

/* Heap text that people will read. */
STAGETIMER_COLD_ stagetimer_text_ stagetimer_report_text_(void) {
    stagetimer_text_ text = stagetimer_heap_text_();
    text.ascii = stagetimer_wants_ascii_();
    return text;
}

/* Hands heap text to a stream, and frees it. */
STAGETIMER_COLD_ stagetimer_status stagetimer_emit_(stagetimer_text_ *text, FILE *stream) {
    stagetimer_status status = text->error ? STAGETIMER_OUT_OF_MEMORY : STAGETIMER_OK;
    if (!status && text->used && stagetimer_write_stream_(stream, text->data, text->used)) {
        status = STAGETIMER_IO_ERROR;
    }
    free(text->data);
    return status;
}

static inline stagetimer_table_ stagetimer_new_table_(size_t columns, unsigned left_aligned) {
    const stagetimer_table_ table = {stagetimer_report_text_(), columns, left_aligned};
    return table;
}

/* Starts the next cell with `string`, and returns the sink for the rest of it. */
STAGETIMER_COLD_ stagetimer_text_ *stagetimer_cell_(stagetimer_table_ *table, stagetimer_style_ style,
                                                    const char *string) {
    const char start[2] = {'\0', (char)style};
    stagetimer_put_bytes_(&table->cells, start, 2);
    stagetimer_put_(&table->cells, string);
    return &table->cells;
}

STAGETIMER_COLD_ STAGETIMER_FORMAT_(3, 4) void stagetimer_cellf_(stagetimer_table_ *table,
                                                                 stagetimer_style_ style, const char *format,
                                                                 ...) {
    va_list arguments;
    va_start(arguments, format);
    stagetimer_vputf_(stagetimer_cell_(table, style, ""), format, &arguments);
    va_end(arguments);
}

/* A time in the unit that suits it. The unit is padded, so that decimal points line up. */
STAGETIMER_COLD_ void stagetimer_duration_cell_(stagetimer_table_ *table, stagetimer_style_ style,
                                                uint64_t ns) {
    stagetimer_cellf_(table, style, "%ju<time>%s", ns, ns >= 999995000 ? " " : "");
}

/* The one unit for a table whose longest time is this, so that a longer time always has a wider number. */
static inline uint64_t stagetimer_unit_for_(uint64_t longest_ns) {
    return longest_ns < 100000 ? 1000 : longest_ns < UINT64_C(100000000000) ? 1000000 : 1000000000;
}

STAGETIMER_COLD_ void stagetimer_time_cell_(stagetimer_table_ *table, stagetimer_style_ style, uint64_t ns,
                                            uint64_t unit_ns) {
    const uint64_t thousandths = stagetimer_divide_rounded_(ns, unit_ns / 1000);
    stagetimer_text_ *cell = stagetimer_cell_(table, style, ns && !thousandths ? "<" : "");
    stagetimer_put_fixed_(cell, ns && !thousandths ? 1 : thousandths, 3);
    stagetimer_put_(cell, stagetimer_unit_name_(cell, unit_ns));
}

static inline const char *stagetimer_ellipsis_(const stagetimer_text_ *text) {
    return text->ascii ? "..." : STAGETIMER_ELLIPSIS_;
}

/* A name for a cell. One that is wider than `width` loses its middle, since both ends tell names apart. */
STAGETIMER_COLD_ void stagetimer_put_fitted_(stagetimer_text_ *text, const char *name, size_t width) {
    const size_t whole = stagetimer_width_(name);
    bool cut = false;
    for (size_t at = 0; *name;) {
        const char *next = name;
        const size_t end = at + stagetimer_columns_of_(stagetimer_decode_(&next));
        if (whole <= width || end <= width * 2 / 3 || whole - at < width / 3) {
            stagetimer_put_character_(text, &name);
        } else if (!cut) {
            stagetimer_put_(text, stagetimer_ellipsis_(text));
            cut = true;
        }
        name = next;
        at = end;
    }
}

static inline void stagetimer_put_styled_(stagetimer_text_ *out, int style, const char *string,
                                          size_t length) {
    if (style != STAGETIMER_PLAIN_) {
        stagetimer_putf_(out, "\033[%s%cm", style > STAGETIMER_DIM_ ? "3" : "", style);
    }
    stagetimer_put_bytes_(out, string, length);
    stagetimer_put_(out, style != STAGETIMER_PLAIN_ ? "\033[0m" : "");
}

/* Writes the table and frees it. A column of empty cells takes no room. */
STAGETIMER_COLD_ void stagetimer_put_table_(stagetimer_text_ *out, stagetimer_table_ *table, bool colour) {
    size_t widths[STAGETIMER_MAX_COLUMNS_] = {0};
    const size_t size = table->cells.error ? 0 : stagetimer_terminate_(&table->cells);
    const char *cells = table->cells.data;
    for (size_t at = 1, cell = 0; at < size; at += strlen(cells + at) + 1, cell++) {
        const size_t width = stagetimer_width_(cells + at + 1);
        widths[cell % table->columns] = STAGETIMER_MAX_(widths[cell % table->columns], width);
    }
    size_t spaces = 0; /* owed to the next text, so that no line ends in them */
    for (size_t at = 1, cell = 0; at < size; at += strlen(cells + at) + 1, cell++) {
        const size_t column = cell % table->columns;
        const size_t slack = widths[column] - stagetimer_width_(cells + at + 1);
        const bool left = table->left_aligned >> column & 1;
        spaces += left ? 0 : slack;
        const size_t length = strlen(cells + at + 1);
        if (length) {
            const bool padded = cells[at + length] == ' ';
            stagetimer_put_repeated_(out, " ", spaces);
            stagetimer_put_styled_(out, colour ? cells[at] : (char)STAGETIMER_PLAIN_, cells + at + 1,
                                   length - padded);
            spaces = padded;
        }
        spaces += (left ? slack : 0) + (widths[column] ? 2 : 0);
        if (column + 1 == table->columns) {
            stagetimer_put_(out, "\n");
            spaces = 0;
        }
    }
    stagetimer_fail_text_(out, table->cells.error);
    free(table->cells.data);
}
