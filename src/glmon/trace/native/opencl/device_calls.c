// Hooks for the calls that enqueue a command.
#include "layer.h"

static uint64_t volume(const size_t *region)
{
    return region ? (uint64_t)region[0] * region[1] * region[2] : 0;
}

static uint64_t image_bytes(cl_mem image, const size_t *region)
{
    size_t element_size = 0;
    next.clGetImageInfo(image, CL_IMAGE_ELEMENT_SIZE, sizeof element_size, &element_size, NULL);
    return element_size * volume(region);
}

#define USED(...)
#define COMMAND(slot, name, its_kind, its_label, is_blocking, its_bytes, parameters, arguments)    \
    cl_int hook_##name(cl_command_queue queue, UNWRAP parameters, EVENT_PARAMETERS)                \
    {                                                                                              \
        Command command;                                                                           \
        tracer_describe_command(&command, queue, its_kind, its_label, is_blocking, its_bytes);     \
        event = queues_begin_command(&command, EVENT_ARGUMENTS);                                   \
        return queues_end_command(&command, event,                                                 \
                                  next.name(queue, UNWRAP arguments, EVENT_ARGUMENTS));            \
    }
#include "calls.def"

cl_int hook_clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                                   const size_t *offset, const size_t *global, const size_t *local,
                                   EVENT_PARAMETERS)
{
    Command command;
    tracer_describe_command(&command, queue, KERNEL, NULL, false, 0);
    command.kernel = kernel;
    for (cl_uint axis = 0; dimensions <= 3 && axis < dimensions; axis++) {
        ring_event_set_global(&command.record, axis, global ? global[axis] : 0);
        command.record.local[axis] = local ? MIN(local[axis], UINT16_MAX) : 0;
    }
    bool repeats = !event && !wait_count && tracer_begin_repeat(&command);
    if (!repeats)
        event = queues_begin_command(&command, EVENT_ARGUMENTS);
    cl_int status = next.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local,
                                                EVENT_ARGUMENTS);
    if (repeats)
        tracer_end_repeat(&command, status == CL_SUCCESS);
    else
        queues_end_command(&command, event, status);
    return status == CL_SUCCESS ? status : failures_check("clEnqueueNDRangeKernel", status, kernel);
}

cl_int hook_clEnqueueTask(cl_command_queue queue, cl_kernel kernel, EVENT_PARAMETERS)
{
    Command command;
    tracer_describe_command(&command, queue, KERNEL, NULL, false, 0);
    command.kernel = kernel;
    command.record.global[0] = command.record.local[0] = 1;
    event = queues_begin_command(&command, EVENT_ARGUMENTS);
    cl_int status = next.clEnqueueTask(queue, kernel, EVENT_ARGUMENTS);
    return failures_check("clEnqueueTask", queues_end_command(&command, event, status), kernel);
}

cl_int hook_clReleaseKernel(cl_kernel kernel)
{
    tracer_lock();
    tracer_forget_kernel(kernel);
    tracer_unlock();
    return next.clReleaseKernel(kernel);
}

void *hook_clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                              cl_ulong flags, size_t offset, size_t size, EVENT_PARAMETERS,
                              cl_int *error)
{
    Command command;
    cl_int status = CL_SUCCESS;
    error = error ? error : &status;
    tracer_describe_command(&command, queue, TRANSFER, "map buffer", blocking, size);
    event = queues_begin_command(&command, EVENT_ARGUMENTS);
    void *memory = next.clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, size,
                                           EVENT_ARGUMENTS, error);
    queues_end_command(&command, event, *error);
    return memory;
}

void *hook_clEnqueueMapImage(cl_command_queue queue, cl_mem image, cl_bool blocking, cl_ulong flags,
                             const size_t *origin, const size_t *region, size_t *row, size_t *slice,
                             EVENT_PARAMETERS, cl_int *error)
{
    Command command;
    cl_int status = CL_SUCCESS;
    error = error ? error : &status;
    tracer_describe_command(&command, queue, TRANSFER, "map image", blocking,
                            image_bytes(image, region));
    event = queues_begin_command(&command, EVENT_ARGUMENTS);
    void *memory = next.clEnqueueMapImage(queue, image, blocking, flags, origin, region, row, slice,
                                          EVENT_ARGUMENTS, error);
    queues_end_command(&command, event, *error);
    return memory;
}

static cl_int after_barrier(cl_command_queue handle, cl_int status, EVENT_PARAMETERS)
{
    if (status != CL_SUCCESS)
        return status;
    tracer_lock();
    Lane *lane = queues_lane(handle);
    if (lane)
        lanes_note_barrier(lane, wait_count, (void *const *)wait_list, event ? *event : NULL);
    tracer_unlock();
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
