#include "queues.h"

#include "reaper.h"

#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 256, MAX_PROPERTIES = 32 };

// What the program asked for.
typedef struct {
    bool profiling_forced;
    uint32_t list_length; // With the zero that ends it; 0 if there was no list.
    cl_ulong list[MAX_PROPERTIES];
} Request;

// An entry outlives its queue, because the queue's events do. A new queue at the same address
// overwrites it.
typedef struct Queue {
    struct Queue *chain;
    cl_command_queue handle;
    Lane *lane;
    uint32_t references;
    Request request;
} Queue;

static Queue *queues[BUCKETS];

static Queue *find(cl_command_queue handle)
{
    Queue *queue = queues[hash_address(handle) % BUCKETS];
    while (queue && queue->handle != handle)
        queue = queue->chain;
    return queue;
}

static Queue *find_or_add(cl_command_queue handle)
{
    Queue *queue = find(handle), **bucket = &queues[hash_address(handle) % BUCKETS];
    if (!queue && (queue = malloc(sizeof *queue))) {
        *queue = (Queue){.chain = *bucket, .handle = handle, .references = 1};
        *bucket = queue;
    }
    return queue;
}

static void leave_lane(Queue *queue)
{
    if (queue->lane)
        queue->lane->queue_count--;
    queue->lane = NULL;
}

Lane *queues_lane(cl_command_queue handle)
{
    Queue *queue = find(handle);
    if (queue && queue->lane)
        return queue->lane;
    if (!ring_open())
        return NULL;

    cl_device_id device = NULL;
    cl_ulong properties = 0;
    RingLane description;
    layer_unlock();
    next.clGetCommandQueueInfo(handle, CL_QUEUE_DEVICE, sizeof device, &device, NULL);
    if (device) {
        next.clGetCommandQueueInfo(handle, CL_QUEUE_PROPERTIES, sizeof properties, &properties,
                                   NULL);
        lanes_describe_device(device, &description);
        layer_watch_exit();
    }
    layer_lock();

    if (!device || !(queue = find_or_add(handle)))
        return NULL;
    bool out_of_order = properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    if (!queue->lane && !(queue->lane = lanes_acquire(device, &description, out_of_order)))
        ring_note(FACT_UNCOUNTED);
    return queue->lane;
}

static cl_command_queue remember(cl_command_queue handle, const Request *request)
{
    if (!handle)
        return NULL;
    layer_lock();
    Queue *queue = find_or_add(handle);
    if (queue) {
        leave_lane(queue);
        queue->references = 1;
        queue->request = *request;
        queues_lane(handle);
    }
    layer_unlock();
    return handle;
}

static bool should_force_profiling(cl_ulong properties)
{
    layer_lock();
    bool tracing = ring_open();
    layer_unlock();
    return tracing && !(properties & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE));
}

cl_command_queue hook_clCreateCommandQueue(cl_context context, cl_device_id device,
                                           cl_ulong properties, cl_int *error)
{
    cl_command_queue queue = NULL;
    if (should_force_profiling(properties))
        queue = next.clCreateCommandQueue(context, device, properties | CL_QUEUE_PROFILING_ENABLE,
                                          error);
    Request request = {.profiling_forced = queue != NULL};
    if (!queue)
        queue = next.clCreateCommandQueue(context, device, properties, error);
    return remember(queue, &request);
}

// Copies a list of keys and values into `request`, and into `forced` with profiling turned on.
// Returns false if the list is to be left alone.
static bool force_profiling(const cl_ulong *list, Request *request, cl_ulong *forced)
{
    uint32_t length = 0;
    cl_ulong *flags = NULL;
    for (; list && list[length]; length += 2) {
        if (length + 5 > MAX_PROPERTIES)
            return false;
        if (list[length] == CL_QUEUE_PROPERTIES)
            flags = &forced[length + 1];
    }
    if (list) {
        request->list_length = length + 1;
        memcpy(request->list, list, length * sizeof *list);
        memcpy(forced, list, length * sizeof *list);
    }
    if (!flags) {
        forced[length] = CL_QUEUE_PROPERTIES;
        flags = &forced[length + 1];
    }
    bool wanted = should_force_profiling(*flags);
    *flags |= CL_QUEUE_PROFILING_ENABLE;
    return wanted;
}

cl_command_queue queues_create(CreateQueue create, cl_context context, cl_device_id device,
                               const cl_ulong *properties, cl_int *error)
{
    Request request = {0};
    cl_ulong forced[MAX_PROPERTIES] = {0};
    cl_command_queue queue = NULL;
    if (force_profiling(properties, &request, forced))
        queue = create(context, device, forced, error);
    request.profiling_forced = queue != NULL;
    if (!queue)
        queue = create(context, device, properties, error);
    return remember(queue, &request);
}

cl_command_queue hook_clCreateCommandQueueWithProperties(cl_context context, cl_device_id device,
                                                         const cl_ulong *properties, cl_int *error)
{
    return queues_create(next.clCreateCommandQueueWithProperties, context, device, properties,
                         error);
}

cl_int hook_clRetainCommandQueue(cl_command_queue handle)
{
    layer_lock();
    Queue *queue = find(handle);
    if (queue)
        queue->references++;
    layer_unlock();
    return next.clRetainCommandQueue(handle);
}

cl_int hook_clReleaseCommandQueue(cl_command_queue handle)
{
    Lane *left = NULL;
    layer_lock();
    Queue *queue = find(handle);
    if (queue && queue->references > 0 && --queue->references == 0) {
        left = queue->lane;
        leave_lane(queue);
    }
    layer_unlock();
    if (left) // Events that the layer holds would keep the queue and its context alive.
        reaper_reap(left);
    return next.clReleaseCommandQueue(handle);
}

// Whether profiling was forced on the queue; if so, `request` gets what the program asked for.
static bool was_forced(cl_command_queue handle, Request *request)
{
    layer_lock();
    Queue *queue = find(handle);
    bool forced = queue && queue->request.profiling_forced;
    if (forced)
        *request = queue->request;
    layer_unlock();
    return forced;
}

cl_int hook_clGetCommandQueueInfo(cl_command_queue queue, INFO_PARAMETERS)
{
    Request request;
    size_t unused;
    if (what == CL_QUEUE_PROPERTIES_ARRAY && was_forced(queue, &request) &&
        next.clGetCommandQueueInfo(queue, what, 0, NULL, &unused) == CL_SUCCESS)
        return layer_answer(request.list, request.list_length * sizeof(cl_ulong), size, value,
                            size_out);

    cl_int status = next.clGetCommandQueueInfo(queue, INFO_ARGUMENTS);
    if (what == CL_QUEUE_PROPERTIES && status == CL_SUCCESS && value &&
        was_forced(queue, &request)) {
        cl_ulong properties;
        memcpy(&properties, value, sizeof properties);
        properties &= ~(cl_ulong)CL_QUEUE_PROFILING_ENABLE;
        memcpy(value, &properties, sizeof properties);
    }
    return status;
}

cl_int hook_clGetEventProfilingInfo(cl_event event, INFO_PARAMETERS)
{
    Request request;
    cl_command_queue queue = NULL;
    next.clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE, sizeof queue, &queue, NULL);
    if (queue && was_forced(queue, &request))
        return CL_PROFILING_INFO_NOT_AVAILABLE;
    return next.clGetEventProfilingInfo(event, INFO_ARGUMENTS);
}

void queues_forget(void)
{
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)
        for (Queue *queue = queues[bucket]; queue; queue = queue->chain)
            queue->lane = NULL;
}
