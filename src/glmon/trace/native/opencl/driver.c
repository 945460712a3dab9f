#include "layer.h"

#include <stdlib.h>
#include <string.h>

Calls next;

static bool ask(cl_device_id device, cl_uint what, size_t size, void *value)
{
    return next.clGetDeviceInfo(device, what, size, value, NULL) == CL_SUCCESS;
}

static bool ask_bus_address(cl_device_id device, uint32_t address[4])
{
    if (ask(device, CL_DEVICE_PCI_BUS_INFO_KHR, 4 * sizeof *address, address))
        return true;
    // AMD's older query, which leaves out the domain.
    enum { PCI_EXPRESS = 1 };
    struct {
        cl_uint type;
        uint8_t unused[17], bus, device, function;
    } topology = {0};
    if (!ask(device, CL_DEVICE_TOPOLOGY_AMD, sizeof topology, &topology))
        return false;
    address[1] = topology.bus;
    address[2] = topology.device;
    address[3] = topology.function;
    return topology.type == PCI_EXPRESS;
}

bool driver_is_cpu(cl_device_id device)
{
    cl_ulong type = 0;
    ask(device, CL_DEVICE_TYPE, sizeof type, &type);
    return type & CL_DEVICE_TYPE_CPU;
}

bool driver_platform_is(cl_device_id device, const char *name)
{
    cl_platform_id platform = NULL;
    char its_name[64] = "";
    if (ask(device, CL_DEVICE_PLATFORM, sizeof platform, &platform))
        next.clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof its_name - 1, its_name, NULL);
    return strncmp(its_name, name, strlen(name)) == 0;
}

void driver_describe_device(cl_device_id handle, Device *device)
{
    *device = (Device){.handle = handle};
    RingDevice *details = &device->details;
    ask(handle, CL_DEVICE_NAME, sizeof device->name - 1, device->name);
    details->is_cpu = driver_is_cpu(handle);
    ask(handle, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof(cl_uint), &details->compute_units);
    ask(handle, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, sizeof(cl_ulong), &details->cache_bytes);
    ask(handle, CL_DEVICE_LOCAL_MEM_SIZE, sizeof(cl_ulong), &details->local_memory_bytes);
    if (!details->is_cpu) {
        ask(handle, CL_DEVICE_UUID_KHR, sizeof details->uuid, details->uuid);
        details->has_bus_address = ask_bus_address(handle, details->bus_address);
    }
}

char *driver_kernel_name(void *kernel)
{
    size_t size = 0;
    if (next.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, 0, NULL, &size) != CL_SUCCESS)
        return NULL;
    char *name = calloc(1, size + 1);
    if (name && next.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, size, name, NULL) == 0)
        return name;
    free(name);
    return NULL;
}

static void ask_stamp(cl_event event, cl_uint which, int64_t *stamp)
{
    *stamp = 0; // Some drivers report success and write nothing.
    next.clGetEventProfilingInfo(event, which, sizeof *stamp, stamp, NULL);
}

// The status comes first for every command: Intel's driver gives stamps for a failed one too.
Progress driver_poll_event(void *event, RingEvent *record, int64_t *queued)
{
    cl_int status = CL_COMPLETE;
    next.clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    if (status < CL_COMPLETE)
        return FAILED;
    if (status > CL_COMPLETE)
        return status == CL_RUNNING ? RUNNING : status < CL_QUEUED ? SUBMITTED : WAITING;
    ask_stamp(event, CL_PROFILING_COMMAND_END, &record->end);
    ask_stamp(event, CL_PROFILING_COMMAND_START, &record->start);
    ask_stamp(event, CL_PROFILING_COMMAND_QUEUED, queued);
    return ENDED;
}

void driver_release_event(void *event)
{
    next.clReleaseEvent(event);
}

cl_int driver_answer(const void *answer, size_t answer_size, size_t size, void *value,
                     size_t *size_out)
{
    if (value && size < answer_size)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, answer, answer_size);
    if (size_out)
        *size_out = answer_size;
    return CL_SUCCESS;
}
