/* The accelerator behind every stand-in runtime: asynchronous queues on the tests' fake clock, graph captures
 * that can be ruined, and calls that can be made to fail. It lives in the test program, which exports it. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_DEVICES = 2, MAX_QUEUES = 8, MAX_EVENTS = 8192 };
enum { GLOBAL_MODE, THREAD_LOCAL_MODE, RELAXED_MODE };

typedef struct {
    int last_error, capture_mode, device;
} host_thread;

typedef struct {
    int device;
    bool non_blocking; /* does not wait for the default stream, nor that for it */
    bool profiling;    /* OpenCL */
    uint64_t idle_at_ns;
    const host_thread *capturer; /* while a graph is being captured, in the global mode */
    int graph_nodes;
    bool graph_ruined;
} queue;

typedef struct {
    bool live;
    int device;
    queue *recorded_in;
    uint64_t at_ns;
    bool submitted; /* OpenCL */
} event;

typedef struct {
    int devices;
    const char *failing; /* calls whose name contains this return `failure` */
    int failure;
    int calls, waits;
    int live_events, made_events;
    char journal[4096]; /* the first calls' names, each followed by a space */
    int queue_count;
    queue queues[MAX_QUEUES]; /* each device's default stream comes first */
    event events[MAX_EVENTS];
} accelerator;

extern accelerator machine;

/* For tests. */
queue *new_queue(int device);
void launch(queue *into, uint64_t ns);
void begin_capture(queue *captured);
int end_capture(queue *captured); /* the graph's nodes, or -1 if it was ruined */
void fail_calls(const char *name_part, int code);
host_thread *this_thread(void);

/* For runtimes. Those that return bool say whether they ruined a graph. */
int called(const char *name);
bool has_passed(uint64_t ns);
void wait_until(uint64_t ns);
bool sync_queue(queue *synced);
bool sync_device(int device);
bool make_unsafe_call(void);
event *new_event(int device);
event *live_event(void *handle); /* aborts on one that was destroyed */
void record_event(event *recorded, queue *into);
void destroy_event(void *handle);
