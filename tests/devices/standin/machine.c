#define _POSIX_C_SOURCE 200809L
#include "machine.h"
#include "../../support/fixtures.h"
#include <dlfcn.h>
#include <time.h>

accelerator machine = {.devices = MAX_DEVICES,
                       .contexts = {[1] = {.device = 1}},
                       .queue_count = MAX_DEVICES,
                       .queues = {[1] = {.device = 1}},
                       .cupti = {.version = 130200, .kernel_record_size = 216, .ticks_a_ns = 1}};

static bool is_absent(const char *file) {
    return file && machine.absent && strstr(file, machine.absent);
}

/* With the linker's --wrap, the files that a program finds are the test's choice and not this computer's. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__real_dlopen(const char *file, int mode);
int __real_access(const char *file, int mode);
int __real_clock_gettime(clockid_t clock, struct timespec *now);

void *__wrap_dlopen(const char *file, int mode) {
    return __real_dlopen(is_absent(file) ? "/absent.so" : file, mode);
}

int __wrap_access(const char *file, int mode) {
    return is_absent(file) ? -1 : strcmp(file, "/dev/kfd") != 0 ? __real_access(file, mode) : 0;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
    if (!machine.fakes_system_clocks) {
        return __real_clock_gettime(clock, now);
    }
    now->tv_sec = (time_t)(fake_now(NULL) / 1000000000);
    now->tv_nsec = (long)(fake_now(NULL) % 1000000000);
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

bool start_driver(void) {
    if (!machine.is_started && !is_absent("libcuda.so.1") && dlopen(STANDINS "/libcuda.so.1", RTLD_NOW)) {
        machine.is_started = !machine.at_exit || !atexit(machine.at_exit);
    }
    return machine.is_started;
}

void set_context(device_context *context) {
    this_thread()->context = context;
    this_thread()->device = context ? context->device : 0;
}

void use_device(int device) {
    start_driver();
    machine.contexts[device].active = true;
    set_context(&machine.contexts[device]);
}

void need_context(void) {
    if (!this_thread()->context) {
        use_device(this_thread()->device);
    }
}

queue *new_queue(int device) {
    queue *made = &machine.queues[machine.queue_count++];
    need_context();
    machine.contexts[device].active = true;
    made->device = device;
    made->profiling = true;
    return made;
}

static uint64_t next_start_ns(const queue *into) {
    return has_passed(into->idle_at_ns) ? fake_now(NULL) : into->idle_at_ns;
}

static void run(queue *into, const work *nodes, int count, bool is_graph) {
    uint64_t starts_ns[16];
    need_context();
    into->graph_nodes += into->capturer ? count : 0;
    for (int i = 0; i < count && !into->capturer; i++) {
        starts_ns[i] = i && nodes[i].overlaps ? starts_ns[i - 1] : next_start_ns(into);
        if (starts_ns[i] + nodes[i].ns > into->idle_at_ns) {
            into->idle_at_ns = starts_ns[i] + nodes[i].ns;
        }
    }
    if (machine.observer) {
        machine.observer(&(submission){into, nodes, into->capturer ? NULL : starts_ns, count, is_graph});
    }
}

void submit(queue *into, work one) {
    run(into, &one, 1, false);
}

void launch(queue *into, uint64_t ns) {
    submit(into, (work){.name = "spin", .ns = ns});
}

void launch_graph(queue *into, const work *nodes, int count) {
    run(into, nodes, count, true);
}

void begin_capture(queue *captured) {
    captured->capturer = this_thread();
    captured->graph_nodes = 0;
    if (machine.capture_observer) {
        machine.capture_observer(true);
    }
}

int end_capture(queue *captured) {
    captured->capturer = NULL;
    if (machine.capture_observer) {
        machine.capture_observer(false);
    }
    return captured->graph_ruined ? -1 : captured->graph_nodes;
}

void fail_calls(const char *name_part, int code) {
    machine.failing = name_part;
    machine.failure = code;
}

host_thread *this_thread(void) {
    static __thread host_thread thread;
    return &thread;
}

int called(const char *name) {
    const size_t length = strlen(machine.journal);
    snprintf(machine.journal + length, sizeof machine.journal - length, "%s ", name);
    machine.calls++;
    return machine.failing && strstr(name, machine.failing) ? machine.failure : 0;
}

uint64_t machine_now(void) {
    return fake_now(NULL);
}

bool has_passed(uint64_t ns) {
    return ns <= fake_now(NULL);
}

void wait_until(uint64_t ns) {
    machine.waits++;
    advance(has_passed(ns) ? 0 : ns - fake_now(NULL));
}

bool make_unsafe_call(void) {
    const host_thread *thread = this_thread();
    bool ruined = false;
    for (queue *each = machine.queues; each < machine.queues + machine.queue_count; each++) {
        if (each->capturer && (thread->capture_mode == GLOBAL_MODE ||
                               (thread->capture_mode == THREAD_LOCAL_MODE && each->capturer == thread))) {
            ruined = each->graph_ruined = true;
        }
    }
    return ruined;
}

bool sync_queue(queue *synced) {
    synced->graph_ruined = synced->graph_ruined || synced->capturer;
    wait_until(synced->idle_at_ns);
    return make_unsafe_call() || synced->capturer;
}

bool sync_device(int device) {
    uint64_t idle_at_ns = 0;
    bool ruined = false;
    for (queue *each = machine.queues; each < machine.queues + machine.queue_count; each++) {
        if (each->device == device && each->capturer) {
            ruined = each->graph_ruined = true;
        } else if (each->device == device && each->idle_at_ns > idle_at_ns) {
            idle_at_ns = each->idle_at_ns;
        }
    }
    machine.contexts[device].syncs++;
    wait_until(idle_at_ns);
    return ruined;
}

/* Handles are never used twice, so that a stale one is always caught. */
event *new_event(int device) {
    if (machine.made_events == MAX_EVENTS) {
        abort();
    }
    event *made = &machine.events[machine.made_events++];
    *made = (event){.live = true, .device = device};
    machine.live_events++;
    return made;
}

event *live_event(void *handle) {
    event *found = handle;
    if (!found || !found->live) {
        abort();
    }
    return found;
}

/* An event in a default stream comes after the work of the device's blocking streams. */
void record_event(event *recorded, queue *into) {
    const bool is_default = into < machine.queues + MAX_DEVICES;
    for (queue *each = machine.queues; is_default && each < machine.queues + machine.queue_count; each++) {
        if (each->device == into->device && !each->non_blocking) {
            each->graph_ruined = each->graph_ruined || each->capturer;
            into->idle_at_ns = each->idle_at_ns > into->idle_at_ns ? each->idle_at_ns : into->idle_at_ns;
        }
    }
    into->graph_nodes += into->capturer != NULL;
    recorded->recorded_in = into;
    recorded->at_ns = next_start_ns(into);
}

void destroy_event(void *handle) {
    live_event(handle)->live = false;
    machine.live_events--;
}
