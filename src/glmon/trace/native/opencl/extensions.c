// Hooks for extension functions, which a program gets by name and calls past the loader.
#include "layer.h"

#include <stdlib.h>
#include <string.h>

// Each one's name, and that of its hook here.
#define EXTENSIONS(X)                                                                              \
    X(clCreateCommandQueueWithPropertiesKHR, create_queue)                                         \
    X(clCreateCommandBufferKHR, create_command_buffer)                                             \
    X(clRemapCommandBufferKHR, remap_command_buffer)                                               \
    X(clEnqueueCommandBufferKHR, enqueue_command_buffer)                                           \
    X(clEnqueueMemcpyINTEL, copy_usm)                                                              \
    X(clEnqueueMemFillINTEL, fill_usm)                                                             \
    X(clEnqueueMemsetINTEL, set_usm)                                                               \
    X(clEnqueueMigrateMemINTEL, migrate_usm)                                                       \
    X(clHostMemAllocINTEL, allocate_host_usm)                                                      \
    X(clDeviceMemAllocINTEL, allocate_device_usm)                                                  \
    X(clSharedMemAllocINTEL, allocate_shared_usm)                                                  \
    X(clMemFreeINTEL, free_usm)                                                                    \
    X(clMemBlockingFreeINTEL, free_usm_after_use)                                                  \
    X(clCreateBufferWithPropertiesINTEL, create_buffer)
#define AS_INDEX(name, hook) INDEX_##hook,
#define AS_TEXT(name, hook) #name,
#define AS_HOOK(name, hook) hook,

typedef enum { EXTENSIONS(AS_INDEX) EXTENSION_COUNT } Extension;
static const char *const NAMES[] = {EXTENSIONS(AS_TEXT)};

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

static void *function_for_context(Extension extension, cl_context context)
{
    cl_device_id devices[64] = {0};
    next.clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof devices, devices, NULL);
    return function_for_device(extension, devices[0]);
}

static cl_int checked(Extension extension, cl_int status)
{
    return failures_check(NAMES[extension], status, NULL);
}

// Makes `error` point somewhere, for `checked_object` after the call.
#define ASK_FOR_ERROR()                                                                            \
    cl_int unasked = CL_SUCCESS;                                                                   \
    error = error ? error : &unasked

static void *checked_object(Extension extension, void *made, const cl_int *error)
{
    if (!made)
        checked(extension, *error);
    return made;
}

// Records the buffer's queue if one is given, and returns the one on record.
static cl_command_queue queue_of(cl_command_buffer_khr handle, cl_command_queue given)
{
    tracer_lock();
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
    tracer_unlock();
    return queue;
}

static cl_command_queue create_queue(cl_context context, cl_device_id device,
                                     const cl_ulong *properties, cl_int *error)
{
    ASK_FOR_ERROR();
    CreateQueue create = function_for_device(INDEX_create_queue, device);
    cl_command_queue queue = queues_create(create, context, device, properties, error);
    return checked_object(INDEX_create_queue, queue, error);
}

static cl_command_buffer_khr create_command_buffer(cl_uint count, const cl_command_queue *queues,
                                                   const cl_ulong *properties, cl_int *error)
{
    cl_command_queue queue = count && queues ? queues[0] : NULL;
    __typeof__(&create_command_buffer) create =
        function_for_queue(INDEX_create_command_buffer, queue);
    ASK_FOR_ERROR();
    cl_command_buffer_khr buffer = create(count, queues, properties, error);
    if (buffer)
        queue_of(buffer, queue);
    return checked_object(INDEX_create_command_buffer, buffer, error);
}

static cl_command_buffer_khr remap_command_buffer(cl_command_buffer_khr original, cl_bool automatic,
                                                  cl_uint count, const cl_command_queue *queues,
                                                  cl_uint handle_count, const void *handles,
                                                  void *handles_out, cl_int *error)
{
    cl_command_queue queue = count && queues ? queues[0] : queue_of(original, NULL);
    __typeof__(&remap_command_buffer) remap = function_for_queue(INDEX_remap_command_buffer, queue);
    ASK_FOR_ERROR();
    cl_command_buffer_khr buffer =
        remap(original, automatic, count, queues, handle_count, handles, handles_out, error);
    if (buffer)
        queue_of(buffer, queue);
    return checked_object(INDEX_remap_command_buffer, buffer, error);
}

static cl_int enqueue_command_buffer(cl_uint count, cl_command_queue *queues,
                                     cl_command_buffer_khr buffer, EVENT_PARAMETERS)
{
    cl_command_queue queue = count && queues ? queues[0] : queue_of(buffer, NULL);
    __typeof__(&enqueue_command_buffer) enqueue =
        function_for_queue(INDEX_enqueue_command_buffer, queue);
    // Drivers stamp only a marker at the buffer's end, which lasts a tenth of a microsecond.
    Command command;
    tracer_describe_command(&command, queue, OTHER, "command buffer", false, 0);
    command.record.timing = TIMING_HOST;
    event = queues_begin_command(&command, EVENT_ARGUMENTS);
    cl_int status = enqueue(count, queues, buffer, EVENT_ARGUMENTS);
    return checked(INDEX_enqueue_command_buffer, queues_end_command(&command, event, status));
}

// As COMMAND in calls.def.
#define TRANSFER_HOOK(name, label, blocking, bytes, parameters, arguments)                         \
    static cl_int name(cl_command_queue queue, UNWRAP parameters, EVENT_PARAMETERS)                \
    {                                                                                              \
        __typeof__(&name) enqueue = function_for_queue(INDEX_##name, queue);                       \
        Command command;                                                                           \
        tracer_describe_command(&command, queue, TRANSFER, label, blocking, bytes);                \
        event = queues_begin_command(&command, EVENT_ARGUMENTS);                                   \
        cl_int status = enqueue(queue, UNWRAP arguments, EVENT_ARGUMENTS);                         \
        return checked(INDEX_##name, queues_end_command(&command, event, status));                 \
    }

TRANSFER_HOOK(copy_usm, "copy USM", blocking, size,
              (cl_bool blocking, void *to, const void *from, size_t size),
              (blocking, to, from, size))
TRANSFER_HOOK(fill_usm, "fill USM", false, size,
              (void *to, const void *pattern, size_t pattern_size, size_t size),
              (to, pattern, pattern_size, size))
TRANSFER_HOOK(set_usm, "fill USM", false, size, (void *to, cl_int value, size_t size),
              (to, value, size))
TRANSFER_HOOK(migrate_usm, "migrate USM", false, 0,
              (const void *memory, size_t size, cl_ulong flags), (memory, size, flags))

#define ALLOCATION_HOOK(name, kind, parameters, arguments)                                         \
    static void *name(cl_context context, UNWRAP parameters, cl_int *error)                        \
    {                                                                                              \
        __typeof__(&name) allocate = function_for_context(INDEX_##name, context);                  \
        ASK_FOR_ERROR();                                                                           \
        void *made = allocate(context, UNWRAP arguments, error);                                   \
        tracer_note_allocation(made, kind, size);                                                  \
        return checked_object(INDEX_##name, made, error);                                          \
    }

ALLOCATION_HOOK(allocate_host_usm, "USM",
                (const cl_ulong *properties, size_t size, cl_uint alignment),
                (properties, size, alignment))
ALLOCATION_HOOK(allocate_device_usm, "USM",
                (cl_device_id device, const cl_ulong *properties, size_t size, cl_uint alignment),
                (device, properties, size, alignment))
ALLOCATION_HOOK(allocate_shared_usm, "USM",
                (cl_device_id device, const cl_ulong *properties, size_t size, cl_uint alignment),
                (device, properties, size, alignment))
ALLOCATION_HOOK(create_buffer, "buffer",
                (const cl_ulong *properties, cl_ulong flags, size_t size, void *host),
                (properties, flags, size, host))

static cl_int free_by(Extension extension, cl_context context, void *memory)
{
    cl_int (*release)(cl_context, void *) = function_for_context(extension, context);
    tracer_note_release(memory);
    return checked(extension, release(context, memory));
}

static cl_int free_usm(cl_context context, void *memory)
{
    return free_by(INDEX_free_usm, context, memory);
}

static cl_int free_usm_after_use(cl_context context, void *memory)
{
    return free_by(INDEX_free_usm_after_use, context, memory);
}

static void *hook_for(const char *name, void *function)
{
    static void *const hooks[] = {EXTENSIONS(AS_HOOK)};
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
