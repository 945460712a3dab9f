// Looks for a call of OpenCL 2.0 in each way that programs do, and then launches a kernel.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>

#pragma weak clCreateCommandQueueWithProperties

static void report(const char *way, int found)
{
    printf("%s: %s\n", way, found ? "present" : "absent");
}

int main(void)
{
    const char *name = "clCreateCommandQueueWithProperties", *source = "kernel void looked() {}";
    report("dlerror at the start", dlerror() != NULL);
    report("by handle", dlsym(dlopen("libOpenCL.so.1", RTLD_LAZY), name) != NULL);
    report("by dlerror", dlerror() == NULL);
    report("anywhere", dlsym(RTLD_DEFAULT, name) != NULL);
    report("weakly", clCreateCommandQueueWithProperties != NULL);

    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 0, NULL, "", NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "looked", NULL);
    return clEnqueueNDRangeKernel(queue, kernel, 1, 0, &(size_t){1}, 0, 0, 0, 0) || clFinish(queue);
}
