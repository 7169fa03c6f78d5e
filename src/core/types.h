/* The core's concepts. Each struct is defined in the module that owns it, and only that module writes it.
 *
 *   process      what all files of the program share: names, the clock, the lists of threads and pipelines
 *   pipeline     a timer that the program created, or the default one; it has settings and starts requests
 *   shard        a pipeline's part for one thread, which lets threads start and finish requests side by side
 *   accumulator  something that scopes are charged to: a request, a batch, or the unattributed time
 *   thread       one thread's record: a stack of frames and a buffer of trace events
 *   frame        an open scope, or a binding (FORWARD, USE) that sends the scopes above it to a lane
 *   lane         the totals of one binding, in ticks. Its thread writes them without waiting for any other
 *   link         joins a lane to each accumulator that it will be merged into
 *   engine       the code for devices, the summary and profiles, which the core calls by pointer
 *
 * Locks are taken in this order, and no hook of the program's runs under any of them:
 *
 *   process, accumulator, thread, then one of: shard (and under it summary), pipeline, device queue, profiles
 *
 * A function whose name ends in `_locked_` needs the lock that its comment or its first check names. */
#pragma once
#include "../gate.h"

/* Files share these structs by weak symbols. A change to any of them needs a new number here and in those
 * symbols' names, so that a file built with another header keeps apart. */
enum { STAGETIMER_LAYOUT_ = 0x57a6e002 };

typedef struct stagetimer_process_ stagetimer_process_;
typedef struct stagetimer_pipeline_ stagetimer_pipeline_;
typedef struct stagetimer_shard_ stagetimer_shard_;
typedef struct stagetimer_accumulator_ stagetimer_accumulator_;
typedef struct stagetimer_request_ stagetimer_request_;
typedef struct stagetimer_batch_ stagetimer_batch_;
typedef struct stagetimer_open_span_ stagetimer_open_span_;
typedef struct stagetimer_thread_ stagetimer_thread_;
typedef struct stagetimer_frame_ stagetimer_frame_;
typedef struct stagetimer_lane_ stagetimer_lane_;
typedef struct stagetimer_engine_ stagetimer_engine_;
