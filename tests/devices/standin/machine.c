#include "machine.h"
#include "../../support/fixtures.h"

accelerator machine = {.devices = MAX_DEVICES, .queue_count = MAX_DEVICES, .queues = {[1] = {.device = 1}}};

queue *new_queue(int device) {
    queue *made = &machine.queues[machine.queue_count++];
    made->device = device;
    made->profiling = true;
    return made;
}

static uint64_t next_start_ns(const queue *into) {
    return has_passed(into->idle_at_ns) ? fake_now(NULL) : into->idle_at_ns;
}

void launch(queue *into, uint64_t ns) {
    if (into->capturer) {
        into->graph_nodes++;
    } else {
        into->idle_at_ns = next_start_ns(into) + ns;
    }
}

void begin_capture(queue *captured) {
    captured->capturer = this_thread();
    captured->graph_nodes = 0;
}

int end_capture(queue *captured) {
    captured->capturer = NULL;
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
