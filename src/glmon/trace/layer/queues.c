#include "queues.h"

#include "reaper.h"
#include "repeats.h"

#include <stdlib.h>

static Queue *queues[256];

static Queue **bucket_for(cl_command_queue handle)
{
    return &queues[hash_address(handle) % COUNT(queues)];
}

Queue *queues_find(cl_command_queue handle)
{
    Queue *queue = *bucket_for(handle);
    while (queue && queue->handle != handle)
        queue = queue->chain;
    return queue;
}

static Queue *find_or_add(cl_command_queue handle)
{
    Queue *queue = queues_find(handle);
    if (!queue && (queue = malloc(sizeof *queue))) {
        *queue = (Queue){.chain = *bucket_for(handle), .handle = handle, .references = 1};
        *bucket_for(handle) = queue;
    }
    return queue;
}

static void leave_lane(Queue *queue)
{
    Lane *lane = queue->lane;
    queue->lane = NULL;
    if (!lane)
        return;
    repeats_forbid();
    lane->queue_count--;
    lane->queue = NULL;
    lane->last_event = NULL;
    if (lane->queue_count == 0 &&
        lanes_has_untimed(lane)) { // Nothing will tell when those commands end.
        lane->open.blind = true;
        reaper_add_wait(lane, now_ns(), 0, 0);
    }
}

// Fails if the handle is no queue's.
static bool ask_driver(cl_command_queue handle, cl_device_id *device, RingLane *description,
                       cl_ulong *properties)
{
    if (next.clGetCommandQueueInfo(handle, CL_QUEUE_DEVICE, sizeof *device, device, NULL))
        return false;
    next.clGetCommandQueueInfo(handle, CL_QUEUE_PROPERTIES, sizeof *properties, properties, NULL);
    lanes_describe_device(*device, description);
    layer_watch_exit();
    return true;
}

Queue *queues_get(cl_command_queue handle)
{
    Queue *queue = queues_find(handle);
    if ((queue && queue->lane) || !ring_open())
        return queue;

    cl_device_id device = NULL;
    cl_ulong properties = 0;
    RingLane description;
    layer_unlock();
    bool valid = ask_driver(handle, &device, &description, &properties);
    layer_lock();
    if (!valid || !(queue = find_or_add(handle)))
        return NULL;

    bool out_of_order = properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    if (!queue->lane && !(queue->lane = lanes_acquire(device, &description, out_of_order)))
        ring_note(FACT_UNCOUNTED);
    if (queue->lane)
        queue->lane->queue = queue->lane->queue_count == 1 ? queue : NULL;
    return queue;
}

void queues_add(cl_command_queue handle, const Profiling *profiling)
{
    Queue *queue = find_or_add(handle);
    if (!queue)
        return;
    leave_lane(queue);
    queue->references = 1;
    queue->profiling = *profiling;
    queues_get(handle);
}

cl_int hook_clRetainCommandQueue(cl_command_queue handle)
{
    layer_lock();
    Queue *queue = queues_find(handle);
    if (queue)
        queue->references++;
    layer_unlock();
    return next.clRetainCommandQueue(handle);
}

cl_int hook_clReleaseCommandQueue(cl_command_queue handle)
{
    Lane *left = NULL;
    bool deferred = false;
    layer_lock();
    Queue *queue = queues_find(handle);
    if (queue && queue->references > 0 && --queue->references == 0) {
        // With a call under way, this may be an exit from a signal handler that interrupted the
        // driver, which must then not be asked for more.
        left = queue->lane && !queue->lane->callers ? queue->lane : NULL;
        leave_lane(queue);
        deferred = queue->released_meanwhile = queue->borrowed;
    }
    layer_unlock();
    if (left) // Events that the layer holds would keep the queue and its context alive.
        reaper_reap(left);
    return deferred ? CL_SUCCESS : next.clReleaseCommandQueue(handle);
}

void queues_forget(void)
{
    for (size_t bucket = 0; bucket < COUNT(queues); bucket++)
        for (Queue *queue = queues[bucket]; queue; queue = queue->chain)
            queue->lane = NULL;
}
