#include "program.h"

#include <dlfcn.h>

cl_platform_id platform;
cl_device_id devices[2];
cl_context context;
cl_command_queue queue;
cl_mem buffer;
_Thread_local cl_int error;

static cl_program program;
static char **arguments;

void check(cl_int status, const char *what)
{
    if (status != CL_SUCCESS) {
        fprintf(stderr, "%s gave %d\n", what, status);
        exit(1);
    }
}

long next_number(long otherwise)
{
    return *arguments ? atol(*arguments++) : otherwise;
}

cl_command_queue new_queue(cl_command_queue_properties properties)
{
    return MADE(clCreateCommandQueue(context, devices[0], properties, &error));
}

cl_kernel new_kernel(const char *name, cl_ulong length)
{
    cl_kernel kernel = MADE(clCreateKernel(program, name, &error));
    CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    CHECK(clSetKernelArg(kernel, 1, sizeof length, &length));
    return kernel;
}

void launch(cl_command_queue on, cl_kernel kernel, long count)
{
    while (count--)
        CHECK(clEnqueueNDRangeKernel(on, kernel, 1, NULL, &(size_t){1}, NULL, 0, NULL, NULL));
}

void launch_after(cl_command_queue on, cl_kernel kernel, cl_event gate)
{
    CHECK(clEnqueueNDRangeKernel(on, kernel, 1, NULL, &(size_t){1}, NULL, 1, &gate, NULL));
}

void *extension(const char *name)
{
    void *function = clGetExtensionFunctionAddressForPlatform(platform, name);
    check(!function, name);
    return function;
}

void pause_for_test(void)
{
    puts("paused");
    fflush(stdout);
    getchar();
}

static void set_up(void)
{
    const char *source = "#define SPIN(name) kernel void name(global float *out, ulong loops) {"
                         " float x = out[1];"
                         " for (ulong i = 0; i < loops; i++) x = x * 0.999f + 1;"
                         " out[0] = x; }\n"
                         "SPIN(spin_0) SPIN(spin_1) SPIN(spin_2) SPIN(spin_3)";
    cl_uint count;
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 2, devices, &count));
    context = MADE(clCreateContext(NULL, count > 1 ? 2 : 1, devices, NULL, NULL, &error));
    program = MADE(clCreateProgramWithSource(context, 1, &source, NULL, &error));
    CHECK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    buffer = MADE(clCreateBuffer(context, CL_MEM_READ_WRITE, 1 << 16, NULL, &error));
    queue = new_queue(0);
}

int main(int count, char **words)
{
    check(count < 2, "the command line");
    cl_int status = clGetPlatformIDs(1, &platform, NULL);
    if (strcmp(words[1], "only_platforms") == 0) {
        pause_for_test();
        return 0;
    }
    CHECK(status);
    char name[64];
    snprintf(name, sizeof name, "scenario_%s", words[1]);
    void (*scenario)(void) = dlsym(RTLD_DEFAULT, name);
    check(!scenario, name);
    arguments = words + 2;
    set_up();
    if (getenv("START_PAUSED"))
        pause_for_test();
    scenario();
    return 0;
}
