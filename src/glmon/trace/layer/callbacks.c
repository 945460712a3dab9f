#include "callbacks.h"

#include "layer.h"

static atomic_bool any_set;
static atomic_uint entered;

bool callbacks_enter(void)
{
    if (any_set)
        return false;
    entered++;
    if (!any_set)
        return true;
    entered--;
    return false;
}

void callbacks_leave(void)
{
    entered--;
}

void callbacks_forget(void)
{
    entered = 0;
}

// Those that have entered cannot be held up by a callback, since there is none yet.
static void before_setting(void)
{
    any_set = true;
    while (entered)
        sleep_ns(20 * MICROSECOND);
}

cl_int hook_clSetEventCallback(cl_event event, cl_int status,
                               void (*callback)(cl_event, cl_int, void *), void *data)
{
    before_setting();
    return next.clSetEventCallback(event, status, callback, data);
}

cl_int hook_clSetMemObjectDestructorCallback(cl_mem object, void (*callback)(cl_mem, void *),
                                             void *data)
{
    before_setting();
    return next.clSetMemObjectDestructorCallback(object, callback, data);
}

cl_int hook_clSetProgramReleaseCallback(cl_program program, BuildCallback callback, void *data)
{
    before_setting();
    return next.clSetProgramReleaseCallback(program, callback, data);
}

cl_int hook_clSetContextDestructorCallback(cl_context context, void (*callback)(cl_context, void *),
                                           void *data)
{
    before_setting();
    return next.clSetContextDestructorCallback(context, callback, data);
}

cl_int hook_clEnqueueSVMFree(cl_command_queue queue, cl_uint count, void **pointers,
                             void (*callback)(cl_command_queue, cl_uint, void **, void *),
                             void *data, EVENT_PARAMETERS)
{
    if (callback)
        before_setting();
    return next.clEnqueueSVMFree(queue, count, pointers, callback, data, EVENT_ARGUMENTS);
}
