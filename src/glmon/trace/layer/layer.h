// What every part of the layer shares.
#pragma once

#include "opencl.h"

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// The next layer down, or the driver.
typedef struct {
#define USED(slot, result, name, parameters) result(*name) parameters;
#include "calls.def"
} Calls;
extern Calls next;

#define USED(...)
#define HOOKED(slot, result, name, parameters, arguments) result hook_##name parameters;
#include "calls.def"

// One lock guards all of the layer's state. It is never held across a call into the driver, which
// may call the program back, and the program the layer.
extern pthread_mutex_t layer_mutex;

static inline void layer_lock(void)
{
    pthread_mutex_lock(&layer_mutex);
}

static inline void layer_unlock(void)
{
    pthread_mutex_unlock(&layer_mutex);
}

static inline int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static inline size_t hash_address(const void *address)
{
    return (uint64_t)(uintptr_t)address * UINT64_C(0x9E3779B97F4A7C15) >> 40;
}

// Call when a driver is known to be up: exit handlers run last in, first out, and the layer's must
// run before the driver's.
void layer_watch_exit(void);

// Answers a clGet...Info call with the given bytes.
cl_int layer_answer(const void *answer, size_t answer_size, size_t size, void *value,
                    size_t *size_out);
