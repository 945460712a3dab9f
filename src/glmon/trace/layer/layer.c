// The entry points that a loader calls, and what happens at fork and exit.
#include "layer.h"

#include "lanes.h"
#include "layer_list.h"
#include "operations.h"
#include "queues.h"
#include "reaper.h"
#include "ring.h"
#include "sampling.h"
#include "watcher.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SPINS = 10000, MAX_LOADERS = 8, MAX_SLOTS = 256, PLATFORMS_SLOT = 0, FINISH_SLOT = 47 };

Calls next;
_Atomic uintptr_t layer_holder;

// A process can hold several loaders: pyopencl's wheel brings its own. Each gets its own table.
static Function tables[MAX_LOADERS][MAX_SLOTS];
static unsigned loader_count;

void layer_wait_for_lock(void)
{
    // A signal handler has interrupted the holder and called exit, whose handlers use OpenCL. The
    // holder will never go on, so the lock passes to them.
    if (layer_holder == (uintptr_t)pthread_self())
        return;
    for (int spins = 0;
         atomic_load_explicit(&layer_holder, memory_order_relaxed) || !layer_try_lock();)
        if (spins < MAX_SPINS)
            spins++;
        else
            sleep_ns(20 * MICROSECOND);
}

static void stop_watcher_at_exit(void)
{
    atexit(watcher_stop);
}

void layer_watch_exit(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, stop_watcher_at_exit);
}

// The parent's commands are the parent's to report. A child that uses OpenCL gets its own ring.
static void start_afresh_in_child(void)
{
    layer_unlock();
    ring_forget();
    operations_forget();
    lanes_forget();
    queues_forget();
    reaper_forget();
    sampling_start();
}

// The reaper calls into the loader at any time, so the program's dlclose must not unmap it.
static void pin_library_at(const void *address)
{
    Dl_info library;
    if (dladdr(address, &library) && library.dli_fname &&
        !dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
        dlerror();
}

// The first loader serves for all: each passes a call to the driver that made its first argument.
static void start(cl_uint count, const Function *target)
{
#define USED(slot, result, name, parameters)                                                       \
    next.name = slot < count ? (result(*) parameters)target[slot] : NULL;
#include "calls.def"
    sampling_start();
    pthread_atfork(NULL, NULL, start_afresh_in_child);
    atexit(ring_leave);
    ring_open();
}

static void install_hooks(Function *table)
{
#define USED(...)
#define HOOKED(slot, result, name, parameters, arguments)                                          \
    if (table[slot] && next.name)                                                                  \
        table[slot] = (Function)hook_##name;
#include "calls.def"
}

// The table's functions may be another layer's, so only the `caller` tells which the loader is.
static cl_int join_loader(const void *caller, cl_uint count, const Function *target,
                          cl_uint *count_out, const Function **table_out)
{
    if (!target || !count_out || !table_out || count <= FINISH_SLOT)
        return CL_INVALID_VALUE;
    count = MIN(count, MAX_SLOTS);
    pin_library_at(caller);
    pin_library_at((void *)target[FINISH_SLOT]);
    layer_list_restore();

    layer_lock();
    bool listed_twice = target[FINISH_SLOT] == (Function)hook_clFinish;
    *table_out = target;
    *count_out = count;
    if (!listed_twice && loader_count < MAX_LOADERS) {
        Function *table = tables[loader_count];
        memcpy(table, target, count * sizeof *table);
        if (loader_count == 0)
            start(count, target);
        install_hooks(table);
        if (loader_count++ > 0) // The one call that each loader answers for itself.
            table[PLATFORMS_SLOT] = target[PLATFORMS_SLOT];
        *table_out = table;
    }
    layer_unlock();
    return CL_SUCCESS;
}

EXPORT cl_int clInitLayer(cl_uint count, const Function *target, cl_uint *count_out,
                          const Function **table_out)
{
    return join_loader(__builtin_return_address(0), count, target, count_out, table_out);
}

// Loaders from 2026 on silently skip a layer that lacks this and clDeinitLayer.
EXPORT cl_int clInitLayerWithProperties(cl_uint count, const Function *target, cl_uint *count_out,
                                        const Function **table_out, const cl_ulong *properties)
{
    (void)properties;
    return join_loader(__builtin_return_address(0), count, target, count_out, table_out);
}

EXPORT cl_int clDeinitLayer(void)
{
    watcher_stop();
    return CL_SUCCESS;
}

cl_int layer_answer(const void *answer, size_t answer_size, size_t size, void *value,
                    size_t *size_out)
{
    if (value && size < answer_size)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, answer, answer_size);
    if (size_out)
        *size_out = answer_size;
    return CL_SUCCESS;
}

EXPORT cl_int clGetLayerInfo(INFO_PARAMETERS)
{
    static const cl_uint version = CL_LAYER_API_VERSION_100;
    static const char name[] = "glmon";
    if (what == CL_LAYER_API_VERSION)
        return layer_answer(&version, sizeof version, size, value, size_out);
    if (what == CL_LAYER_NAME)
        return layer_answer(name, sizeof name, size, value, size_out);
    return CL_INVALID_VALUE;
}

cl_int hook_clGetPlatformIDs(cl_uint room, cl_platform_id *platforms, cl_uint *count)
{
    cl_int status = next.clGetPlatformIDs(room, platforms, count);
    if (status == CL_PLATFORM_NOT_FOUND_KHR || (status == CL_SUCCESS && count && *count == 0)) {
        layer_lock();
        ring_note(FACT_NO_PLATFORM);
        layer_unlock();
    }
    return status;
}
