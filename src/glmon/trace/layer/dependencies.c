#include "dependencies.h"

#include "queues.h"
#include "repeats.h"

// The lanes of recent events. Asking the driver would cost a tenth of a launch for each.
static struct {
    cl_event event;
    const Lane *lane;
} recent[4096];
static bool has_user_events;

void dependencies_remember(const Lane *lane, cl_event event)
{
    size_t index = hash_address(event) % COUNT(recent);
    recent[index].event = event;
    recent[index].lane = lane;
}

void dependencies_note(Lane *lane, cl_uint count, const cl_event *events)
{
    enum { SECOND_QUEUE = 2 };
    if (!events || (!has_user_events && !lanes_at(SECOND_QUEUE)))
        return;
    while (count--) {
        size_t index = hash_address(events[count]) % COUNT(recent);
        if (recent[index].event != events[count] || recent[index].lane != lane) {
            lane->open.foreign = true;
            repeats_forbid();
            lanes_end_batch(lane);
            return;
        }
    }
}

static cl_int after_barrier(cl_command_queue handle, cl_int status, EVENT_PARAMETERS)
{
    if (status != CL_SUCCESS)
        return status;
    layer_lock();
    Queue *queue = queues_find(handle);
    if (queue && queue->lane) {
        dependencies_note(queue->lane, wait_count, wait_list);
        if (event)
            dependencies_remember(queue->lane, queue->lane->last_event = *event);
    }
    layer_unlock();
    return status;
}

cl_int hook_clEnqueueMarkerWithWaitList(cl_command_queue queue, EVENT_PARAMETERS)
{
    cl_int status = next.clEnqueueMarkerWithWaitList(queue, EVENT_ARGUMENTS);
    return after_barrier(queue, status, EVENT_ARGUMENTS);
}

cl_int hook_clEnqueueBarrierWithWaitList(cl_command_queue queue, EVENT_PARAMETERS)
{
    cl_int status = next.clEnqueueBarrierWithWaitList(queue, EVENT_ARGUMENTS);
    return after_barrier(queue, status, EVENT_ARGUMENTS);
}

cl_int hook_clEnqueueMarker(cl_command_queue queue, cl_event *event)
{
    return after_barrier(queue, next.clEnqueueMarker(queue, event), 0, NULL, event);
}

cl_int hook_clEnqueueWaitForEvents(cl_command_queue queue, cl_uint count, const cl_event *events)
{
    cl_int status = next.clEnqueueWaitForEvents(queue, count, events);
    return after_barrier(queue, status, count, events, NULL);
}

cl_event hook_clCreateUserEvent(cl_context context, cl_int *error)
{
    cl_event event = next.clCreateUserEvent(context, error);
    layer_lock();
    has_user_events = true;
    dependencies_remember(NULL, event); // It may have the address of a command's released event.
    layer_unlock();
    return event;
}

cl_int hook_clSetUserEventStatus(cl_event event, cl_int status)
{
    int64_t time_ns = now_ns();
    layer_lock();
    stalls_note_user_event(time_ns);
    layer_unlock();
    return next.clSetUserEventStatus(event, status);
}
