#include "page.h"

typedef struct sample {
    const char *series; /* the metric's name with its labels */
    double value;
} sample;

static int by_series(const void *a, const void *b) {
    return strcmp(((const sample *)a)->series, ((const sample *)b)->series);
}

static bool never_falls(const char *series) {
    return strstr(series, "_total{") || strstr(series, "_bucket{") || strstr(series, "_sum{") ||
           strstr(series, "_count{");
}

/* The page may grow between two calls, if other threads are at work. */
static char *text_of_page(stagetimer *pipeline) {
    static size_t room = 1 << 16;
    for (;;) {
        char *text = malloc(room);
        const size_t length = stagetimer_format_prometheus(pipeline, text, room);
        if (length < room) {
            return text;
        }
        free(text);
        room = 2 * length;
    }
}

static page read_page(stagetimer *pipeline) {
    page read = {text_of_page(pipeline), NULL, 0};
    read.samples = malloc(strlen(read.text) + 1); /* every line is longer than a sample */
    for (char *line = read.text, *end; (end = strchr(line, '\n')) != NULL; line = end + 1) {
        *end = '\0';
        if (*line != '#') {
            char *space = strrchr(line, ' ');
            *space = '\0';
            read.samples[read.count++] = (sample){line + strlen("stagetimer_"), strtod(space + 1, NULL)};
        }
    }
    qsort(read.samples, read.count, sizeof *read.samples, by_series);
    return read;
}

void scrape(page *scraped, stagetimer *pipeline) {
    const page next = read_page(pipeline);
    EXPECT(next.count > 0);
    for (size_t i = 1; i < next.count; i++) {
        EXPECT_STR(by_series(&next.samples[i - 1], &next.samples[i]) ? "" : next.samples[i].series, "");
    }
    for (size_t i = 0; i < scraped->count; i++) {
        const sample *before = &scraped->samples[i];
        const sample *now = bsearch(before, next.samples, next.count, sizeof *before, by_series);
        const bool has_fallen = (!now || now->value < before->value) && never_falls(before->series);
        EXPECT_STR(has_fallen ? before->series : "", "");
    }
    forget_page(scraped);
    *scraped = next;
}

void forget_page(page *scraped) {
    free(scraped->text);
    free(scraped->samples);
    *scraped = (page){NULL, NULL, 0};
}

double sum_of(const page *scraped, const char *metric, const char *part, const char *other_part) {
    const size_t length = strlen(metric);
    double sum = 0;
    for (const sample *each = scraped->samples; each < scraped->samples + scraped->count; each++) {
        if (!strncmp(each->series, metric, length) && each->series[length] == '{' &&
            strstr(each->series, part) && strstr(each->series, other_part)) {
            sum += each->value;
        }
    }
    return sum;
}
