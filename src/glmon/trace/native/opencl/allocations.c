// Hooks for the calls that make and free device memory.
#include "layer.h"

// Only the driver knows how it has laid such an object out.
static void note_object(cl_mem object, const char *kind)
{
    size_t size = 0;
    if (object)
        next.clGetMemObjectInfo(object, CL_MEM_SIZE, sizeof size, &size, NULL);
    tracer_note_allocation(object, kind, size);
}

static void note_image(cl_mem image, const struct _cl_image_desc *description)
{
    cl_mem owner = image ? ((const ImageDescription *)description)->owner : NULL;
    if (owner)
        tracer_note_view(image, owner);
    else
        note_object(image, "image");
}

#define USED(...)
#define ALLOCATES(slot, name, note, parameters, arguments)                                         \
    cl_mem hook_##name parameters                                                                  \
    {                                                                                              \
        cl_mem made = next.name arguments;                                                         \
        note;                                                                                      \
        return made;                                                                               \
    }
#include "calls.def"

cl_int hook_clRetainMemObject(cl_mem object)
{
    tracer_note_retain(object);
    return next.clRetainMemObject(object);
}

cl_int hook_clReleaseMemObject(cl_mem object)
{
    tracer_note_release(object);
    return next.clReleaseMemObject(object);
}

void *hook_clSVMAlloc(cl_context context, cl_ulong flags, size_t size, cl_uint alignment)
{
    void *memory = next.clSVMAlloc(context, flags, size, alignment);
    if (!memory) // It has no error code.
        tracer_note_failure(&(Failure){.call = "clSVMAlloc", .name = "NULL"});
    tracer_note_allocation(memory, "SVM", size);
    return memory;
}

void hook_clSVMFree(cl_context context, void *memory)
{
    tracer_note_release(memory);
    next.clSVMFree(context, memory);
}

// With a callback, it is that which frees them.
cl_int hook_clEnqueueSVMFree(cl_command_queue queue, cl_uint count, void **pointers,
                             void (*callback)(cl_command_queue, cl_uint, void **, void *),
                             void *data, EVENT_PARAMETERS)
{
    if (callback) // See SETS_CALLBACK in host_calls.c.
        pending_leave_to_watcher();
    for (cl_uint index = 0; !callback && pointers && index < count; index++)
        tracer_note_release(pointers[index]);
    return next.clEnqueueSVMFree(queue, count, pointers, callback, data, EVENT_ARGUMENTS);
}
