// Hooks for the calls that enqueue a command.
#include "repeats.h"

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
        commands_describe(&command, its_kind, its_label, is_blocking, its_bytes);                  \
        event = commands_begin(&command, queue, EVENT_ARGUMENTS);                                  \
        return commands_end(&command, next.name(queue, UNWRAP arguments, EVENT_ARGUMENTS));        \
    }
#include "calls.def"

cl_int hook_clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                                   const size_t *offset, const size_t *global, const size_t *local,
                                   EVENT_PARAMETERS)
{
    Command command;
    commands_describe(&command, KERNEL, NULL, false, 0);
    command.kernel = kernel;
    for (cl_uint axis = 0; dimensions <= 3 && axis < dimensions; axis++) {
        ring_event_set_global(&command.record, axis, global ? global[axis] : 0);
        command.record.local[axis] = local ? MIN(local[axis], UINT16_MAX) : 0;
    }
    bool repeats = !event && !wait_count && repeats_begin(&command, queue);
    if (!repeats)
        event = commands_begin(&command, queue, EVENT_ARGUMENTS);
    cl_int status = next.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local,
                                                EVENT_ARGUMENTS);
    return repeats ? repeats_end(&command, status) : commands_end(&command, status);
}

cl_int hook_clEnqueueTask(cl_command_queue queue, cl_kernel kernel, EVENT_PARAMETERS)
{
    Command command = {.kernel = kernel, .record = {.global = {1}, .local = {1}}};
    event = commands_begin(&command, queue, EVENT_ARGUMENTS);
    return commands_end(&command, next.clEnqueueTask(queue, kernel, EVENT_ARGUMENTS));
}

cl_int hook_clReleaseKernel(cl_kernel kernel)
{
    layer_lock();
    operations_forget_kernel(kernel);
    repeats_forbid();
    layer_unlock();
    return next.clReleaseKernel(kernel);
}

void *hook_clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                              cl_ulong flags, size_t offset, size_t size, EVENT_PARAMETERS,
                              cl_int *error)
{
    Command command;
    cl_int status = CL_SUCCESS;
    error = error ? error : &status;
    commands_describe(&command, TRANSFER, "map buffer", blocking, size);
    event = commands_begin(&command, queue, EVENT_ARGUMENTS);
    void *memory = next.clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, size,
                                           EVENT_ARGUMENTS, error);
    commands_end(&command, *error);
    return memory;
}

void *hook_clEnqueueMapImage(cl_command_queue queue, cl_mem image, cl_bool blocking, cl_ulong flags,
                             const size_t *origin, const size_t *region, size_t *row, size_t *slice,
                             EVENT_PARAMETERS, cl_int *error)
{
    Command command;
    cl_int status = CL_SUCCESS;
    error = error ? error : &status;
    commands_describe(&command, TRANSFER, "map image", blocking, image_bytes(image, region));
    event = commands_begin(&command, queue, EVENT_ARGUMENTS);
    void *memory = next.clEnqueueMapImage(queue, image, blocking, flags, origin, region, row, slice,
                                          EVENT_ARGUMENTS, error);
    commands_end(&command, *error);
    return memory;
}
