// A program with one of each fault that glmon is to name. A comment marks each line to be named.
// Usage: planted_faults [SECONDS [crash | kernel-crash]]
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ITEMS = 4096, LEAKED = 256 << 10, MOVED = 96 << 20 };

static const char *GOOD = "kernel void scale(global float *x) { x[get_global_id(0)] *= FACTOR; }\n"
                          "kernel void wild(global float *x, long at) { x[at] = 1; }";
static const char *BAD = "kernel void broken(global float *x) {\n x[0] = secret_name * 2;\n}";

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_mem data;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static cl_kernel new_kernel(const char *name, const char *options)
{
    cl_program program = clCreateProgramWithSource(context, 1, &GOOD, NULL, NULL);
    clBuildProgram(program, 0, NULL, options, NULL, NULL); // good build
    cl_kernel kernel = clCreateKernel(program, name, NULL);
    clSetKernelArg(kernel, 0, sizeof data, &data);
    clReleaseProgram(program);
    return kernel;
}

static void warm_up(cl_kernel kernel)
{
    nvtxRangePushA("warm-up");
    cl_program broken = clCreateProgramWithSource(context, 1, &BAD, NULL, NULL);
    clBuildProgram(broken, 0, NULL, "-DWHY=1", NULL, NULL); // failed build
    size_t items = ITEMS, odd = 7;
    for (int round = 0; round < 3; round++)
        clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &odd, 0, NULL, NULL); // bad size
    for (int round = 0; round < 5; round++)
        clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL); // first launch
    clFinish(queue);
    nvtxRangePop();
}

static int work(cl_kernel kernel, double seconds)
{
    size_t items = ITEMS;
    void *host = calloc(MOVED, 1);
    cl_mem large = clCreateBuffer(context, CL_MEM_READ_WRITE, MOVED, NULL, NULL);
    int steps = 0;
    for (double start = now(); steps < 30 || now() - start < seconds; steps++) {
        nvtxRangePushA("steady");
        clCreateBuffer(context, CL_MEM_READ_WRITE, LEAKED, NULL, NULL); // leak
        clReleaseMemObject(clCreateBuffer(context, CL_MEM_READ_WRITE, LEAKED, NULL, NULL));
        clEnqueueWriteBuffer(queue, large, CL_TRUE, 0, MOVED, host, 0, NULL, NULL); // slow transfer
        clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL); // later launch
        clFinish(queue);                                                             // wait
        nvtxRangePop();
    }
    clReleaseMemObject(large);
    free(host);
    return steps;
}

int main(int count, char **words)
{
    cl_platform_id platform;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ACCELERATOR, 1, &device, NULL); // probing
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, 0, NULL);
    data = clCreateBuffer(context, CL_MEM_READ_WRITE, ITEMS * 4, NULL, NULL); // held
    cl_kernel first = new_kernel("scale", "-DFACTOR=2"), later = new_kernel("scale", "-DFACTOR=3");
    cl_kernel wild = new_kernel("wild", "-DFACTOR=2");
    warm_up(first);
    printf("%d steps\n", work(later, count > 1 ? atof(words[1]) : 0));
    fflush(stdout);

    const char *ending = count > 2 ? words[2] : "";
    if (strcmp(ending, "kernel-crash") == 0) {
        size_t one = 1;
        clSetKernelArg(wild, 1, sizeof(cl_long), &(cl_long){1LL << 44});
        clEnqueueNDRangeKernel(queue, wild, 1, NULL, &one, NULL, 0, NULL, NULL); // kernel crash
        clFinish(queue);
    }
    volatile int *volatile nowhere = NULL;
    if (strcmp(ending, "crash") == 0)
        *nowhere = 1; // host crash
    return 0;
}
