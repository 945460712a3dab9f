// The program's streams, and whether any is being captured into a graph.
#include "client.h"

#include <stdlib.h>

// What timing a command is taken to cost: about twice what was measured on an H200, since counting
// has its price too. The host's part, which is mostly for switching records on and off, delays the
// program only where the device is waiting for the host.
enum { DEVICE_COST_NS = 1500, HOST_COST_NS = 15000 };

static Stream *buckets[256], *all;
static const Stream *latest;
static bool has_several_contexts;
static atomic_uint capture_count;
// Asking about a stream would spoil its capture, and is a fault once it has been destroyed.
static uint32_t look_bans;
static const Stream *looked_at; // Now.
// Nothing tells which streams went with a green context, but each that is used later did not.
static int64_t green_end_ns;

static bool is_default(const void *handle)
{
    return handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

static Stream **link_to(void *handle, void *context)
{
    uintptr_t thread = handle == CU_STREAM_PER_THREAD ? system_thread_id() : 0;
    Stream **link = &buckets[hash_address((char *)handle + thread) % COUNT(buckets)];
    while (*link && ((*link)->handle != handle || (*link)->thread != thread ||
                     (is_default(handle) && (*link)->context != context)))
        link = &(*link)->chain;
    return link;
}

Stream *streams_find(void *handle, void *context)
{
    Stream *stream = *link_to(handle, context);
    return stream && stream->lane ? stream : NULL;
}

Stream *streams_first(void)
{
    return all;
}

bool streams_share_a_context(void)
{
    return !has_several_contexts;
}

static uint32_t device_fact(uint32_t device, uint32_t attribute)
{
    int value = 0;
    nvidia.cuDeviceGetAttribute(&value, attribute, device);
    return MAX(value, 0);
}

static void describe_device(uint32_t number, Device *device)
{
    *device = (Device){.handle = (const void *)((uintptr_t)number + 1)};
    RingDevice *details = &device->details;
    nvidia.cuDeviceGetName(device->name, sizeof device->name - 1, number);
    nvidia.cuDeviceGetUuid(details->uuid, number);
    details->compute_units = device_fact(number, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    details->cache_bytes = device_fact(number, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    details->local_memory_bytes =
        device_fact(number, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    details->has_bus_address = true;
    details->bus_address[0] = device_fact(number, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID);
    details->bus_address[1] = device_fact(number, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID);
    details->bus_address[2] = device_fact(number, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID);
}

// NULL if there is no such stream. CUDA 12 will not tell of a green context's.
static void *context_of(void *handle, void *current)
{
    void *context = current;
    int result = is_default(handle) ? CUDA_SUCCESS : nvidia.cuStreamGetCtx(handle, &context);
    return result == CUDA_SUCCESS ? context : result == CUDA_ERROR_NOT_SUPPORTED ? current : NULL;
}

// A stream is asked as little as possible during its capture.
static bool may_block(void *handle)
{
    uint32_t flags = 0;
    if (!is_default(handle) && !streams_is_capturing(handle))
        nvidia.cuStreamGetFlags(handle, &flags);
    return handle != CU_STREAM_LEGACY && !(flags & CU_STREAM_NON_BLOCKING);
}

Stream *streams_open(void *handle, void *context)
{
    Stream *stream = streams_find(handle, context);
    if (stream || !ring_open())
        return stream;

    Device device;
    uint32_t number = 0;
    tracer_unlock();
    context = context_of(handle, context);
    bool is_valid = context && !nvidia.cuptiGetDeviceId(context, &number);
    if (is_valid)
        describe_device(number, &device);
    bool blocks = is_valid && may_block(handle);
    tracer_lock();
    Stream **link = link_to(handle, context);
    if (is_valid && !*link && (*link = calloc(1, sizeof *stream))) {
        bool is_threads = handle == CU_STREAM_PER_THREAD;
        **link = (Stream){.next = all, .handle = handle};
        (*link)->thread = is_threads ? system_thread_id() : 0;
        all = *link;
    }
    stream = is_valid ? *link : NULL;
    if (!stream || stream->lane)
        return stream;
    has_several_contexts |= latest && latest->context != context;
    stream->context = context;
    stream->device = number;
    stream->idle_share = 1;
    stream->may_block = blocks;
    stream->is_broken = false;
    // No other thread can look at a thread's own stream.
    stream->lane = tracer_open_queue(stream->thread ? NULL : stream, &device, false);
    return stream->lane ? stream : NULL;
}

void streams_note_command(Stream *stream, int64_t enqueued_ns)
{
    stream->latest_ns = enqueued_ns;
    lanes_set_timing_cost(stream->lane, DEVICE_COST_NS + stream->idle_share * HOST_COST_NS);
    // The legacy stream and most others wait for each other, with no call to say so.
    if (latest != stream && latest && latest->context == stream->context &&
        latest->ended_ns < latest->latest_ns &&
        (latest->handle == CU_STREAM_LEGACY || stream->handle == CU_STREAM_LEGACY))
        lanes_note_dependency(stream->lane);
    // From now on, a look at the legacy stream, or a wait for it, takes in this one's work too.
    if (latest != stream && stream->may_block) {
        const Stream *legacy = streams_find(CU_STREAM_LEGACY, stream->context);
        if (legacy && legacy->ended_ns < legacy->latest_ns)
            lanes_note_dependency(legacy->lane);
    }
    latest = stream;
}

void streams_note_ended(Stream *stream, int64_t enqueued_ns)
{
    stream->ended_ns = MAX(stream->ended_ns, enqueued_ns);
    stream->proven_ns = MAX(stream->proven_ns, enqueued_ns);
}

void streams_note_result(void *context, int result)
{
    bool is_fatal =
        result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
        result == CUDA_ERROR_ASSERT ||
        (CUDA_ERROR_HARDWARE_STACK_ERROR <= result && result <= CUDA_ERROR_LAUNCH_FAILED);
    for (Stream *stream = all; is_fatal && stream; stream = stream->next)
        stream->is_broken |= stream->context == context;
}

static void close_stream(Stream *stream)
{
    tracer_close_queue(stream->lane);
    stream->lane = NULL;
    stream->ended_ns = MAX(stream->ended_ns, stream->latest_ns); // For all that will ever be known.
}

void streams_close_all(void *context)
{
    for (Stream *stream = all; stream; stream = stream->next)
        if (stream->lane && (!context || stream->context == context))
            close_stream(stream);
}

Progress streams_look(void *queue)
{
    Stream *stream = queue;
    if (look_bans || capture_count || stream->is_broken || stream->latest_ns < green_end_ns)
        return WAITING;
    void *handle = stream->handle, *context = stream->context;
    int64_t latest_ns = stream->latest_ns, asked_ns = system_now_ns();
    looked_at = stream;
    tracer_unlock();
    nvidia.cuThreadExchangeStreamCaptureMode(&(uint32_t){CU_STREAM_CAPTURE_MODE_RELAXED});
    int result = nvidia.cuCtxSetCurrent(context);
    result = result ? result : nvidia.cuStreamQuery(handle);
    nvidia.cuCtxSetCurrent(NULL);
    tracer_lock();
    looked_at = NULL;
    streams_note_result(context, result);
    if (result == CUDA_SUCCESS) {
        streams_note_ended(stream, latest_ns);
        stream->proven_ns = MAX(stream->proven_ns, asked_ns);
    }
    return result == CUDA_SUCCESS ? ENDED : result == CUDA_ERROR_NOT_READY ? RUNNING : WAITING;
}

static bool ask_whether_capturing(void *handle)
{
    uint32_t status = 0;
    return nvidia.cuStreamIsCapturing(handle, &status) == CUDA_SUCCESS && status;
}

bool streams_is_capturing(void *handle)
{
    return atomic_load_explicit(&capture_count, memory_order_relaxed) &&
           handle != CU_STREAM_LEGACY && ask_whether_capturing(handle);
}

// A look at another context may be held up by a thread that waits for this one, as under NCCL.
static bool is_in_the_way(const Call *call)
{
    if (!looked_at || !call)
        return looked_at;
    const Stream *own = streams_find(call->stream_handle, call->data->context);
    return looked_at->context == (own ? own->context : call->data->context);
}

// The watcher needs some microseconds to finish a look. `call` is NULL if it is for every stream.
static void ban_looks_for(const Call *call)
{
    tracer_lock();
    look_bans++;
    while (is_in_the_way(call)) {
        tracer_unlock();
        system_sleep(MICROSECOND);
        tracer_lock();
    }
    tracer_unlock();
}

void streams_ban_looks(void)
{
    ban_looks_for(NULL);
}

static bool ban_looks(Call *call)
{
    (void)call;
    streams_ban_looks();
    return true;
}

static void allow_looks(Call *call, bool succeeded)
{
    (void)call, (void)succeeded;
    tracer_lock();
    look_bans--;
    tracer_unlock();
}

static bool before_capture_change(Call *call)
{
    call->was_capturing = streams_is_capturing(call->stream_handle);
    ban_looks_for(call);
    return true;
}

// A capture that was spoilt ends with a failure.
static void after_capture_change(Call *call, bool succeeded)
{
    if (succeeded || call->was_capturing)
        capture_count += ask_whether_capturing(call->stream_handle) - call->was_capturing;
    allow_looks(call, succeeded);
}

// The driver may give its handle to another thread as soon as it has destroyed it.
static bool before_stream_end(Call *call)
{
    ban_looks_for(call);
    tracer_lock();
    Stream *stream = streams_find(call->stream_handle, call->data->context);
    if (stream && !is_default(stream->handle))
        close_stream(stream);
    tracer_unlock();
    return true;
}

static void after_green_context_end(Call *call, bool succeeded)
{
    tracer_lock();
    green_end_ns = system_now_ns();
    tracer_unlock();
    allow_looks(call, succeeded);
}

const Handler on_capture_change = {before_capture_change, after_capture_change};
const Handler on_stream_end = {before_stream_end, allow_looks};
const Handler on_context_end = {ban_looks, allow_looks};
const Handler on_green_context_end = {ban_looks, after_green_context_end};
