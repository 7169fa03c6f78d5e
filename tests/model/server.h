/* The random program that the ledger follows. Its threads run blocks (in_turns.c), and in between they resume
 * handlers that have tasks of their own (handlers.c). Both kinds draw on the requests and actions here. */
#pragma once
#include "ledger.h"

enum { PIPELINES = 2, SLOTS = 8 };

typedef enum { NO_DEVICES, STEADY_DEVICES, CHANGING_DEVICES } devices;

extern pipeline pipelines[PIPELINES];
extern uint64_t queues[QUEUES];
extern int64_t next_step;

/* Where a task stands. */
typedef struct {
    binding *to;
    const open_scope *scope; /* its innermost, or NULL */
    bool is_in[PIPELINES];   /* so a FORWARD would join */
    bool is_in_step;
    int depth, bindings;
} place;

/* A FORWARD or USE. */
typedef struct {
    binding to;
    stagetimer *timers[MAX_MEMBERS]; /* to give a USE */
    size_t count;
    open_scope row; /* the op that it is in another pipeline's request, if `row.to` is set */
    request *started;
    stagetimer_outcome outcome;
    bool was_skipped;
    uint64_t earliest_end;
} block;

/* ---- server.c ---- */

void open_server(devices given);
void close_server(void);
place outside_requests(void);
request *hold(request *held);
void wait_for_queues(void);

/* A scope that may begin at a place, and the place inside it. */
int choose_name(place at);
place inside_scope(place at, const open_scope *scope, int name);
stagetimer_scope push_scope(int name);
/* Before the library's call. Returns the scope's time on the host. */
uint64_t end_scope(const open_scope *scope);

/* Chooses one request, a batch with repeats and gaps, the totals, or nothing. With `always_batch`, one
 * request is a batch too. */
void choose_use(block *use, int which, bool always_batch);
/* These two come after the library's call, and return the place inside the block. */
place use_began(block *use, place at);
place forward_began(block *forward, place at, int which);
/* Before the library's call, and after it. */
void block_ends(block *ending);
void block_ended(block *ended);

/* Something that opens no scope: time passes, a value is given, or another part of the server acts. */
void do_something(place at);

/* ---- handlers.c ---- */

void run_some_handler(void);
/* Maybe starts a handler inside an open scope or block, in which the caller stands `at`. */
void maybe_start_handler_inside(stagetimer_scope scope, place at);
void destroy_handlers(void);
