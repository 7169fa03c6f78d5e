/* stagetimer.h: stage timers for inference pipelines. MIT licence. Generated from src/ by `make`.
 *
 * Copy this file into your project and build with `cc app.c -pthread`. There is no set-up call.
 *
 *     static image *forward(model *m, const image *in) {
 *         STAGETIMER_FORWARD(stagetimer_default());
 *         latent *z = STAGETIMER_CALL("vae.encode", vae_encode(m, in));
 *         STAGETIMER_CALL("diffuse", diffuse(m, z, 30));
 *         return STAGETIMER_CALL("vae.decode", vae_decode(m, z));
 *     }
 *
 *     void serve(model *m, const image *in) {
 *         reply(forward(m, in));
 *         stagetimer_print(stagetimer_default(), stdout);
 *     }
 *
 * Each of these is a declaration that lasts until its block exits, however it exits:
 *
 *     STAGETIMER_FORWARD(timer)      starts a request, from an empty accumulator
 *     STAGETIMER_SCOPE("name")       a stage: sync, time, sync; STAGETIMER_SCOPEF takes a printf format
 *     STAGETIMER_STEP(i)             one iteration of the loop
 *     STAGETIMER_OP("name")          fine-grained, never syncs; STAGETIMER_OPF adds input shapes
 *     STAGETIMER_USE(request)        charges this thread's scopes to a request; STAGETIMER_USE_BATCH to many
 *     STAGETIMER_SUSPEND_DEVICE()    no device calls, for a graph capture
 *
 * On a GPU, give the timer a device, or you time only the launches:
 *
 *     stagetimer_set_device(stagetimer_default(), stagetimer_hip());
 *
 * Without a rebuild: STAGETIMER_PROFILE=stages writes a trace of the first request to ./logs, for Perfetto.
 * STAGETIMER_LOG=1 logs each stage, STAGETIMER_TARGETS chooses stages, and STAGETIMER_ENABLED=0 is off.
 *
 * Build switches: STAGETIMER_DISABLE compiles it all away, STAGETIMER_ZLIB gzips traces (link -lz), and
 * STAGETIMER_CUDA synchronizes CUDA by default (link the CUDA runtime).
 *
 * Every function is thread-safe and takes a NULL timer as "off". The library never aborts, exits, opens a
 * socket, starts a thread or installs a signal handler. Names that end in an underscore are private. Each
 * public function is described where it is defined, and docs/reference.md lists them all.
 *
 * Copyright (c) 2026 The stagetimer authors. Permission is hereby granted, free of charge, to any person
 * obtaining a copy of this software and associated documentation files (the "Software"), to deal in the
 * Software without restriction, including without limitation the rights to use, copy, modify, merge, publish,
 * distribute, sublicense, and/or sell copies of the Software, and to permit persons to whom the Software is
 * furnished to do so, subject to the following conditions: The above copyright notice and this permission
 * notice shall be included in all copies or substantial portions of the Software. THE SOFTWARE IS PROVIDED
 * "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR IMPLIED, INCLUDING BUT NOT LIMITED TO THE WARRANTIES OF
 * MERCHANTABILITY, FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE AUTHORS OR
 * COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER LIABILITY, WHETHER IN AN ACTION OF CONTRACT,
 * TORT OR OTHERWISE, ARISING FROM, OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN
 * THE SOFTWARE. */
#ifndef STAGETIMER_H_
#define STAGETIMER_H_

/* Our local names may be the program's global ones, and C has no other casts. */
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
#ifdef __cplusplus
#pragma GCC diagnostic ignored "-Wold-style-cast"
#pragma GCC diagnostic ignored "-Wzero-as-null-pointer-constant"
#endif
#endif
#include "base/types.h"
#include "base/wrap.h"

#ifdef STAGETIMER_DISABLE
#include "disabled.h"
#else
#include "core/macros.h"
#include "core/read.h"
#include "device/boundaries.h"
#include "device/runtimes/all.h"
#include "report/print.h"
#include "report/prometheus.h"
#include "timers.h"
#endif

#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif
#endif
