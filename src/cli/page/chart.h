/* Charts in inline SVG. Shapes stretch with the window while text keeps its size, and a chart's size in bytes
 * does not grow with its samples. A colour is the name of a class in the page's style. */
#pragma once
#include "html.h"
#include "src/cli/base/series.h"

typedef struct {
    unit unit;
    bounds span;
} axis;

typedef struct {
    sink *out;
    axis x, y;
} chart;

/* Draws the axes. The vertical one is widened to take in zero and to end on a round number. */
chart chart_open(sink *out, axis x, axis y, unsigned height, const char *description);
void chart_close(const chart *drawn);
/* Levels that each hold until the next. They are in order, and their `at` less `origin` is on the x axis. */
void chart_levels(const chart *drawn, const samples *levels, int64_t origin, const char *colour);
/* A dot for each sample, at its `at`. */
void chart_dots(const chart *drawn, const samples *dots, const char *colour);
void chart_bar(const chart *drawn, bounds x, double amount, const char *colour, const char *tip);

/* One side of a distribution's plot, with lines at two of its amounts. */
typedef struct {
    const amounts *amounts;
    double solid_mark, dashed_mark;
    const char *colour;
} distribution;

/* A histogram, or two on one axis: `upper` above it and `lower`, which may be NULL, below. */
void chart_distribution(sink *out, unit kind, const distribution *upper, const distribution *lower);
