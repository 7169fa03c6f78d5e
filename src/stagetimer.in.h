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
 * On a GPU, give the timer a device, or you time only the launches:
 *
 *     stagetimer_set_device(stagetimer_default(), stagetimer_hip());
 *
 * Variables, which need no rebuild:
 *
 *     STAGETIMER_PROFILE=stages      writes a trace of the first request to ./logs, for Perfetto
 *     STAGETIMER_PROFILE=slow:250ms  writes one of each request that is slower, or fails
 *     STAGETIMER_PROFILE=stall:100ms says what filled each longer wait between two of a request's steps
 *     STAGETIMER_MEASURE=cpu,memory  says why each stage took its time, and how much memory
 *     STAGETIMER_PERF_LOG=file       appends each request as a line of JSON
 *     STAGETIMER_LOG=1               logs each stage as it ends
 *     STAGETIMER_TARGETS=vae.*       times only these stages
 *     STAGETIMER_ENABLED=0           times nothing
 *
 * Build switches:
 *
 *     STAGETIMER_EXTERN              this file gets only the prototypes and macros, which compiles faster...
 *     STAGETIMER_IMPLEMENTATION      ...and this one file of the program gets the functions
 *     STAGETIMER_CUDA                the default timer synchronizes CUDA (link the CUDA runtime)
 *     STAGETIMER_ZLIB                traces are gzipped (link -lz)
 *     STAGETIMER_NO_ENVIRONMENT      timers made in this file read no variable
 *     STAGETIMER_DISABLE             compiles it all away
 *
 * The library never aborts, exits, opens a socket, starts a thread or installs a signal handler. The whole
 * interface follows, with its comments. Names that end in an underscore are private.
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

/* The program's warnings are for its own code. Ours is checked by the project's test builds. */
#if (defined(__GNUC__) || defined(__clang__)) && __INCLUDE_LEVEL__ && !defined(STAGETIMER_CHECKED_)
#pragma GCC system_header
#endif

#include "api.h"
#include "tokens.h"
#include "wrap.h"

#ifdef STAGETIMER_DISABLE
#include "disabled.h"
#else
#include "gate.h"
#if defined(STAGETIMER_GNU_) || defined(__cplusplus)
#include "macros.h"
#else
#include "refusals.h"
#endif

#if defined(STAGETIMER_IMPLEMENTATION) || !defined(STAGETIMER_EXTERN)
/* gcc's optimizer gives these even in a system header. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Waggregate-return"
#pragma GCC diagnostic ignored "-Wnull-dereference"
#include "implementation.h"
#pragma GCC diagnostic pop
#endif
#endif
#endif
