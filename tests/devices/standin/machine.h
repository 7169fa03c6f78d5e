/* The accelerators behind every stand-in runtime: asynchronous queues on the tests' fake clock, contexts,
 * graph captures that can be ruined, and calls that can be made to fail. It lives in the test program, which
 * exports it. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_DEVICES = 2, MAX_QUEUES = 8, MAX_EVENTS = 8192, MAX_PUSHED = 4 };
enum { GLOBAL_MODE, THREAD_LOCAL_MODE, RELAXED_MODE };

/* A device's primary context. */
typedef struct {
    int device;
    bool active; /* it has been created, and holds memory on its device */
    int retained, syncs;
    uint64_t used_bytes;
} device_context;

typedef struct {
    int last_error, capture_mode;
    int device;              /* the current one; 0 for a thread that never chose */
    device_context *context; /* NULL until the thread's first call that needs one */
    device_context *pushed[MAX_PUSHED];
    int push_count;
} host_thread;

typedef struct {
    int device;
    bool non_blocking;            /* does not wait for the default stream, nor that for it */
    bool profiling, out_of_order; /* OpenCL */
    uint64_t idle_at_ns;
    const host_thread *capturer; /* while a graph is being captured, in the global mode */
    int graph_nodes;
    bool graph_ruined;
    const host_thread *appender; /* Level Zero: the last thread to append a marker */
} queue;

typedef struct {
    bool live;
    int device;
    queue *recorded_in;
    uint64_t at_ns;
    bool submitted; /* OpenCL */
} event;

typedef enum { KERNEL, UPLOAD, PEER_COPY, FILL } work_kind;

typedef struct {
    work_kind kind;
    const char *name; /* a kernel's */
    uint64_t ns, bytes;
    bool overlaps; /* in a graph: it starts with the node before it */
} work;

/* One call of the program's that queues work. */
typedef struct {
    const queue *into;
    const work *nodes;
    const uint64_t *starts_ns; /* NULL if it was captured into a graph, and does not run */
    int count;
    bool is_graph;
} submission;

/* How the stand-in for CUPTI behaves, and what it has seen. */
typedef struct {
    uint32_t version;
    size_t kernel_record_size;
    uint64_t ticks_a_ns; /* of its clock, which PyTorch may have replaced */
    bool has_other_subscriber, holds_buffers;
    int incomplete_record; /* counted from 1: this one is never completed */
    int graph_id_error;    /* added to the correlation id of a graph's nodes */
    bool is_subscribed;
    int enabled_kinds;
    size_t held_bytes, most_held_bytes; /* of the buffers that it was lent */
} cupti_state;

typedef struct {
    int devices;
    bool fakes_system_clocks; /* clock_gettime then reads the fake clock too */
    bool is_started;          /* the driver has been initialized, so a forked child could not use it */
    const char *absent;       /* files whose name contains this are not installed */
    const char *failing;      /* calls whose name contains this return `failure` */
    int failure;
    int calls, waits;
    int live_events, made_events, live_allocations;
    char journal[4096]; /* the first calls' names, each followed by a space */
    device_context contexts[MAX_DEVICES];
    int queue_count;
    queue queues[MAX_QUEUES]; /* each device's default stream comes first */
    void (*observer)(const submission *);
    void (*capture_observer)(bool begins);
    void (*at_exit)(void); /* registered as the driver starts, as CUDA's own teardown is */
    cupti_state cupti;
    event events[MAX_EVENTS];
} accelerator;

extern accelerator machine;

/* For tests, which play the program. The first three start the driver and give the thread a context. */
void use_device(int device);
queue *new_queue(int device);
void launch(queue *into, uint64_t ns);
void submit(queue *into, work one);
void launch_graph(queue *into, const work *nodes, int count);
void begin_capture(queue *captured);
int end_capture(queue *captured); /* the graph's nodes, or -1 if it was ruined */
void fail_calls(const char *name_part, int code);
host_thread *this_thread(void);

/* For runtimes. Those that return bool say whether they ruined a graph. */
int called(const char *name);
bool start_driver(void); /* false if none is installed */
void need_context(void); /* creates one on the thread's current device, unless the thread has one */
void set_context(device_context *context);
uint64_t machine_now(void);
bool has_passed(uint64_t ns);
void wait_until(uint64_t ns);
bool sync_queue(queue *synced);
bool sync_device(int device);
bool make_unsafe_call(void);
event *new_event(int device);
event *live_event(void *handle); /* aborts on one that was destroyed */
void record_event(event *recorded, queue *into);
void destroy_event(void *handle);
