// Hooks for the calls that build a program.
#include "commands.h"

static int64_t begin_build(const char *label)
{
    int64_t start_ns = now_ns();
    layer_lock();
    Lane *lane = lanes_host();
    Tally *tally = lane ? operations_tally(BUILD, label, lane->index) : NULL;
    if (tally)
        lanes_show_running(lane, tally->operation, start_ns);
    layer_unlock();
    return start_ns;
}

static void end_build(const char *label, int64_t start_ns, cl_int status)
{
    int64_t end_ns = now_ns();
    layer_lock();
    commands_record_host(BUILD, label, start_ns, end_ns, status != CL_SUCCESS);
    Lane *lane = lanes_host();
    if (lane)
        lanes_show_running(lane, 0, 0);
    layer_unlock();
}

cl_int hook_clBuildProgram(cl_program program, cl_uint device_count, const cl_device_id *devices,
                           const char *options, BuildCallback done, void *data)
{
    const char *label = "build program";
    int64_t start_ns = begin_build(label);
    cl_int status = next.clBuildProgram(program, device_count, devices, options, done, data);
    end_build(label, start_ns, status);
    return status;
}

cl_int hook_clCompileProgram(cl_program program, cl_uint device_count, const cl_device_id *devices,
                             const char *options, cl_uint count, const cl_program *headers,
                             const char **names, BuildCallback done, void *data)
{
    const char *label = "compile program";
    int64_t start_ns = begin_build(label);
    cl_int status = next.clCompileProgram(program, device_count, devices, options, count, headers,
                                          names, done, data);
    end_build(label, start_ns, status);
    return status;
}

cl_program hook_clLinkProgram(cl_context context, cl_uint device_count, const cl_device_id *devices,
                              const char *options, cl_uint count, const cl_program *programs,
                              BuildCallback done, void *data, cl_int *error)
{
    const char *label = "link program";
    cl_int status = CL_SUCCESS;
    error = error ? error : &status;
    int64_t start_ns = begin_build(label);
    cl_program linked = next.clLinkProgram(context, device_count, devices, options, count, programs,
                                           done, data, error);
    end_build(label, start_ns, *error);
    return linked;
}
