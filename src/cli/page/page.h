/* The pages of --html. Each is one file with no script, and each of its lists has a limit, so that a page
 * stays under 2 MB whatever the input. */
#pragma once
#include "src/cli/compare/comparison.h"
#include "src/cli/log/summary.h"
#include "src/cli/trace/trace_tables.h"

/* The most groups of requests on a log's page. */
enum { PAGE_PARTS = 12 };

void write_trace_page(const char *path, const profile *made, const op_view *view);
void put_intervals_section(sink *out, const profile *made);
void write_log_page(const char *path, const log_summary *made);
void write_comparison_page(const char *path, const comparison *made);
