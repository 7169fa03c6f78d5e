#define _POSIX_C_SOURCE 200809L
#include "listings.h"

enum { PAGE_BYTES = 4 << 20 };

static const char *list_rows(stagetimer *timer, bool as_moments) {
    stagetimer_stage rows[64];
    char *text = NULL;
    size_t size = 0;
    const size_t count = stagetimer_tree(timer, rows, 64);
    FILE *out = open_memstream(&text, &size);
    EXPECT(count <= 64);
    for (const stagetimer_stage *row = rows; row < rows + count; row++) {
        fprintf(out, "%*s%s ", (int)row->depth, "", row->name);
        if (as_moments) {
            fprintf(out, "%.12g..%.12g\n", (double)row->first_start_ns / 1e6, (double)row->last_end_ns / 1e6);
        } else {
            fprintf(out, "%ux %.12g/%.12g\n", (unsigned)row->calls, (double)row->total_ns / 1e6,
                    (double)row->self_ns / 1e6);
        }
    }
    fclose(out);
    return test_keep(text);
}

const char *tree_of(stagetimer *timer) {
    return list_rows(timer, false);
}

const char *moments_of(stagetimer *timer) {
    return list_rows(timer, true);
}

static char *list_samples(stagetimer *timer, const char *metric) {
    char start[128];
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    snprintf(start, sizeof start, "\nstagetimer_%s{pipeline=\"", metric);
    char *page = malloc(PAGE_BYTES); /* one scrape, since the page may grow from one to the next */
    EXPECT(stagetimer_format_prometheus(timer, page, PAGE_BYTES) < PAGE_BYTES);
    for (const char *at = page; (at = strstr(at, start)) != NULL;) {
        at = strchr(at + strlen(start), '"') + 1;
        fputc('{', out);
        for (at += *at == ','; *at != '\n'; at++) {
            if (*at != '"') {
                fputc(*at, out);
            }
        }
        fputc('\n', out);
    }
    free(page);
    fclose(out);
    return text;
}

const char *samples_of(stagetimer *timer, const char *metric) {
    return test_keep(list_samples(timer, metric));
}

double sum_of_samples(stagetimer *timer, const char *metric, const char *part) {
    double sum = 0;
    char *samples = list_samples(timer, metric);
    for (const char *line = samples; *line; line = strchr(line, '\n') + 1) {
        const char *found = strstr(line, part);
        sum += found && found < strchr(line, '\n') ? strtod(strstr(line, "} ") + 2, NULL) : 0;
    }
    free(samples);
    return sum;
}

void step_for(stagetimer *const *requests, size_t count, int64_t index, uint64_t ns) {
    const stagetimer_scope use = stagetimer_push_use(requests, count);
    {
        STAGETIMER_STEP(index);
        advance(ns);
    }
    stagetimer_pop(use);
}

void stage_for(stagetimer *request, const char *name, uint64_t ns) {
    STAGETIMER_USE(request);
    stage(name, ns);
}

double seconds_in(stagetimer *timer, const char *labels) {
    return sum_of_samples(timer, "stage_seconds_total", labels);
}

stagetimer *labelled(stagetimer *timer, const char *model) {
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_set_label(request, "model", model);
    return request;
}

void pop_scope(void *scope) {
    stagetimer_pop(*(const stagetimer_scope *)scope);
}
