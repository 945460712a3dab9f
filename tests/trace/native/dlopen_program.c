// Loads the loader by the name given, as hashcat and OpenCV do; launches 7 kernels; and unloads it
// while they are pending.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <unistd.h>

#define CALL(name) ((__typeof__(&name))dlsym(loader, #name))

int main(int count, char **words)
{
    void *loader = count == 2 ? dlopen(words[1], RTLD_NOW) : NULL;
    cl_platform_id platform;
    cl_device_id device;
    if (!loader || CALL(clGetPlatformIDs)(1, &platform, NULL) != CL_SUCCESS)
        return 1;
    CALL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = CALL(clCreateContext)(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = CALL(clCreateCommandQueue)(context, device, 0, NULL);
    const char *source = "kernel void loaded() {}";
    cl_program program = CALL(clCreateProgramWithSource)(context, 1, &source, NULL, NULL);
    CALL(clBuildProgram)(program, 0, NULL, "", NULL, NULL);
    cl_kernel kernel = CALL(clCreateKernel)(program, "loaded", NULL);
    cl_int status = CL_SUCCESS;
    for (int launch = 0; launch < 7 && status == CL_SUCCESS; launch++)
        status = CALL(clEnqueueNDRangeKernel)(queue, kernel, 1, 0, &(size_t){1}, 0, 0, 0, 0);
    CALL(clFlush)(queue);
    dlclose(loader);
    usleep(100000); // Long enough for the layer's thread to call into what was unloaded.
    return status != CL_SUCCESS;
}
