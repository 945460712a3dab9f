// What every part of the layer shares.
#pragma once

#include "opencl.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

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
// may call the program back, and the program the layer; nor across a cancellation point.
// It is held for nanoseconds, twice a command, and a mutex's dearer unlock would be a tenth of the
// layer's cost. Waiters soon sleep, so a holder of low priority can always run.
extern _Atomic uintptr_t layer_holder;
void layer_wait_for_lock(void);

static inline bool layer_try_lock(void)
{
    uintptr_t nobody = 0;
    return atomic_compare_exchange_strong_explicit(&layer_holder, &nobody,
                                                   (uintptr_t)pthread_self(), memory_order_acquire,
                                                   memory_order_relaxed);
}

static inline void layer_lock(void)
{
    if (!layer_try_lock())
        layer_wait_for_lock();
}

static inline void layer_unlock(void)
{
    atomic_store_explicit(&layer_holder, 0, memory_order_release);
}

// What the layer's system calls must leave as it was. Many of them are cancellation points, where
// a pthread_cancel would end the thread with the layer's lock held.
typedef struct {
    int error, cancel_state;
} ThreadState;

static inline ThreadState save_thread_state(void)
{
    ThreadState saved = {.error = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved.cancel_state);
    return saved;
}

static inline void restore_thread_state(const ThreadState *saved)
{
    pthread_setcancelstate(saved->cancel_state, NULL);
    errno = saved->error;
}

// Until the end of the block.
#define SHIELD_THREAD()                                                                            \
    __attribute__((cleanup(restore_thread_state))) ThreadState saved = save_thread_state()

// Not a cancellation point, as the C library's sleeps are, and it leaves the program's errno alone.
static inline void sleep_ns(int64_t nanoseconds)
{
    int error = errno;
    syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){.tv_nsec = nanoseconds},
            NULL);
    errno = error;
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
