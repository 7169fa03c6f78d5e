/* A heap that fails on cue, counts its bytes, and finds leaks on any platform by following pointers. */
#include "system.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct __attribute__((aligned(16))) block {
    struct block *previous, *next;
    size_t size, serial;
    bool reached;
} block;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* guards the next four */
static block blocks = {&blocks, &blocks, 0, 0, false};
static size_t allocations;
static size_t bytes;
static size_t peak_bytes;
static void (*before_allocation)(void);

static void lock(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void survive_forks(void) {
    pthread_atfork(lock, unlock, unlock);
}

void call_before_each_allocation(void (*function)(void)) {
    __atomic_store_n(&before_allocation, function, __ATOMIC_RELEASE);
}

void *watched_calloc(size_t count, size_t size) {
    void (*const before)(void) = __atomic_load_n(&before_allocation, __ATOMIC_ACQUIRE);
    if (before) {
        before();
    }
    block *added = call_fails(ALLOCATION) ? NULL : calloc(1, sizeof *added + count * size);
    if (!added) {
        return NULL;
    }
    lock();
    *added = (block){&blocks, blocks.next, count * size, ++allocations, false};
    added->next->previous = added;
    blocks.next = added;
    bytes += added->size;
    peak_bytes = bytes > peak_bytes ? bytes : peak_bytes;
    unlock();
    return added + 1;
}

void *watched_malloc(size_t size) {
    void *address = watched_calloc(1, size);
    return address ? memset(address, 0xA5, size) : NULL;
}

void watched_free(void *address) {
    if (address) {
        block *gone = (block *)address - 1;
        lock();
        gone->previous->next = gone->next;
        gone->next->previous = gone->previous;
        bytes -= gone->size;
        unlock();
        free(gone);
    }
}

/* It always moves the block, but the peak does not count both: large blocks are remapped, not copied. */
void *watched_realloc(void *address, size_t size) {
    lock();
    const size_t peak_before = peak_bytes;
    unlock();
    void *moved = watched_malloc(size);
    if (moved && address) {
        const size_t old_size = ((const block *)address - 1)->size;
        memcpy(moved, address, old_size < size ? old_size : size);
        watched_free(address);
        lock();
        peak_bytes = bytes > peak_before ? bytes : peak_before;
        unlock();
    }
    return moved;
}

size_t heap_bytes(void) {
    return bytes;
}

size_t heap_peak_bytes(void) {
    return peak_bytes;
}

static block *block_around(const void *address) {
    for (block *at = blocks.next; at != &blocks; at = at->next) {
        if ((uintptr_t)address - (uintptr_t)(at + 1) < at->size) {
            return at;
        }
    }
    return NULL;
}

size_t allocation_at(const void *address) {
    const block *found = block_around(address);
    return found ? found->serial : 0;
}

static void reach(const void *address) {
    block *found = block_around(address);
    if (!found || found->reached) {
        return;
    }
    found->reached = true;
    const void *const *words = (const void *const *)(found + 1);
    for (size_t i = 0; i < found->size / sizeof *words; i++) {
        if (words[i]) {
            reach(words[i]);
        }
    }
}

size_t unreachable_blocks(const void *root) {
    size_t count = 0;
    reach(root);
    for (block *at = blocks.next; at != &blocks; at = at->next) {
        count += !at->reached;
        at->reached = false;
    }
    return count;
}
