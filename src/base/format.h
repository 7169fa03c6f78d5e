/* clang-format off */
/* The one formatter. It takes printf's conversions, so that the compiler checks their arguments. A style in
 * angle brackets after one says how it is written:
 *
 *     %s %c %d %u %zu %ju %jd %.2f %%          as printf does in the C locale; %ju takes a uint64_t
 *     %s<text> %s<json> %s<label> %s<file>     users' text, for a terminal, JSON, Prometheus or a file's name
 *     %ju<time>                                nanoseconds for people: "812 ns", "48.21 ms"
 *     %ju<s> %ju<ms> %ju<us>                   nanoseconds as a bare number of that unit: 0.048213
 *     %g %g<si> %g<bytes>                      a number in full; to three digits, "41.2k"; "1.50 GiB"
 *
 * All but %g is safe in a signal handler. */
/* clang-format on */
#pragma once
#include "escape.h"

/* There, uint64_t is not uintmax_t, though it is as wide. */
#ifdef __APPLE__
#define STAGETIMER_FORMAT_(at, first)
#else
#define STAGETIMER_FORMAT_(at, first) STAGETIMER_PRINTF_(at, first)
#endif

/* A unit of time for people. */
static inline const char *stagetimer_unit_name_(const stagetimer_text_ *text, uint64_t unit_ns) {
    if (unit_ns == 1000) {
        return text->ascii ? " us" : " \xc2\xb5s";
    }
    return unit_ns == 1 ? " ns" : unit_ns == 1000000 ? " ms" : " s";
}

STAGETIMER_COLD_ void stagetimer_put_time_(stagetimer_text_ *text, uint64_t ns) {
    const uint64_t unit_ns = ns < 1000 ? 1 : ns < 999995 ? 1000 : ns < 999995000 ? 1000000 : 1000000000;
    if (unit_ns == 1) {
        stagetimer_put_fixed_(text, ns, 0);
    } else {
        stagetimer_put_fixed_(text, stagetimer_divide_rounded_(ns, unit_ns / 100), 2);
    }
    stagetimer_put_(text, stagetimer_unit_name_(text, unit_ns));
}

STAGETIMER_COLD_ void stagetimer_put_rounded_(stagetimer_text_ *text, double value, int decimals) {
    double scaled = value < 0 ? -value : value;
    for (int place = 0; place < decimals; place++) {
        scaled *= 10;
    }
    stagetimer_put_(text, value < 0 && scaled >= 0.5 ? "-" : "");
    stagetimer_put_fixed_(text, (uint64_t)STAGETIMER_MIN_(scaled + 0.5, 1e19), decimals);
}

/* As %g does, with a point whatever the locale has. A sum that has overflowed is written as the largest
 * number. */
STAGETIMER_COLD_ void stagetimer_put_number_(stagetimer_text_ *text, double value, int digits) {
    char printed[48];
    snprintf(printed, sizeof printed, "%.*g", digits,
             stagetimer_is_finite_(value) ? value
             : value < 0                  ? -1.79e308
                                          : 1.79e308);
    const size_t whole = strspn(printed, "+-e0123456789");
    stagetimer_put_bytes_(text, printed, whole);
    if (printed[whole]) {
        stagetimer_put_(text, ".");
        stagetimer_put_(text, printed + whole + strcspn(printed + whole, "0123456789"));
    }
}

/* Counts below 10,000 stay whole, since people compare them digit by digit. */
STAGETIMER_COLD_ void stagetimer_put_si_(stagetimer_text_ *text, double value) {
    const char *prefix = " kMGTPE";
    const double size = value < 0 ? -value : value;
    const bool is_large = size >= 9999.5 && size < 999.5e18; /* past the last prefix it gets an exponent */
    for (; is_large && prefix[1] && (value >= 999.5 || value <= -999.5); prefix++) {
        value /= 1000;
    }
    stagetimer_put_number_(text, value, value >= 999.5 || value <= -999.5 ? 4 : 3);
    stagetimer_put_bytes_(text, prefix, is_large);
}

STAGETIMER_COLD_ void stagetimer_put_size_(stagetimer_text_ *text, double bytes) {
    const bool is_large = bytes >= 1 << 30 || -bytes >= 1 << 30;
    stagetimer_put_rounded_(text, bytes / (is_large ? 1 << 30 : 1 << 20), is_large ? 2 : 1);
    stagetimer_put_(text, is_large ? " GiB" : " MiB");
}

/* Moves past `style` if the format goes on with it. */
STAGETIMER_NOINLINE_ bool stagetimer_takes_style_(const char **format, const char *style) {
    const bool takes = **format == '<' && !strncmp(*format, style, strlen(style));
    *format += takes ? strlen(style) : 0;
    return takes;
}

static inline void stagetimer_put_string_as_(stagetimer_text_ *text, const char **format,
                                             const char *string) {
    if (stagetimer_takes_style_(format, "<json>")) {
        stagetimer_put_json_(text, string);
    } else if (stagetimer_takes_style_(format, "<text>")) {
        stagetimer_put_visible_(text, string);
    } else if (stagetimer_takes_style_(format, "<label>")) {
        stagetimer_put_label_(text, string);
    } else if (stagetimer_takes_style_(format, "<file>")) {
        stagetimer_put_file_name_(text, string);
    } else {
        stagetimer_put_(text, string);
    }
}

STAGETIMER_NOINLINE_ void stagetimer_put_unsigned_as_(stagetimer_text_ *text, const char **format,
                                                      uint64_t value) {
    if (stagetimer_takes_style_(format, "<us>")) {
        stagetimer_put_fixed_(text, value, 3);
    } else if (stagetimer_takes_style_(format, "<ms>")) {
        stagetimer_put_fixed_(text, value, 6);
    } else if (stagetimer_takes_style_(format, "<s>")) {
        stagetimer_put_fixed_(text, stagetimer_divide_rounded_(value, 1000), 6);
    } else if (stagetimer_takes_style_(format, "<time>")) {
        stagetimer_put_time_(text, value);
    } else {
        stagetimer_put_fixed_(text, value, 0);
    }
}

static inline void stagetimer_put_double_as_(stagetimer_text_ *text, const char **format, double value) {
    if (stagetimer_takes_style_(format, "<si>")) {
        stagetimer_put_si_(text, value);
    } else if (stagetimer_takes_style_(format, "<bytes>")) {
        stagetimer_put_size_(text, value);
    } else {
        stagetimer_put_number_(text, value, 15);
    }
}

/* Writes the conversion that follows a percent sign, and moves past it. */
static inline void stagetimer_put_conversion_(stagetimer_text_ *text, const char **format,
                                              va_list *arguments) {
    const char first = **format;
    *format += first == 'j' || first == 'z' ? 2 : first == '.' ? 3 : 1;
    const char last = (*format)[-1];
    if (last == 's') {
        stagetimer_put_string_as_(text, format, va_arg(*arguments, const char *));
    } else if (last == 'u' && first == 'j') {
        stagetimer_put_unsigned_as_(text, format, va_arg(*arguments, uint64_t));
    } else if (last == 'u') {
        /* NOLINTNEXTLINE(bugprone-branch-clone): the types differ */
        stagetimer_put_fixed_(text, first == 'z' ? va_arg(*arguments, size_t) : va_arg(*arguments, unsigned),
                              0);
    } else if (last == 'd') {
        /* NOLINTNEXTLINE(bugprone-branch-clone): likewise */
        const int64_t value = first == 'j' ? va_arg(*arguments, int64_t) : va_arg(*arguments, int);
        stagetimer_put_bytes_(text, "-", value < 0);
        stagetimer_put_fixed_(text, value < 0 ? 0 - (uint64_t)value : (uint64_t)value, 0);
    } else if (last == 'f') {
        stagetimer_put_rounded_(text, va_arg(*arguments, double), (*format)[-2] - '0');
    } else if (last == 'g') {
        stagetimer_put_double_as_(text, format, va_arg(*arguments, double));
    } else {
        STAGETIMER_CHECK_(last == 'c' || last == '%');
        const char character = (char)(last == 'c' ? va_arg(*arguments, int) : '%');
        stagetimer_put_bytes_(text, &character, 1);
    }
}

STAGETIMER_NOINLINE_ void stagetimer_vputf_(stagetimer_text_ *text, const char *format, va_list *arguments) {
    while (*format) {
        const size_t plain = strcspn(format, "%");
        stagetimer_put_bytes_(text, format, plain);
        format += plain;
        if (*format) {
            format++;
            stagetimer_put_conversion_(text, &format, arguments);
        }
    }
}

STAGETIMER_NOINLINE_ STAGETIMER_FORMAT_(2, 3) void stagetimer_putf_(stagetimer_text_ *text,
                                                                    const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    stagetimer_vputf_(text, format, &arguments);
    va_end(arguments);
}

/* For "%.1f%%". */
static inline double stagetimer_percent_(uint64_t part, uint64_t whole) {
    return whole ? (double)part * 100 / (double)whole : 0;
}

/* What goes before an item of a list that began at `start`: nothing for the first. */
static inline const char *stagetimer_comma_(const stagetimer_text_ *text, uint64_t start) {
    return text->length > start ? "," : "";
}
