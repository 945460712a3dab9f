// An OpenCL driver for two GPUs that compute nothing and cost almost nothing.
//
// A kernel takes as many nanoseconds as its second argument says; no thread runs it, and it has
// ended when that time has come. It is named by clCreateKernel, whatever the source holds.
// $FAKE_ICD_PLATFORM is its name, and $FAKE_ICD_NO_PROFILING makes it refuse profiling queues.
// $FAKE_ICD_CPU makes its devices say that they are CPUs.
// $FAKE_ICD_TRUTH names a file that gets each stamped command's true start and end.
// $FAKE_ICD_LOG names one that gets every kernel's queue, start and end, stamped or not.
// $FAKE_ICD_SPINS makes a wait keep its CPU busy, as NVIDIA's driver does.
// $FAKE_ICD_SERIAL runs an out-of-order queue's commands in order, as a chain of events would.
// $FAKE_ICD_NO_MARKERS leaves that call's slot empty. $FAKE_ICD_LAZY holds commands back until a
// flush. As on Intel's driver, an event's callback runs on the thread that first asks about it.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include "fake_clock.h"

#include <CL/cl_icd.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define INFO cl_uint what, size_t size, void *value, size_t *size_out
#define EVENTS cl_uint wait_count, const cl_event *wait_list, cl_event *event
#define TEXT(text) answer(text, strlen(text) + 1, size, value, size_out)
#define VALUE(type, ...) answer(&(type){__VA_ARGS__}, sizeof(type), size, value, size_out)

enum { LAUNCH_DELAY_NS = 200000 };

static cl_icd_dispatch table;

static struct _cl_platform_id {
    void *table;
} platform = {&table};

static struct _cl_device_id {
    void *table;
    const char *name;
    cl_uint bus;
} devices[] = {{&table, "Fake GPU", 3}, {&table, "Second fake GPU", 0xc1}};

// Stands for the context, and for every program.
static struct {
    void *table;
} anything = {&table};

struct _cl_command_queue {
    void *table;
    cl_device_id device;
    _Atomic cl_ulong properties;
    _Atomic uint64_t busy_until_ns;
    _Atomic cl_event gate;
    uint64_t held_ns; // The work that waits for a flush.
    cl_event held;
};

struct _cl_kernel {
    void *table;
    cl_ulong duration_ns;
    char name[];
};

struct _cl_event {
    void *table;
    atomic_uint references;
    cl_command_queue queue;
    Stamps truth, reported;
    bool instant, stamped, written;
    cl_event gate; // The user event that it waits for. Those are never freed.
    atomic_int user_status;
    _Atomic(void (*)(cl_event, cl_int, void *)) callback;
    atomic_bool is_held; // Until then, its times count from when it is let go.
    cl_event next_held;
};

// A context's callback, which is called once, by the first thread to ask about any event.
static _Atomic(void (*)(const char *, const void *, size_t, void *)) report_error;
static FILE *truth_file, *log_file;
static bool lazy, serial, spins;
static _Thread_local bool marking;
static pthread_mutex_t holding = PTHREAD_MUTEX_INITIALIZER;
static bool counting_events; // Only when asked for: it would slow the benchmark.
static atomic_long live_events;

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static void sleep_until(uint64_t ns)
{
    struct timespec until = {ns / 1000000000, ns % 1000000000};
    while (ns && now_ns() < ns)
        if (!spins)
            clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &until, NULL);
}

static cl_int answer(const void *data, size_t data_size, size_t size, void *value, size_t *size_out)
{
    if (value && size < data_size)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, data, data_size);
    if (size_out)
        *size_out = data_size;
    return CL_SUCCESS;
}

static void *made(void *object, cl_int *error)
{
    if (error)
        *error = CL_SUCCESS;
    return object;
}

static cl_int succeed(void)
{
    return CL_SUCCESS;
}

static cl_int refuse(void)
{
    return CL_INVALID_OPERATION;
}

static cl_int platform_info(cl_platform_id id, INFO)
{
    if (what == CL_PLATFORM_EXTENSIONS)
        return TEXT("cl_khr_icd");
    if (what == CL_PLATFORM_NAME && getenv("FAKE_ICD_PLATFORM"))
        return TEXT(getenv("FAKE_ICD_PLATFORM"));
    return TEXT(what == CL_PLATFORM_VERSION ? "OpenCL 1.2 fake" : "Fake");
}

static cl_int device_ids(cl_platform_id id, cl_device_type type, cl_uint room, cl_device_id *ids,
                         cl_uint *count)
{
    for (cl_uint index = 0; ids && index < room && index < 2; index++)
        ids[index] = &devices[index];
    if (count)
        *count = 2;
    return CL_SUCCESS;
}

static cl_int device_info(cl_device_id device, INFO)
{
    typedef cl_uchar Uuid[CL_UUID_SIZE_KHR];
    typedef cl_uchar Topology[24];
    bool first = device == devices;
    switch (what) {
    case CL_DEVICE_NAME:
        return TEXT(device->name);
    case CL_DEVICE_VERSION:
        return TEXT("OpenCL 1.2 fake");
    case CL_DEVICE_EXTENSIONS:
        return TEXT("");
    case CL_DEVICE_TYPE:
        return VALUE(cl_device_type,
                     getenv("FAKE_ICD_CPU") ? CL_DEVICE_TYPE_CPU : CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_PLATFORM:
        return VALUE(cl_platform_id, &platform);
    case CL_DEVICE_PARENT_DEVICE:
        return VALUE(cl_device_id, NULL);
    case CL_DEVICE_MAX_COMPUTE_UNITS:
        return VALUE(cl_uint, 24);
    case CL_DEVICE_UUID_KHR:
        return first ? VALUE(Uuid, 0xab, [15] = 0x01) : CL_INVALID_VALUE;
    case CL_DEVICE_PCI_BUS_INFO_KHR:
        return first ? VALUE(cl_device_pci_bus_info_khr, 1, device->bus, 0, 0) : CL_INVALID_VALUE;
    case CL_DEVICE_TOPOLOGY_AMD:
        return VALUE(Topology, 1, [21] = device->bus, 0, 1);
    default:
        return CL_INVALID_VALUE;
    }
}

static cl_context create_context(const cl_context_properties *properties, cl_uint count,
                                 const cl_device_id *ids,
                                 void (*notify)(const char *, const void *, size_t, void *),
                                 void *data, cl_int *error)
{
    report_error = notify;
    return made(&anything, error);
}

static cl_program create_program(cl_context context, cl_uint count, const char **sources,
                                 const size_t *lengths, cl_int *error)
{
    return made(&anything, error);
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host,
                            cl_int *error)
{
    return made(memcpy(malloc(sizeof anything), &anything, sizeof anything), error);
}

static cl_int release_buffer(cl_mem buffer)
{
    free(buffer);
    return CL_SUCCESS;
}

// Queues come from a small pool in turn, so that handles are reused, as by real drivers.
static cl_command_queue create_queue(cl_context context, cl_device_id device, cl_ulong properties,
                                     cl_int *error)
{
    static struct _cl_command_queue pool[512];
    static atomic_uint count;
    if (properties & CL_QUEUE_PROFILING_ENABLE && getenv("FAKE_ICD_NO_PROFILING")) {
        *error = CL_INVALID_QUEUE_PROPERTIES;
        return NULL;
    }
    cl_command_queue queue = &pool[count++ % 512];
    *queue =
        (struct _cl_command_queue){.table = &table, .device = device, .properties = properties};
    return made(queue, error);
}

static cl_int queue_info(cl_command_queue queue, INFO)
{
    switch (what) {
    case CL_QUEUE_DEVICE:
        return VALUE(cl_device_id, queue->device);
    case CL_QUEUE_CONTEXT:
        return VALUE(void *, &anything);
    case CL_QUEUE_PROPERTIES:
        return VALUE(cl_ulong, queue->properties);
    default:
        return CL_INVALID_VALUE;
    }
}

static cl_int set_queue_property(cl_command_queue queue, cl_ulong bits, cl_bool on, cl_ulong *old)
{
    if (old)
        *old = queue->properties;
    queue->properties = on ? queue->properties | bits : queue->properties & ~bits;
    return CL_SUCCESS;
}

static cl_kernel create_kernel(cl_program program, const char *name, cl_int *error)
{
    cl_kernel kernel = calloc(1, sizeof *kernel + strlen(name) + 1);
    kernel->table = &table;
    strcpy(kernel->name, name);
    return made(kernel, error);
}

static cl_int release_kernel(cl_kernel kernel)
{
    free(kernel);
    return CL_SUCCESS;
}

static cl_int set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value)
{
    if (index == 1)
        memcpy(&kernel->duration_ns, value, sizeof kernel->duration_ns);
    return CL_SUCCESS;
}

static cl_int kernel_info(cl_kernel kernel, INFO)
{
    if (!kernel)
        return CL_INVALID_KERNEL;
    if (what == CL_KERNEL_FUNCTION_NAME)
        return TEXT(kernel->name);
    return what == CL_KERNEL_PROGRAM ? VALUE(void *, &anything) : CL_INVALID_VALUE;
}

static cl_event new_event(cl_command_queue queue)
{
    cl_event event = malloc(sizeof *event);
    *event = (struct _cl_event){.table = &table, .references = 1, .queue = queue};
    return event;
}

static cl_int release_event(cl_event event);

static cl_int hold(cl_command_queue queue, uint64_t duration_ns, cl_event *event)
{
    pthread_mutex_lock(&holding);
    if (event) {
        cl_event made = *event = new_event(queue);
        made->truth = (Stamps){now_ns(), now_ns(), queue->held_ns, queue->held_ns + duration_ns};
        made->stamped = made->written = made->is_held = true;
        made->references++;
        made->next_held = queue->held;
        queue->held = made;
    }
    queue->held_ns += duration_ns;
    pthread_mutex_unlock(&holding);
    return CL_SUCCESS;
}

static cl_int flush(cl_command_queue queue)
{
    if (!lazy)
        return CL_SUCCESS;
    pthread_mutex_lock(&holding);
    uint64_t start_ns = now_ns();
    start_ns = queue->busy_until_ns > start_ns ? queue->busy_until_ns : start_ns;
    queue->busy_until_ns = start_ns + queue->held_ns;
    queue->held_ns = 0;
    for (cl_event event; (event = queue->held); release_event(event)) {
        queue->held = event->next_held;
        event->truth.start += start_ns;
        event->truth.end += start_ns;
        event->reported = event->truth;
        event->is_held = false;
    }
    pthread_mutex_unlock(&holding);
    return CL_SUCCESS;
}

static cl_int enqueue(cl_command_queue queue, uint64_t duration_ns, EVENTS)
{
    if (lazy)
        return hold(queue, duration_ns, event);
    bool in_order = serial || !(queue->properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    cl_event gate = wait_count ? wait_list[0] : queue->gate;
    if (in_order && wait_count)
        queue->gate = gate;
    if (!event && !duration_ns)
        return CL_SUCCESS;

    uint64_t queued_ns = now_ns(), start_ns = queued_ns + (duration_ns ? LAUNCH_DELAY_NS : 0);
    uint64_t busy_until_ns = queue->busy_until_ns;
    if (in_order && start_ns < busy_until_ns)
        start_ns = busy_until_ns;
    Stamps truth = {queued_ns, queued_ns, start_ns, start_ns + duration_ns};
    if (duration_ns && truth.end > busy_until_ns)
        queue->busy_until_ns = truth.end;
    if (log_file && duration_ns)
        fprintf(log_file, "%lu %lu %lu\n", (uintptr_t)queue, truth.start, truth.end);
    if (!event)
        return CL_SUCCESS;
    bool stamped = queue->properties & CL_QUEUE_PROFILING_ENABLE;
    if (truth_file && stamped && !marking)
        fprintf(truth_file, "%lu %lu\n", truth.start, truth.end);
    *event = new_event(queue);
    (*event)->truth = truth;
    (*event)->instant = truth.end == queued_ns;
    (*event)->stamped = stamped;
    (*event)->reported = truth;
    (*event)->written = fake_clock_report(&(*event)->reported);
    (*event)->gate = gate;
    if (counting_events)
        live_events++;
    return CL_SUCCESS;
}

static cl_int enqueue_kernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                             const size_t *offset, const size_t *global, const size_t *local,
                             EVENTS)
{
    if (!kernel || !global || dimensions < 1 || dimensions > 3)
        return CL_INVALID_VALUE;
    if (!log_file)
        return enqueue(queue, kernel->duration_ns, wait_count, wait_list, event);
    // Threads take turns, as in a real driver, and may return in another order.
    flockfile(log_file);
    enqueue(queue, kernel->duration_ns, wait_count, wait_list, event);
    funlockfile(log_file);
    if (kernel->duration_ns % 50 == 0)
        usleep(1);
    return CL_SUCCESS;
}

static cl_int enqueue_marker(cl_command_queue queue, cl_event *event)
{
    marking = true;
    enqueue(queue, 0, 0, NULL, event);
    marking = false;
    return CL_SUCCESS;
}

static cl_int enqueue_objects(cl_command_queue queue, cl_uint count, const cl_mem *objects, EVENTS)
{
    return enqueue(queue, 1000, wait_count, wait_list, event);
}

static cl_int finish(cl_command_queue queue)
{
    flush(queue);
    sleep_until(queue->busy_until_ns);
    return CL_SUCCESS;
}

static cl_int copy_usm(cl_command_queue queue, cl_bool blocking, void *to, const void *from,
                       size_t size, EVENTS)
{
    enqueue(queue, size, wait_count, wait_list, event);
    return blocking ? finish(queue) : CL_SUCCESS;
}

static cl_int fill_usm(cl_command_queue queue, void *to, const void *pattern, size_t pattern_size,
                       size_t size, EVENTS)
{
    return enqueue(queue, size, wait_count, wait_list, event);
}

static cl_event create_user_event(cl_context context, cl_int *error)
{
    cl_event event = new_event(NULL);
    event->user_status = CL_SUBMITTED;
    return made(event, error);
}

static cl_int set_user_status(cl_event event, cl_int status)
{
    event->user_status = status;
    return CL_SUCCESS;
}

static cl_int status_of(cl_event event)
{
    if (event->is_held)
        return CL_QUEUED;
    cl_int gate = event->gate ? event->gate->user_status : CL_COMPLETE;
    if (gate != CL_COMPLETE)
        return gate < 0 ? gate : CL_QUEUED;
    uint64_t time_ns = event->instant ? UINT64_MAX : now_ns();
    return time_ns >= event->truth.end     ? CL_COMPLETE
           : time_ns >= event->truth.start ? CL_RUNNING
                                           : CL_SUBMITTED;
}

static cl_int wait_for_events(cl_uint count, const cl_event *events)
{
    while (count--) {
        flush(events[count]->queue);
        sleep_until(events[count]->truth.end);
    }
    return CL_SUCCESS;
}

static cl_int set_callback(cl_event event, cl_int status,
                           void (*callback)(cl_event, cl_int, void *), void *data)
{
    event->callback = callback;
    return CL_SUCCESS;
}

static cl_int update_status(cl_event event)
{
    cl_int status = status_of(event);
    if (status <= CL_COMPLETE && event->callback) {
        void (*callback)(cl_event, cl_int, void *) = atomic_exchange(&event->callback, NULL);
        if (callback)
            callback(event, status, NULL);
    }
    return status;
}

static cl_int event_info(cl_event event, INFO)
{
    __auto_type notify = report_error ? atomic_exchange(&report_error, NULL) : NULL;
    if (notify)
        notify("out of resources", NULL, 0, NULL);
    switch (what) {
    case CL_EVENT_COMMAND_EXECUTION_STATUS:
        return VALUE(cl_int, update_status(event));
    case CL_EVENT_COMMAND_QUEUE:
        return VALUE(cl_command_queue, event->queue);
    case CL_EVENT_REFERENCE_COUNT:
        return VALUE(cl_uint, event->references);
    default:
        return CL_INVALID_VALUE;
    }
}

static cl_int profiling_info(cl_event event, INFO)
{
    if (!event->stamped || update_status(event) != CL_COMPLETE)
        return CL_PROFILING_INFO_NOT_AVAILABLE;
    if (!event->written)
        return CL_SUCCESS;
    switch (what) {
    case CL_PROFILING_COMMAND_QUEUED:
        return VALUE(cl_ulong, event->reported.queued);
    case CL_PROFILING_COMMAND_SUBMIT:
        return VALUE(cl_ulong, event->reported.submitted);
    case CL_PROFILING_COMMAND_START:
        return VALUE(cl_ulong, event->reported.start);
    default:
        return VALUE(cl_ulong, event->reported.end);
    }
}

static cl_int retain_event(cl_event event)
{
    event->references++;
    return CL_SUCCESS;
}

static cl_int release_event(cl_event event)
{
    if (--event->references == 0) {
        if (counting_events)
            live_events--;
        free(event);
    }
    return CL_SUCCESS;
}

static long count_live_events(void)
{
    return live_events;
}

// A command buffer is a pointer to its queue.
static void *create_command_buffer(cl_uint count, cl_command_queue *queues, void *properties,
                                   cl_int *error)
{
    return made(memcpy(malloc(sizeof *queues), queues, sizeof *queues), error);
}

static void *remap_command_buffer(void *original, cl_bool automatic, cl_uint count,
                                  cl_command_queue *queues, cl_uint handle_count, void *handles,
                                  void *handles_out, cl_int *error)
{
    return create_command_buffer(count, queues, NULL, error);
}

static cl_int enqueue_command_buffer(cl_uint count, void *queues, cl_command_queue *buffer, EVENTS)
{
    return enqueue(*buffer, 1000, wait_count, wait_list, event);
}

static void *extension_for_platform(cl_platform_id id, const char *name)
{
    if (strcmp(name, "clCreateCommandBufferKHR") == 0)
        return create_command_buffer;
    if (strcmp(name, "clRemapCommandBufferKHR") == 0)
        return remap_command_buffer;
    if (strcmp(name, "clEnqueueCommandBufferKHR") == 0)
        return enqueue_command_buffer;
    if (strcmp(name, "clEnqueueMemcpyINTEL") == 0)
        return copy_usm;
    if (strcmp(name, "clEnqueueMemFillINTEL") == 0)
        return fill_usm;
    if (strcmp(name, "clCountLiveEventsFAKE") != 0)
        return NULL;
    counting_events = true;
    return count_live_events;
}

static cl_int platform_ids(cl_uint room, cl_platform_id *ids, cl_uint *count)
{
    if (ids && room)
        ids[0] = &platform;
    if (count)
        *count = 1;
    return CL_SUCCESS;
}

void *clGetExtensionFunctionAddress(const char *name)
{
    if (strcmp(name, "clGetPlatformInfo") == 0)
        return platform_info;
    return strcmp(name, "clIcdGetPlatformIDsKHR") == 0 ? platform_ids : NULL;
}

__attribute__((constructor)) static void start(void)
{
    // As in OpenCL 1.2 drivers, the later slots are empty, and calling one crashes.
    void **slots = (void **)&table;
    while (slots <= (void **)&table.clCreateFromGLTexture)
        *slots++ = refuse;
    table.clBuildProgram = (void *)succeed;
    table.clFlush = flush;
    table.clRetainCommandQueue = table.clReleaseCommandQueue = (void *)succeed;
    table.clGetPlatformInfo = platform_info;
    table.clGetDeviceIDs = device_ids;
    table.clGetDeviceInfo = device_info;
    table.clCreateContext = create_context;
    table.clCreateProgramWithSource = create_program;
    table.clCreateBuffer = create_buffer;
    table.clReleaseMemObject = release_buffer;
    table.clCreateCommandQueue = create_queue;
    table.clGetCommandQueueInfo = queue_info;
    table.clSetCommandQueueProperty = set_queue_property;
    table.clCreateKernel = create_kernel;
    table.clReleaseKernel = release_kernel;
    table.clSetKernelArg = set_argument;
    table.clGetKernelInfo = kernel_info;
    table.clEnqueueNDRangeKernel = enqueue_kernel;
    table.clEnqueueMarker = getenv("FAKE_ICD_NO_MARKERS") ? NULL : enqueue_marker;
    table.clSetEventCallback = set_callback;
    table.clEnqueueAcquireGLObjects = table.clEnqueueReleaseGLObjects = enqueue_objects;
    table.clFinish = finish;
    table.clCreateUserEvent = create_user_event;
    table.clSetUserEventStatus = set_user_status;
    table.clWaitForEvents = wait_for_events;
    table.clGetEventInfo = event_info;
    table.clGetEventProfilingInfo = profiling_info;
    table.clRetainEvent = retain_event;
    table.clReleaseEvent = release_event;
    table.clGetExtensionFunctionAddressForPlatform = extension_for_platform;

    serial = getenv("FAKE_ICD_SERIAL");
    lazy = getenv("FAKE_ICD_LAZY");
    spins = getenv("FAKE_ICD_SPINS");
    fake_clock_choose(getenv("FAKE_ICD_CLOCK"));
    if (getenv("FAKE_ICD_TRUTH"))
        truth_file = fopen(getenv("FAKE_ICD_TRUTH"), "w");
    if (getenv("FAKE_ICD_LOG"))
        log_file = fopen(getenv("FAKE_ICD_LOG"), "w");
}
