// Hooks for the calls in which the host's time goes: building programs, and waiting.
#include "commands.h"
#include "queues.h"
#include "reaper.h"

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

static void end_build(const char *label, int64_t start_ns)
{
    int64_t end_ns = now_ns();
    layer_lock();
    commands_record_host(BUILD, label, start_ns, end_ns);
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
    end_build(label, start_ns);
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
    end_build(label, start_ns);
    return status;
}

cl_program hook_clLinkProgram(cl_context context, cl_uint device_count, const cl_device_id *devices,
                              const char *options, cl_uint count, const cl_program *programs,
                              BuildCallback done, void *data, cl_int *error)
{
    const char *label = "link program";
    int64_t start_ns = begin_build(label);
    cl_program linked = next.clLinkProgram(context, device_count, devices, options, count, programs,
                                           done, data, error);
    end_build(label, start_ns);
    return linked;
}

cl_int hook_clFinish(cl_command_queue queue)
{
    int64_t start_ns = now_ns();
    cl_int status = next.clFinish(queue);
    int64_t end_ns = now_ns();
    layer_lock();
    commands_record_host(WAIT, "finish", start_ns, end_ns);
    Queue *known = queues_find(queue);
    Lane *lane = known ? known->lane : NULL;
    layer_unlock();
    if (lane)
        reaper_reap(lane);
    return status;
}

cl_int hook_clWaitForEvents(cl_uint count, const cl_event *events)
{
    int64_t start_ns = now_ns();
    cl_int status = next.clWaitForEvents(count, events);
    int64_t end_ns = now_ns();
    layer_lock();
    commands_record_host(WAIT, "wait for events", start_ns, end_ns);
    layer_unlock();
    Lane *lane;
    for (uint32_t index = 0; (lane = lanes_at(index)); index++)
        reaper_reap_if_free(lane);
    return status;
}
