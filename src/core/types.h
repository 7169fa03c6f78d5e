/* The core's concepts. Each struct is defined in the module that owns it.
 *
 *   process      what all files of the program share: names, paths, the clock, threads, tasks and pipelines
 *   path         a name under a parent path. It is interned once, and serves tasks, requests and traces alike
 *   task         a stack of frames. Each thread has one of its own, and may switch to others
 *   frame        an open scope, or a FORWARD or USE that decides what the scopes above it are charged to
 *   binding      the totals of the scopes above one FORWARD or USE. It is reused from request to request
 *   slot         a binding's running totals for one path, in ticks. It lasts as long as the binding's memory
 *   flush        moving what the slots have gathered to the pipeline's totals and to each request that pays
 *   record       what one flush of a batch gathered. It never changes, and the batch's members share it
 *   accumulator  something that scopes are charged to: a request, a batch, or the unattributed time
 *   link         joins a binding or a span to one accumulator
 *   pipeline     a timer that the program created, or the default one; it has settings and starts requests
 *   shard        a pipeline's part for one thread, which lets threads start and finish requests side by side
 *   engine       the code for devices, the summary and profiles, which the core calls by pointer
 *
 * Locks are taken in this order, and no hook of the program's runs under any of them:
 *
 *   process, task, accumulator (a batch's before its members'), and then one of: shard (and under it
 * summary), pipeline, device queue, profiles, the peak of memory
 *
 * A function whose name ends in `_locked_` needs the lock that its comment or its first check names. */
#pragma once
#include "../gate.h"

/* Files share these structs by weak symbols. A change to any of them needs a new number here and in those
 * symbols' names, so that a file built with another header keeps apart. */
enum { STAGETIMER_LAYOUT_ = 0x57a6e003 };

typedef struct stagetimer_process_ stagetimer_process_;
typedef struct stagetimer_pipeline_ stagetimer_pipeline_;
typedef struct stagetimer_settings_ stagetimer_settings_;
typedef struct stagetimer_shard_ stagetimer_shard_;
typedef struct stagetimer_accumulator_ stagetimer_accumulator_;
typedef struct stagetimer_request_ stagetimer_request_;
typedef struct stagetimer_batch_ stagetimer_batch_;
typedef struct stagetimer_link_ stagetimer_link_;
typedef struct stagetimer_open_span_ stagetimer_open_span_;
typedef struct stagetimer_thread_ stagetimer_thread_;
typedef struct stagetimer_frame_ stagetimer_frame_;
typedef struct stagetimer_slot_ stagetimer_slot_;
typedef struct stagetimer_binding_ stagetimer_binding_;
typedef struct stagetimer_engine_ stagetimer_engine_;
