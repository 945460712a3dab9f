// A layer that makes the real driver below it misbehave in the way that MEDDLE names.

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <stdlib.h>
#include <string.h>

static struct _cl_icd_dispatch below, ours;

static int meddling(const char *way)
{
    const char *wanted = getenv("MEDDLE");
    return wanted && !strcmp(wanted, way);
}

// Like the tracer that showed programs a second copy of the platform.
static cl_int list_twice(cl_uint capacity, cl_platform_id *platforms, cl_uint *count)
{
    if (count)
        *count = 2;
    for (cl_uint index = 0; index < capacity && index < 2; index++)
        below.clGetPlatformIDs(1, &platforms[index], NULL);
    return CL_SUCCESS;
}

static cl_int abort_at_map(void)
{
    abort();
}

// Like the HD 4000, whose clock starts again for each event.
static cl_int stamp_from_zero(cl_event event, cl_profiling_info which, size_t size, void *value,
                              size_t *written)
{
    cl_ulong queued;
    cl_int status = below.clGetEventProfilingInfo(event, which, size, value, written);
    if (!status && value &&
        !below.clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_QUEUED, 8, &queued, NULL))
        *(cl_ulong *)value -= queued;
    return status;
}

// The last word of every read is wrong, as with failing memory.
static cl_int read_wrongly(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                           size_t size, void *host, cl_uint waits, const cl_event *wait_list,
                           cl_event *event)
{
    (void)blocking;
    cl_int status = below.clEnqueueReadBuffer(queue, buffer, CL_TRUE, offset, size, host, waits,
                                              wait_list, event);
    ((char *)host)[size - 1] ^= 1;
    return status;
}

// As on a machine where one of two devices has no working compiler.
static cl_int refuse_first_build(cl_program program, cl_uint count, const cl_device_id *devices,
                                 const char *options, void (*notify)(cl_program, void *),
                                 void *data)
{
    static int builds;
    return builds++ ? below.clBuildProgram(program, count, devices, options, notify, data)
                    : CL_BUILD_PROGRAM_FAILURE;
}

cl_int clGetLayerInfo(cl_layer_info which, size_t size, void *value, size_t *written)
{
    static const char name[] = "meddling layer";
    static const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    const int named = which == CL_LAYER_NAME;
    if (written)
        *written = named ? sizeof name : sizeof version;
    if (value)
        memcpy(value, named ? (const void *)name : &version, size);
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint entries, const struct _cl_icd_dispatch *target, cl_uint *our_entries,
                   const struct _cl_icd_dispatch **our_table)
{
    const cl_uint known = sizeof below / sizeof(void *);
    *our_entries = entries < known ? entries : known;
    memcpy(&below, target, *our_entries * sizeof(void *));
    ours = below;
    if (meddling("second platform"))
        ours.clGetPlatformIDs = list_twice;
    if (meddling("abort at map"))
        ours.clEnqueueMapBuffer = (void *)abort_at_map;
    if (meddling("clock from zero"))
        ours.clGetEventProfilingInfo = stamp_from_zero;
    if (meddling("wrong reads"))
        ours.clEnqueueReadBuffer = read_wrongly;
    if (meddling("first build fails"))
        ours.clBuildProgram = refuse_first_build;
    *our_table = &ours;
    return CL_SUCCESS;
}

cl_int clInitLayerWithProperties(cl_uint entries, const struct _cl_icd_dispatch *target,
                                 cl_uint *our_entries, const struct _cl_icd_dispatch **our_table,
                                 const void *properties)
{
    (void)properties;
    return clInitLayer(entries, target, our_entries, our_table);
}

cl_int clDeinitLayer(void)
{
    return CL_SUCCESS;
}
