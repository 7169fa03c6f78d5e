/* What a program may have before it includes ours: system headers, and globals and macros with plain names.
 */
#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <termios.h>

#ifdef __cplusplus
#include <algorithm>
#include <string>
#include <thread>
using namespace std;
#else
#include <complex.h>
#include <iso646.h>
#endif

extern int state, frame, lane, request, profile, settings, name, path, file, table, node, tree, engine,
    device;
typedef int event, line, buffer, word, kind, error, status;

#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define likely(condition) (condition)
#define unlikely(condition) (condition)
#define check(condition) (condition)
