// Hooks for extension functions, which a program gets by name and calls past the loader.
#include "commands.h"
#include "profiling.h"

#include <stdlib.h>
#include <string.h>

typedef enum {
    CREATE_QUEUE,
    CREATE_COMMAND_BUFFER,
    REMAP_COMMAND_BUFFER,
    ENQUEUE_COMMAND_BUFFER,
    COPY_USM,
    FILL_USM,
    SET_USM,
    MIGRATE_USM,
    EXTENSION_COUNT
} Extension;

static const char *const NAMES[EXTENSION_COUNT] = {
    [CREATE_QUEUE] = "clCreateCommandQueueWithPropertiesKHR",
    [CREATE_COMMAND_BUFFER] = "clCreateCommandBufferKHR",
    [REMAP_COMMAND_BUFFER] = "clRemapCommandBufferKHR",
    [ENQUEUE_COMMAND_BUFFER] = "clEnqueueCommandBufferKHR",
    [COPY_USM] = "clEnqueueMemcpyINTEL",
    [FILL_USM] = "clEnqueueMemFillINTEL",
    [SET_USM] = "clEnqueueMemsetINTEL",
    [MIGRATE_USM] = "clEnqueueMigrateMemINTEL",
};

// A command buffer can be enqueued without naming the queue that it was recorded for.
typedef struct CommandBuffer {
    struct CommandBuffer *chain;
    cl_command_buffer_khr handle;
    cl_command_queue queue;
} CommandBuffer;

static CommandBuffer *command_buffers[256];
static void *_Atomic last_given[EXTENSION_COUNT];

// Each platform has its own function. Where the platform cannot be told, the arguments are bad,
// and any platform's will say so.
static void *function_for_device(Extension extension, cl_device_id device)
{
    cl_platform_id platform = NULL;
    next.clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
    bool can_ask = platform && next.clGetExtensionFunctionAddressForPlatform;
    void *function =
        can_ask ? next.clGetExtensionFunctionAddressForPlatform(platform, NAMES[extension]) : NULL;
    return function ? function : last_given[extension];
}

static void *function_for_queue(Extension extension, cl_command_queue queue)
{
    cl_device_id device = NULL;
    next.clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof device, &device, NULL);
    return function_for_device(extension, device);
}

// Records the buffer's queue if one is given, and returns the one on record.
static cl_command_queue queue_of(cl_command_buffer_khr handle, cl_command_queue given)
{
    layer_lock();
    CommandBuffer **bucket = &command_buffers[hash_address(handle) % COUNT(command_buffers)];
    CommandBuffer *buffer = *bucket;
    while (buffer && buffer->handle != handle)
        buffer = buffer->chain;
    if (given && !buffer && (buffer = malloc(sizeof *buffer))) {
        *buffer = (CommandBuffer){.chain = *bucket, .handle = handle};
        *bucket = buffer;
    }
    if (given && buffer)
        buffer->queue = given;
    cl_command_queue queue = buffer ? buffer->queue : NULL;
    layer_unlock();
    return queue;
}

static cl_command_queue create_queue(cl_context context, cl_device_id device,
                                     const cl_ulong *properties, cl_int *error)
{
    return profiling_create_queue(function_for_device(CREATE_QUEUE, device), context, device,
                                  properties, error);
}

static cl_command_buffer_khr create_command_buffer(cl_uint count, const cl_command_queue *queues,
                                                   const cl_ulong *properties, cl_int *error)
{
    cl_command_queue queue = count && queues ? queues[0] : NULL;
    __typeof__(&create_command_buffer) create = function_for_queue(CREATE_COMMAND_BUFFER, queue);
    cl_command_buffer_khr buffer = create(count, queues, properties, error);
    if (buffer)
        queue_of(buffer, queue);
    return buffer;
}

static cl_command_buffer_khr remap_command_buffer(cl_command_buffer_khr original, cl_bool automatic,
                                                  cl_uint count, const cl_command_queue *queues,
                                                  cl_uint handle_count, const void *handles,
                                                  void *handles_out, cl_int *error)
{
    cl_command_queue queue = count && queues ? queues[0] : queue_of(original, NULL);
    __typeof__(&remap_command_buffer) remap = function_for_queue(REMAP_COMMAND_BUFFER, queue);
    cl_command_buffer_khr buffer =
        remap(original, automatic, count, queues, handle_count, handles, handles_out, error);
    if (buffer)
        queue_of(buffer, queue);
    return buffer;
}

static cl_int enqueue_command_buffer(cl_uint count, cl_command_queue *queues,
                                     cl_command_buffer_khr buffer, EVENT_PARAMETERS)
{
    cl_command_queue queue = count && queues ? queues[0] : queue_of(buffer, NULL);
    __typeof__(&enqueue_command_buffer) enqueue = function_for_queue(ENQUEUE_COMMAND_BUFFER, queue);
    // Drivers stamp only a marker at the buffer's end, which lasts a tenth of a microsecond.
    Command command = {.kind = OTHER, .label = "command buffer", .record.timing = TIMING_HOST};
    event = commands_begin(&command, queue, EVENT_ARGUMENTS);
    return commands_end(&command, enqueue(count, queues, buffer, EVENT_ARGUMENTS));
}

static cl_int copy_usm(cl_command_queue queue, cl_bool blocking, void *to, const void *from,
                       size_t size, EVENT_PARAMETERS)
{
    __typeof__(&copy_usm) enqueue = function_for_queue(COPY_USM, queue);
    Command command;
    commands_describe(&command, TRANSFER, "copy USM", blocking, size);
    event = commands_begin(&command, queue, EVENT_ARGUMENTS);
    return commands_end(&command, enqueue(queue, blocking, to, from, size, EVENT_ARGUMENTS));
}

static cl_int fill_usm(cl_command_queue queue, void *to, const void *pattern, size_t pattern_size,
                       size_t size, EVENT_PARAMETERS)
{
    __typeof__(&fill_usm) enqueue = function_for_queue(FILL_USM, queue);
    Command command;
    commands_describe(&command, TRANSFER, "fill USM", false, size);
    event = commands_begin(&command, queue, EVENT_ARGUMENTS);
    return commands_end(&command, enqueue(queue, to, pattern, pattern_size, size, EVENT_ARGUMENTS));
}

static cl_int set_usm(cl_command_queue queue, void *to, cl_int value, size_t size, EVENT_PARAMETERS)
{
    __typeof__(&set_usm) enqueue = function_for_queue(SET_USM, queue);
    Command command;
    commands_describe(&command, TRANSFER, "fill USM", false, size);
    event = commands_begin(&command, queue, EVENT_ARGUMENTS);
    return commands_end(&command, enqueue(queue, to, value, size, EVENT_ARGUMENTS));
}

static cl_int migrate_usm(cl_command_queue queue, const void *memory, size_t size, cl_ulong flags,
                          EVENT_PARAMETERS)
{
    __typeof__(&migrate_usm) enqueue = function_for_queue(MIGRATE_USM, queue);
    Command command;
    commands_describe(&command, TRANSFER, "migrate USM", false, 0);
    event = commands_begin(&command, queue, EVENT_ARGUMENTS);
    return commands_end(&command, enqueue(queue, memory, size, flags, EVENT_ARGUMENTS));
}

static void *hook_for(const char *name, void *function)
{
    static void *const hooks[EXTENSION_COUNT] = {
        [CREATE_QUEUE] = create_queue,
        [CREATE_COMMAND_BUFFER] = create_command_buffer,
        [REMAP_COMMAND_BUFFER] = remap_command_buffer,
        [ENQUEUE_COMMAND_BUFFER] = enqueue_command_buffer,
        [COPY_USM] = copy_usm,
        [FILL_USM] = fill_usm,
        [SET_USM] = set_usm,
        [MIGRATE_USM] = migrate_usm,
    };
    for (Extension extension = 0; function && extension < EXTENSION_COUNT; extension++) {
        if (strcmp(name, NAMES[extension]) == 0) {
            last_given[extension] = function;
            return hooks[extension];
        }
    }
    return function;
}

void *hook_clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name)
{
    return hook_for(name, next.clGetExtensionFunctionAddressForPlatform(platform, name));
}

void *hook_clGetExtensionFunctionAddress(const char *name)
{
    return hook_for(name, next.clGetExtensionFunctionAddress(name));
}
