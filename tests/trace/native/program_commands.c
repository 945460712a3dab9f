// Scenarios for the commands that are not kernels, and for what a program can see of the layer.
#include "program.h"

#define NO_EVENTS 0, NULL, NULL

static char host[1 << 16];
static const size_t origin[3], region[] = {8, 4, 1};

SCENARIO(buffers)
{
    cl_mem other = MADE(clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof host, NULL, &error));
    CHECK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, 1000, host, NO_EVENTS));
    CHECK(clEnqueueFillBuffer(queue, buffer, "x", 1, 0, 4000, NO_EVENTS));
    CHECK(clEnqueueCopyBuffer(queue, buffer, other, 0, 0, 3000, NO_EVENTS));
    CHECK(clEnqueueReadBuffer(queue, other, CL_TRUE, 0, 2000, host, NO_EVENTS));
    check(host[1999] != 'x', "the data");
    CHECK(clEnqueueWriteBufferRect(queue, buffer, CL_FALSE, origin, origin, region, 0, 0, 0, 0,
                                   host, NO_EVENTS));
    CHECK(clEnqueueCopyBufferRect(queue, buffer, other, origin, origin, region, 0, 0, 0, 0,
                                  NO_EVENTS));
    CHECK(clEnqueueReadBufferRect(queue, other, CL_FALSE, origin, origin, region, 0, 0, 0, 0, host,
                                  NO_EVENTS));
    void *mapped =
        clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 0, 5000, NO_EVENTS, NULL);
    CHECK(clEnqueueUnmapMemObject(queue, buffer, mapped, NO_EVENTS));
    cl_event event;
    CHECK(clEnqueueMigrateMemObjects(queue, 1, &buffer, 0, 0, NULL, &event));
    CHECK(clWaitForEvents(1, &event));
}

static cl_mem new_image(void)
{
    cl_image_format format = {CL_RGBA, CL_FLOAT};
    cl_image_desc shape = {
        .image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 16, .image_height = 16};
    return MADE(clCreateImage(context, CL_MEM_READ_WRITE, &format, &shape, NULL, &error));
}

SCENARIO(images)
{
    cl_mem image = new_image(), other = new_image();
    size_t row;
    CHECK(clEnqueueWriteImage(queue, image, CL_FALSE, origin, region, 0, 0, host, NO_EVENTS));
    CHECK(clEnqueueFillImage(queue, image, host, origin, region, NO_EVENTS));
    CHECK(clEnqueueCopyImage(queue, image, other, origin, origin, region, NO_EVENTS));
    CHECK(clEnqueueCopyImageToBuffer(queue, image, buffer, origin, region, 0, NO_EVENTS));
    CHECK(clEnqueueCopyBufferToImage(queue, buffer, image, 0, origin, region, NO_EVENTS));
    CHECK(clEnqueueReadImage(queue, image, CL_FALSE, origin, region, 0, 0, host, NO_EVENTS));
    MADE(clEnqueueMapImage(queue, image, CL_FALSE, CL_MAP_READ, origin, region, &row, NULL,
                           NO_EVENTS, &error));
    CHECK(clFinish(queue));
}

SCENARIO(svm)
{
    char *memory = clSVMAlloc(context, CL_MEM_READ_WRITE, 4096, 0);
    CHECK(clEnqueueSVMMemFill(queue, memory, "x", 1, 4096, NO_EVENTS));
    CHECK(clEnqueueSVMMemcpy(queue, CL_FALSE, host, memory, 1024, NO_EVENTS));
    CHECK(clEnqueueSVMMap(queue, CL_FALSE, CL_MAP_READ, memory, 2048, NO_EVENTS));
    CHECK(clEnqueueSVMUnmap(queue, memory, NO_EVENTS));
    CHECK(clEnqueueSVMMigrateMem(queue, 1, &(const void *){memory}, NULL, 0, NO_EVENTS));
    CHECK(clFinish(queue));
}

SCENARIO(opengl_and_usm)
{
    clEnqueueMemcpyINTEL_fn copy = extension("clEnqueueMemcpyINTEL");
    clEnqueueMemFillINTEL_fn fill = extension("clEnqueueMemFillINTEL");
    CHECK(clEnqueueAcquireGLObjects(queue, 1, &buffer, NO_EVENTS));
    CHECK(clEnqueueReleaseGLObjects(queue, 1, &buffer, NO_EVENTS));
    CHECK(fill(queue, host, "x", 1, 700, NO_EVENTS));
    CHECK(copy(queue, CL_TRUE, host, host + 1000, 600, NO_EVENTS));
}

// 5 replays of a buffer that holds one long kernel.
SCENARIO(command_buffer)
{
    clCreateCommandBufferKHR_fn create = extension("clCreateCommandBufferKHR");
    clCommandNDRangeKernelKHR_fn record = extension("clCommandNDRangeKernelKHR");
    clFinalizeCommandBufferKHR_fn finalize = extension("clFinalizeCommandBufferKHR");
    clEnqueueCommandBufferKHR_fn replay = extension("clEnqueueCommandBufferKHR");
    cl_command_buffer_khr commands = MADE(create(1, &queue, NULL, &error));
    CHECK(record(commands, NULL, NULL, new_kernel("spin_0", 3000000), 1, NULL, &(size_t){1}, NULL,
                 0, NULL, NULL, NULL));
    CHECK(finalize(commands));
    for (int count = 0; count < 5; count++) {
        CHECK(replay(0, NULL, commands, NO_EVENTS));
        CHECK(clFinish(queue));
    }
}

SCENARIO(compile_and_link)
{
    const char *source = "kernel void nothing() {}";
    cl_program part = MADE(clCreateProgramWithSource(context, 1, &source, NULL, &error));
    CHECK(clCompileProgram(part, 0, NULL, "", 0, NULL, NULL, NULL, NULL));
    MADE(clLinkProgram(context, 0, NULL, "", 1, &part, NULL, NULL, &error));
}

static void print_what_shows(cl_command_queue on)
{
    cl_ulong properties = 0, list[8] = {0}, stamp;
    size_t size = 0;
    CHECK(clGetCommandQueueInfo(on, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL));
    cl_int status = clGetCommandQueueInfo(on, CL_QUEUE_PROPERTIES_ARRAY, sizeof list, list, &size);
    printf("properties %lu; list %d %zu %lu %lu; ", properties, status, size, list[0], list[1]);

    cl_event event;
    CHECK(clEnqueueNDRangeKernel(on, new_kernel("spin_0", 0), 1, NULL, &(size_t){1}, NULL, 0, NULL,
                                 &event));
    CHECK(clFinish(on));
    CHECK(clReleaseCommandQueue(on));
    status = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof stamp, &stamp, NULL);
    printf("profiling %d\n", status);
    CHECK(clReleaseEvent(event));
}

// Prints all that could give forced profiling away, for 6 kinds of queue.
SCENARIO(inspect_queues)
{
    const cl_ulong lists[][3] = {
        {CL_QUEUE_PROPERTIES, 0, 0},
        {CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0},
        {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0},
    };
    print_what_shows(new_queue(0));
    print_what_shows(new_queue(CL_QUEUE_PROFILING_ENABLE));
    for (int index = 0; index < 4; index++) {
        const cl_ulong *list = index < 3 ? lists[index] : NULL;
        print_what_shows(
            MADE(clCreateCommandQueueWithProperties(context, devices[0], list, &error)));
    }
}

// As programs written for OpenCL 1.0 do.
SCENARIO(turn_profiling_on)
{
    cl_ulong earlier;
    CHECK(clSetCommandQueueProperty(queue, CL_QUEUE_PROFILING_ENABLE, CL_TRUE, &earlier));
    printf("earlier %lu; ", earlier);
    print_what_shows(queue);
}

// Prints the references to an event that the program holds, and how many events the driver has.
SCENARIO(event_references)
{
    long (*count_live_events)(void) = extension("clCountLiveEventsFAKE");
    cl_kernel kernel = new_kernel("spin_0", 0);
    cl_event event;
    cl_uint references;
    launch(queue, kernel, 20000);
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1}, NULL, 0, NULL, &event));
    CHECK(clFinish(queue));
    CHECK(clGetEventInfo(event, CL_EVENT_REFERENCE_COUNT, sizeof references, &references, NULL));
    CHECK(clReleaseEvent(event));
    printf("%u %ld\n", references, count_live_events());
}

SCENARIO(failed_build)
{
    const char *source = "kernel void broken() { no_such_call(); }";
    cl_program broken = MADE(clCreateProgramWithSource(context, 1, &source, NULL, &error));
    check(clBuildProgram(broken, 0, NULL, "", NULL, NULL) == CL_SUCCESS, "the failure");
}

// The first launch is cancelled, and a later one on its queue succeeds.
SCENARIO(failure_then_success)
{
    cl_event gate = MADE(clCreateUserEvent(context, &error));
    launch_after(queue, new_kernel("spin_0", 0), gate);
    CHECK(clSetUserEventStatus(gate, -5));
    launch(queue, new_kernel("spin_1", 0), 1);
    clFinish(queue);
}

SCENARIO(intel_usm)
{
    clDeviceMemAllocINTEL_fn allocate = extension("clDeviceMemAllocINTEL");
    clEnqueueMemsetINTEL_fn set = extension("clEnqueueMemsetINTEL");
    clEnqueueMemFillINTEL_fn fill = extension("clEnqueueMemFillINTEL");
    clEnqueueMemcpyINTEL_fn copy = clGetExtensionFunctionAddress("clEnqueueMemcpyINTEL");
    void *one = MADE(allocate(context, devices[0], NULL, 4096, 0, &error));
    void *other = MADE(allocate(context, devices[0], NULL, 4096, 0, &error));
    CHECK(fill(queue, one, "x", 1, 1000, NO_EVENTS));
    CHECK(set(queue, one, 0, 2000, NO_EVENTS));
    CHECK(copy(queue, CL_FALSE, other, one, 4096, NO_EVENTS));
    CHECK(clFinish(queue));
}

SCENARIO(wide_launch)
{
    size_t global[] = {(size_t)1 << 33, 3, ((size_t)5 << 32) + 1};
    CHECK(clEnqueueNDRangeKernel(queue, new_kernel("spin_0", 1000), 3, NULL, global, NULL,
                                 NO_EVENTS));
    CHECK(clFinish(queue));
}

// Enqueues a remapped command buffer 5 times, without naming its queue.
SCENARIO(remapped_command_buffer)
{
    clCreateCommandBufferKHR_fn create = extension("clCreateCommandBufferKHR");
    clEnqueueCommandBufferKHR_fn replay = extension("clEnqueueCommandBufferKHR");
    cl_command_buffer_khr (*remap)(cl_command_buffer_khr, cl_bool, cl_uint, cl_command_queue *,
                                   cl_uint, void *, void *, cl_int *) =
        extension("clRemapCommandBufferKHR");
    cl_command_queue other = new_queue(0);
    cl_command_buffer_khr original = MADE(create(1, &queue, NULL, &error));
    cl_command_buffer_khr remapped =
        MADE(remap(original, CL_TRUE, 1, &other, 0, NULL, NULL, &error));
    for (int count = 0; count < 5; count++)
        CHECK(replay(0, NULL, remapped, NO_EVENTS));
    CHECK(clFinish(other));
}
