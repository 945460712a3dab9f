// What each program was built from, as a digest; and what the driver tells of a build.
#include "layer.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_PROGRAMS = 1 << 16, MAX_DEVICES = 64 };

// An entry outlives its program, because the program's kernels do. It is never freed: a new program
// at the same address takes it over.
typedef struct Program {
    struct Program *chain;
    cl_program handle;
    uint64_t source, built;
} Program;

static Program *programs[1024];
static uint32_t program_count;

// Needs the lock. Returns a blank one if it is not known, or there is no room.
static Program *find(cl_program handle, bool may_add)
{
    static Program unknown;
    Program **link = &programs[hash_address(handle) % COUNT(programs)];
    while (*link && (*link)->handle != handle)
        link = &(*link)->chain;
    if (!*link && may_add && program_count < MAX_PROGRAMS && (*link = malloc(sizeof **link))) {
        **link = (Program){.handle = handle};
        program_count++;
    }
    unknown = (Program){0};
    return *link ? *link : &unknown;
}

static cl_program remember(cl_program handle, uint64_t source)
{
    tracer_lock();
    Program *program = find(handle, handle != NULL);
    program->source = program->built = source;
    tracer_unlock();
    return handle;
}

// The driver has checked the arguments by the time that these read them.

cl_program hook_clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts,
                                          const size_t *sizes, cl_int *error)
{
    cl_program program = next.clCreateProgramWithSource(context, count, texts, sizes, error);
    uint64_t digest = 1;
    for (cl_uint index = 0; program && index < count; index++)
        digest = digest_of(digest, texts[index],
                           sizes && sizes[index] ? sizes[index] : strlen(texts[index]));
    return remember(program, digest);
}

cl_program hook_clCreateProgramWithBinary(cl_context context, cl_uint count,
                                          const cl_device_id *devices, const size_t *sizes,
                                          const unsigned char **binaries, cl_int *statuses,
                                          cl_int *error)
{
    cl_program program =
        next.clCreateProgramWithBinary(context, count, devices, sizes, binaries, statuses, error);
    return remember(program, program ? digest_of(1, binaries[0], sizes[0]) : 0);
}

cl_program hook_clCreateProgramWithIL(cl_context context, const void *code, size_t size,
                                      cl_int *error)
{
    cl_program program = next.clCreateProgramWithIL(context, code, size, error);
    return remember(program, program ? digest_of(1, code, size) : 0);
}

cl_program hook_clCreateProgramWithBuiltInKernels(cl_context context, cl_uint count,
                                                  const cl_device_id *devices, const char *names,
                                                  cl_int *error)
{
    return remember(next.clCreateProgramWithBuiltInKernels(context, count, devices, names, error),
                    1);
}

void programs_note_build(cl_program handle, const char *options, cl_uint input_count,
                         const cl_program *inputs)
{
    tracer_lock();
    uint64_t digest = input_count ? 1 : find(handle, false)->source;
    for (cl_uint index = 0; index < input_count; index++)
        digest = digest_of(digest, &find(inputs[index], false)->built, sizeof digest);
    if (digest && options)
        digest = digest_of(digest, options, strlen(options));
    find(handle, input_count)->built = digest;
    tracer_unlock();
}

static cl_program program_of(cl_kernel kernel)
{
    cl_program program = NULL;
    next.clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof program, &program, NULL);
    return program;
}

uint64_t programs_digest(cl_program handle)
{
    tracer_lock();
    uint64_t digest = find(handle, false)->built;
    tracer_unlock();
    return digest;
}

uint64_t programs_kernel_build(void *kernel)
{
    return programs_digest(program_of(kernel));
}

// For the caller to free; or NULL.
static char *ask_text(cl_program program, cl_device_id device, cl_uint what)
{
    size_t size = 0;
    if (next.clGetProgramBuildInfo(program, device, what, 0, NULL, &size) != CL_SUCCESS)
        return NULL;
    char *text = calloc(1, size + 1);
    if (text)
        next.clGetProgramBuildInfo(program, device, what, size, text, NULL);
    return text;
}

char *programs_failed_log(void *program, char **options)
{
    cl_device_id devices[MAX_DEVICES];
    size_t size = 0;
    if (next.clGetProgramInfo(program, CL_PROGRAM_DEVICES, sizeof devices, devices, &size) != 0)
        return NULL;
    // That of the device that it failed for, or else of the last.
    for (size_t index = 0, count = MIN(size, sizeof devices) / sizeof *devices; index < count;
         index++) {
        cl_int status = 0;
        next.clGetProgramBuildInfo(program, devices[index], CL_PROGRAM_BUILD_STATUS, sizeof status,
                                   &status, NULL);
        if (status == CL_BUILD_ERROR || index == count - 1) {
            *options = ask_text(program, devices[index], CL_PROGRAM_BUILD_OPTIONS);
            return ask_text(program, devices[index], CL_PROGRAM_BUILD_LOG);
        }
    }
    return NULL;
}

// Takes answers of either width, as this is little-endian.
static int64_t ask_number(cl_kernel kernel, cl_device_id device, cl_uint what, size_t size)
{
    int64_t number = 0;
    bool told = next.clGetKernelWorkGroupInfo(kernel, device, what, size, &number, NULL) == 0;
    return told ? number : -1;
}

// The number that comes just before `words` in the text, or -1.
static int64_t number_before(const char *text, const char *words)
{
    const char *end = strstr(text, words), *start = end;
    while (start && start > text && start[-1] >= '0' && start[-1] <= '9')
        start--;
    return start == end ? -1 : (int64_t)strtoul(start, NULL, 10);
}

// NVIDIA's driver tells only in the log of a build with -cl-nv-verbose.
static void read_nvidias_log(cl_kernel kernel, char *log, RingBuild *build)
{
    static const char HEADING[] = "entry function '";
    char *name = driver_kernel_name(kernel), *part = log;
    while (name && (part = strstr(part, HEADING))) {
        part += strlen(HEADING);
        if (strncmp(part, name, strlen(name)) != 0 || part[strlen(name)] != '\'')
            continue;
        char *later = strstr(part, HEADING);
        if (later)
            *later = '\0';
        build->registers = number_before(part, " registers");
        build->spill_bytes = number_before(part, " bytes spill stores");
        break;
    }
    free(name);
}

char *programs_describe_build(void *kernel, const void *its_device, RingBuild *build)
{
    cl_device_id device = (cl_device_id)its_device;
    cl_program program = program_of(kernel);
    build->local_memory_bytes = ask_number(kernel, device, CL_KERNEL_LOCAL_MEM_SIZE, 8);
    build->private_memory_bytes = ask_number(kernel, device, CL_KERNEL_PRIVATE_MEM_SIZE, 8);
    build->work_group_multiple =
        ask_number(kernel, device, CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE, sizeof(size_t));
    build->largest_work_group =
        ask_number(kernel, device, CL_KERNEL_WORK_GROUP_SIZE, sizeof(size_t));
    // Only of their own driver: another may tell the program of a question that it does not know.
    if (driver_platform_is(device, "Intel(R) OpenCL") && !driver_is_cpu(device)) {
        build->spill_bytes = ask_number(kernel, device, CL_KERNEL_SPILL_MEM_SIZE_INTEL, 8);
        build->registers = ask_number(kernel, device, KERNEL_REGISTER_COUNT_INTEL, 4);
    }
    char *options = ask_text(program, device, CL_PROGRAM_BUILD_OPTIONS);
    char *log = driver_platform_is(device, "NVIDIA CUDA")
                    ? ask_text(program, device, CL_PROGRAM_BUILD_LOG)
                    : NULL;
    if (log)
        read_nvidias_log(kernel, log, build);
    free(log);
    return options;
}
