// Hooks for the calls that enqueue no work: builds, waits, user events and callbacks.
#include "layer.h"

#define LEAST_COMPILE_NS (20 * MILLISECOND)

cl_int hook_clBuildProgram(cl_program program, cl_uint device_count, const cl_device_id *devices,
                           const char *options, BuildCallback done, void *data)
{
    const char *label = "build program";
    int64_t start_ns = tracer_begin_build(label);
    cl_int status = next.clBuildProgram(program, device_count, devices, options, done, data);
    tracer_end_build(label, start_ns, status != CL_SUCCESS);
    if (status != CL_INVALID_OPERATION) // Then its kernels, of an earlier build, are still in use.
        programs_note_build(program, options, 0, NULL);
    return status;
}

cl_int hook_clCompileProgram(cl_program program, cl_uint device_count, const cl_device_id *devices,
                             const char *options, cl_uint count, const cl_program *headers,
                             const char **names, BuildCallback done, void *data)
{
    const char *label = "compile program";
    int64_t start_ns = tracer_begin_build(label);
    cl_int status = next.clCompileProgram(program, device_count, devices, options, count, headers,
                                          names, done, data);
    tracer_end_build(label, start_ns, status != CL_SUCCESS);
    if (status != CL_INVALID_OPERATION)
        programs_note_build(program, options, 0, NULL);
    return status;
}

cl_program hook_clLinkProgram(cl_context context, cl_uint device_count, const cl_device_id *devices,
                              const char *options, cl_uint count, const cl_program *programs,
                              BuildCallback done, void *data, cl_int *error)
{
    const char *label = "link program";
    cl_int status = CL_SUCCESS;
    error = error ? error : &status;
    int64_t start_ns = tracer_begin_build(label);
    cl_program linked = next.clLinkProgram(context, device_count, devices, options, count, programs,
                                           done, data, error);
    tracer_end_build(label, start_ns, *error != CL_SUCCESS);
    if (linked)
        programs_note_build(linked, options, count, programs);
    return linked;
}

// A driver that compiles late must finish before it can give a binary: PoCL's then takes seconds.
cl_int hook_clGetProgramInfo(cl_program program, INFO_PARAMETERS)
{
    if (what != CL_PROGRAM_BINARY_SIZES && what != CL_PROGRAM_BINARIES)
        return next.clGetProgramInfo(program, INFO_ARGUMENTS);
    const char *label = "get program binary";
    int64_t start_ns = tracer_begin_build(label);
    cl_int status = next.clGetProgramInfo(program, INFO_ARGUMENTS);
    if (system_now_ns() - start_ns >= LEAST_COMPILE_NS)
        tracer_end_build(label, start_ns, status != CL_SUCCESS);
    else
        tracer_cancel_build();
    return status;
}

cl_int hook_clFlush(cl_command_queue queue)
{
    int64_t time_ns = system_now_ns();
    tracer_lock();
    Lane *lane = queues_lane(queue);
    if (lane)
        lanes_note_flush(lane, time_ns);
    tracer_unlock();
    return next.clFlush(queue);
}

cl_int hook_clFinish(cl_command_queue queue)
{
    Wait wait;
    int64_t start_ns = system_now_ns();
    tracer_lock();
    tracer_begin_wait(&wait, queues_lane(queue), start_ns);
    tracer_unlock();
    cl_int status = next.clFinish(queue);
    tracer_end_wait(&wait, "finish", status == CL_SUCCESS, true, system_now_ns());
    return status;
}

static bool are_all_of(cl_command_queue queue, cl_uint count, const cl_event *events)
{
    while (count--) {
        cl_command_queue its = NULL;
        next.clGetEventInfo(events[count], CL_EVENT_COMMAND_QUEUE, sizeof its, &its, NULL);
        if (its != queue)
            return false;
    }
    return true;
}

cl_int hook_clWaitForEvents(cl_uint count, const cl_event *events)
{
    Wait wait;
    int64_t start_ns = system_now_ns();
    tracer_lock();
    // A wait for a queue's latest command is as good as clFinish.
    void *queue = NULL;
    Lane *lane = lanes_ending_with(events && count ? events[count - 1] : NULL, &queue);
    tracer_begin_wait(&wait, lane, start_ns);
    tracer_unlock();
    cl_int status = next.clWaitForEvents(count, events);
    int64_t end_ns = system_now_ns();
    bool telling = status == CL_SUCCESS &&
                   (!tracer_may_show_stall(&wait, end_ns) || are_all_of(queue, count, events));
    tracer_end_wait(&wait, "wait for events", telling, false, end_ns);
    return status;
}

cl_event hook_clCreateUserEvent(cl_context context, cl_int *error)
{
    cl_event event = next.clCreateUserEvent(context, error);
    tracer_lock();
    lanes_note_user_event(event);
    tracer_unlock();
    return event;
}

cl_int hook_clSetUserEventStatus(cl_event event, cl_int status)
{
    int64_t time_ns = system_now_ns();
    tracer_lock();
    stalls_note_user_event_end(time_ns);
    tracer_unlock();
    return next.clSetUserEventStatus(event, status);
}

// On Intel's driver, asking about an event runs its callbacks on the asking thread, and on any
// driver releasing one can run a destructor's. The program may hold the lock that they take. So
// before it sets a callback, asking and releasing are left to the watcher. Threads that are at it
// then cannot be held up by a callback, since there is none yet.
#define USED(...)
#define SETS_CALLBACK(slot, name, parameters, arguments)                                           \
    cl_int hook_##name parameters                                                                  \
    {                                                                                              \
        pending_leave_to_watcher();                                                                \
        return next.name arguments;                                                                \
    }
#include "calls.def"
