/* A histogram of any finite numbers. Each power of two is a page of 64 buckets, so the middle of a bucket is
 * within 0.8% of every value in it. Only the pages that are used take memory. */
#pragma once
#include "platform.h"

enum { STAGETIMER_PAGE_BUCKETS_ = 64, STAGETIMER_BOUNDS_ = 50 /* Prometheus's buckets, without +Inf */ };

typedef struct stagetimer_page_ {
    int number;
    struct stagetimer_page_ *next; /* atomic: the next higher */
    uint64_t counts[STAGETIMER_PAGE_BUCKETS_];
} stagetimer_page_;

typedef struct {
    uint64_t count;
    double sum, min, max;
    uint64_t within[STAGETIMER_BOUNDS_ + 1]; /* counted apart, because they must be exact */
    stagetimer_page_ *pages;                 /* atomic */
} stagetimer_histogram_;

#define STAGETIMER_DECADE_(ns) 5 * (ns), 7.5 * (ns), 10 * (ns), 15 * (ns), 20 * (ns), 25 * (ns), 35 * (ns)

/* Prometheus's bounds: for times, from 0.5 ms to 5,000 s in nanoseconds; or for the sizes of batches. */
typedef struct {
    size_t count;
    double items[STAGETIMER_BOUNDS_];
} stagetimer_bounds_;

static inline const stagetimer_bounds_ *stagetimer_bounds_of_(bool of_sizes) {
    static const stagetimer_bounds_ times = {
        STAGETIMER_BOUNDS_,
        {STAGETIMER_DECADE_(1e5), STAGETIMER_DECADE_(1e6), STAGETIMER_DECADE_(1e7), STAGETIMER_DECADE_(1e8),
         STAGETIMER_DECADE_(1e9), STAGETIMER_DECADE_(1e10), STAGETIMER_DECADE_(1e11), 5e12}};
    static const stagetimer_bounds_ sizes = {
        20, {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024}};
    return of_sizes ? &sizes : &times;
}

/* The first bound that the value does not exceed, or their count. */
static inline size_t stagetimer_bound_of_(const stagetimer_bounds_ *bounds, double value) {
    size_t bound = 0;
    while (bound < bounds->count && value > bounds->items[bound]) {
        bound++;
    }
    return bound;
}

/* Buckets are numbered by a double's own exponent and first six bits, from 2^-64 up to 2^64. Whatever is
 * nearer to zero is in the middle one, and negative numbers mirror the rest. */
enum { STAGETIMER_LOWEST_BITS_ = (1023 - 64) * 64, STAGETIMER_ZERO_BUCKET_ = 128 * 64 };

static inline int stagetimer_bucket_of_(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    const int above = (int)(bits >> 46 & 0x1FFFF) - STAGETIMER_LOWEST_BITS_; /* 11 bits and 6, with no sign */
    const int distance = STAGETIMER_MIN_(STAGETIMER_MAX_(above, 0), STAGETIMER_ZERO_BUCKET_ - 1);
    return STAGETIMER_ZERO_BUCKET_ + (value < 0 ? -distance : distance);
}

static inline double stagetimer_middle_of_(int bucket) {
    const int distance = abs(bucket - STAGETIMER_ZERO_BUCKET_);
    const uint64_t bits = distance ? (uint64_t)(2 * (distance + STAGETIMER_LOWEST_BITS_) + 1) << 45 : 0;
    double middle;
    memcpy(&middle, &bits, sizeof middle);
    return bucket < STAGETIMER_ZERO_BUCKET_ ? -middle : middle;
}

/* Finds or adds a page. NULL without memory. */
static inline stagetimer_page_ *stagetimer_page_of_(stagetimer_histogram_ *histogram, int number) {
    stagetimer_page_ **place = &histogram->pages;
    while (*place && (*place)->number < number) {
        place = &(*place)->next;
    }
    if (*place && (*place)->number == number) {
        return *place;
    }
    stagetimer_page_ *page = (stagetimer_page_ *)calloc(1, sizeof *page);
    if (page) {
        page->number = number;
        page->next = *place;
        STAGETIMER_STORE_(*place, page);
    }
    return page;
}

static inline void stagetimer_widen_(stagetimer_histogram_ *histogram, uint64_t count, double sum, double min,
                                     double max) {
    histogram->min = histogram->count ? STAGETIMER_MIN_(histogram->min, min) : min;
    histogram->max = histogram->count ? STAGETIMER_MAX_(histogram->max, max) : max;
    histogram->count += count;
    histogram->sum += sum;
}

/* These two return false without memory. This one takes `count` values for their mean. */
static inline bool stagetimer_add_to_histogram_(stagetimer_histogram_ *histogram, double sum, uint32_t count,
                                                bool of_sizes) {
    const double value = count > 1 ? sum / count : sum;
    const int bucket = stagetimer_bucket_of_(value);
    stagetimer_page_ *page =
        stagetimer_page_of_(histogram, (int)((unsigned)bucket / STAGETIMER_PAGE_BUCKETS_));
    if (!page) {
        return false;
    }
    page->counts[(unsigned)bucket % STAGETIMER_PAGE_BUCKETS_] += count;
    histogram->within[stagetimer_bound_of_(stagetimer_bounds_of_(of_sizes), value)] += count;
    stagetimer_widen_(histogram, count, sum, value, value);
    return true;
}

static inline bool stagetimer_add_histogram_(stagetimer_histogram_ *sum, const stagetimer_histogram_ *part) {
    for (const stagetimer_page_ *given = part->pages; given; given = given->next) {
        stagetimer_page_ *page = stagetimer_page_of_(sum, given->number);
        if (!page) {
            return false;
        }
        for (size_t i = 0; i < STAGETIMER_PAGE_BUCKETS_; i++) {
            page->counts[i] += given->counts[i];
        }
    }
    for (size_t bound = 0; bound <= STAGETIMER_BOUNDS_; bound++) {
        sum->within[bound] += part->within[bound];
    }
    if (part->count) {
        stagetimer_widen_(sum, part->count, part->sum, part->min, part->max);
    }
    return true;
}

static inline void stagetimer_free_histogram_(stagetimer_histogram_ *histogram) {
    while (histogram->pages) {
        stagetimer_page_ *page = histogram->pages;
        histogram->pages = page->next;
        free(page);
    }
}

/* The smallest value that `percent` of the values do not exceed. stagetimer_dump calls it with no lock. */
STAGETIMER_RACY_ double stagetimer_percentile_(const stagetimer_histogram_ *histogram, unsigned percent) {
    const uint64_t rank = (histogram->count * percent + 99) / 100;
    uint64_t seen = 0;
    for (const stagetimer_page_ *page = STAGETIMER_LOAD_(histogram->pages); page && rank < histogram->count;
         page = STAGETIMER_LOAD_(page->next)) {
        for (int i = 0; i < STAGETIMER_PAGE_BUCKETS_; i++) {
            if ((seen += page->counts[i]) >= rank) {
                const double middle = stagetimer_middle_of_(page->number * STAGETIMER_PAGE_BUCKETS_ + i);
                return STAGETIMER_MAX_(STAGETIMER_MIN_(middle, histogram->max), histogram->min);
            }
        }
    }
    return histogram->max;
}
