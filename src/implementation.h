/* Every module, layer by layer. A layer includes only those before it. docs/architecture.md has the map. */
#pragma once

/* clang-format off */
#include "calls/scopes.h"
#include "calls/values.h"
#include "calls/bindings.h"
#include "calls/requests.h"
#include "calls/tasks.h"
#include "calls/added_stages.h"
#include "calls/suspension.h"
#include "device/scopes.h"
#include "vendors/all.h"
#include "report/read.h"
#include "report/table.h"
#include "report/summary_text.h"
#include "report/prometheus.h"
#include "report/perf_log.h"
#include "formats/order.h"
#include "formats/outputs.h"
#include "timers.h"
/* clang-format on */
