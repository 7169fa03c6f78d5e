/* What filled an interval between steps. The rules are those of src/profile/breakdown.h. */
#pragma once
#include "gaps.h"
#include "intervals.h"

void fill_interval(step_interval *interval, ownership *known, gap between);
