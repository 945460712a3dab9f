#include "profiling.h"

#include <string.h>

// clSetCommandQueueProperty was withdrawn in OpenCL 1.1. NVIDIA's driver still has it; in others
// its slot can be empty.
static bool can_switch(cl_device_id device)
{
    cl_platform_id platform = NULL;
    char name[64] = "";
    if (next.clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL) == 0)
        next.clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name - 1, name, NULL);
    return next.clSetCommandQueueProperty && strcmp(name, "NVIDIA CUDA") == 0;
}

// It needs some microseconds.
static void let_watcher_finish(void)
{
    layer_unlock();
    sleep_ns(MICROSECOND);
    layer_lock();
}

static void apply(Queue *queue)
{
    Profiling *state = &queue->profiling;
    cl_command_queue handle = queue->handle;
    while (state->off != state->wanted_off && !state->switching) {
        bool off = state->off = state->wanted_off;
        state->switching = true;
        layer_unlock();
        next.clSetCommandQueueProperty(handle, CL_QUEUE_PROFILING_ENABLE, !off, NULL);
        layer_lock();
        state->switching = false;
    }
}

void profiling_switch(Queue *queue, bool on)
{
    Profiling *state = &queue->profiling;
    if (!state->switchable)
        return;
    // The call is not safe between threads, so a queue that they share keeps profiling on.
    state->has_many_users |= state->has_user && !pthread_equal(state->user, pthread_self());
    state->user = pthread_self();
    state->has_user = true;
    state->wanted_off = !on && !state->has_many_users;

    while (queue->borrowed && state->off != state->wanted_off)
        let_watcher_finish();
    apply(queue);
}

void profiling_switch_for_probe(Queue *queue)
{
    queue->profiling.wanted_off = false;
    if (queue->profiling.switchable)
        apply(queue);
}

void profiling_wait_for_probe(const Queue *queue)
{
    while (queue->borrowed && queue->profiling.switching)
        let_watcher_finish();
}

static bool should_force(cl_ulong properties)
{
    layer_lock();
    bool tracing = ring_open();
    layer_unlock();
    return tracing && !(properties & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE));
}

static cl_command_queue remember(cl_command_queue queue, cl_device_id device, Profiling *state)
{
    if (!queue)
        return NULL;
    state->switchable = state->forced && can_switch(device);
    layer_lock();
    queues_add(queue, state);
    layer_unlock();
    return queue;
}

cl_command_queue hook_clCreateCommandQueue(cl_context context, cl_device_id device,
                                           cl_ulong properties, cl_int *error)
{
    cl_command_queue queue = NULL;
    cl_ulong forced = properties | CL_QUEUE_PROFILING_ENABLE;
    if (should_force(properties))
        queue = next.clCreateCommandQueue(context, device, forced, error);
    Profiling state = {.forced = queue != NULL};
    if (!queue)
        queue = next.clCreateCommandQueue(context, device, properties, error);
    return remember(queue, device, &state);
}

// Copies a list of keys and values into `state`, and into `forced` with profiling turned on.
// Both start as zeros. Returns false if the list is to be left alone.
static bool force_in_list(const cl_ulong *list, Profiling *state, cl_ulong *forced)
{
    enum { PAIR = 2 };
    uint32_t length = 0;
    cl_ulong *flags = NULL;
    for (; list && list[length]; length += PAIR) {
        if (length + 2 * PAIR >= MAX_PROPERTIES)
            return false;
        if (list[length] == CL_QUEUE_PROPERTIES)
            flags = &forced[length + 1];
    }
    if (list) {
        state->list_length = length + 1;
        memcpy(state->list, list, length * sizeof *list);
        memcpy(forced, list, length * sizeof *list);
    }
    if (!flags) {
        forced[length] = CL_QUEUE_PROPERTIES;
        flags = &forced[length + 1];
    }
    bool wanted = should_force(*flags);
    *flags |= CL_QUEUE_PROFILING_ENABLE;
    return wanted;
}

cl_command_queue profiling_create_queue(CreateQueue create, cl_context context, cl_device_id device,
                                        const cl_ulong *properties, cl_int *error)
{
    Profiling state = {0};
    cl_ulong forced[MAX_PROPERTIES] = {0};
    cl_command_queue queue = NULL;
    if (force_in_list(properties, &state, forced))
        queue = create(context, device, forced, error);
    state.forced = queue != NULL;
    if (!queue)
        queue = create(context, device, properties, error);
    return remember(queue, device, &state);
}

cl_command_queue hook_clCreateCommandQueueWithProperties(cl_context context, cl_device_id device,
                                                         const cl_ulong *properties, cl_int *error)
{
    return profiling_create_queue(next.clCreateCommandQueueWithProperties, context, device,
                                  properties, error);
}

static Profiling state_of(cl_command_queue handle)
{
    layer_lock();
    Queue *queue = queues_find(handle);
    Profiling state = queue ? queue->profiling : (Profiling){0};
    layer_unlock();
    return state;
}

// The program's buffer need not be aligned.
static void hide_flag(void *buffer)
{
    cl_ulong properties;
    memcpy(&properties, buffer, sizeof properties);
    properties &= ~(cl_ulong)CL_QUEUE_PROFILING_ENABLE;
    memcpy(buffer, &properties, sizeof properties);
}

cl_int hook_clGetCommandQueueInfo(cl_command_queue queue, INFO_PARAMETERS)
{
    Profiling state = state_of(queue);
    size_t unused;
    if (state.forced && what == CL_QUEUE_PROPERTIES_ARRAY &&
        next.clGetCommandQueueInfo(queue, what, 0, NULL, &unused) == CL_SUCCESS)
        return layer_answer(state.list, state.list_length * sizeof(cl_ulong), size, value,
                            size_out);

    cl_int status = next.clGetCommandQueueInfo(queue, INFO_ARGUMENTS);
    if (state.forced && what == CL_QUEUE_PROPERTIES && status == CL_SUCCESS && value)
        hide_flag(value);
    return status;
}

cl_int hook_clGetEventProfilingInfo(cl_event event, INFO_PARAMETERS)
{
    cl_command_queue queue = NULL;
    next.clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE, sizeof queue, &queue, NULL);
    if (queue && state_of(queue).forced)
        return CL_PROFILING_INFO_NOT_AVAILABLE;
    return next.clGetEventProfilingInfo(event, INFO_ARGUMENTS);
}

// Once a program turns profiling on or off itself, the layer leaves that to it.
cl_int hook_clSetCommandQueueProperty(cl_command_queue handle, cl_ulong properties, cl_bool enable,
                                      cl_ulong *earlier)
{
    cl_int status = next.clSetCommandQueueProperty(handle, properties, enable, earlier);
    layer_lock();
    Queue *queue = queues_find(handle);
    if (status == CL_SUCCESS && queue && queue->profiling.forced) {
        if (earlier)
            hide_flag(earlier);
        if (properties & CL_QUEUE_PROFILING_ENABLE)
            queue->profiling.forced = queue->profiling.switchable = false;
    }
    layer_unlock();
    return status;
}
