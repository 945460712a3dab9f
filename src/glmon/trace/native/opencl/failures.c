// Stands in front of every call that can fail, and tells the core of those that do.
#include "layer.h"
#include "signatures.h"

#include <stdlib.h>
#include <string.h>

enum {
#define CALL(slot, result, name, ...) SLOT_##name = slot,
#include "signatures.def"
};

// The layer's hook for each call, or else the next layer's function.
static Function behind[SLOTS];

static const char *error_name(cl_int code)
{
    switch (code) {
#define ERROR(value, name)                                                                         \
    case value:                                                                                    \
        return #name;
#include "errors.def"
    default:
        return "an unknown error";
    }
}

// To find out what a driver has, a program asks for it and sees whether that fails.
static bool is_probing(const char *call, cl_int code)
{
    if (code == CL_PLATFORM_NOT_FOUND_KHR || code == CL_DEVICE_NOT_FOUND)
        return true;
    return strncmp(call, "clGet", strlen("clGet")) == 0 &&
           (code == CL_INVALID_VALUE || code == CL_INVALID_OPERATION ||
            code == CL_KERNEL_ARG_INFO_NOT_AVAILABLE || code == CL_INVALID_DEVICE_TYPE ||
            code == CL_INVALID_GL_SHAREGROUP_REFERENCE_KHR);
}

static Failure describe(const char *call, cl_int code)
{
    return (Failure){call, error_name(code), code, .probing = is_probing(call, code)};
}

cl_int failures_check(const char *call, cl_int status, cl_kernel kernel)
{
    if (status == CL_SUCCESS)
        return status;
    // The queue is checked first, so the kernel too may be no kernel.
    bool may_ask = status != CL_INVALID_KERNEL && status != CL_INVALID_COMMAND_QUEUE;
    char *name = kernel && may_ask ? driver_kernel_name(kernel) : NULL;
    Failure failure = describe(call, status);
    failure.kernel = name;
    tracer_note_failure(&failure);
    free(name);
    return status;
}

// `first` and `second` are the call's first arguments, and `made` is what it returned.
__attribute__((cold, noinline)) static void note(int slot, const char *call, cl_int code,
                                                 uintptr_t first, uintptr_t second, void *made)
{
    if (slot == SLOT_clSetKernelArg || slot == SLOT_clSetKernelArgSVMPointer) {
        failures_check(call, code, (cl_kernel)first);
        return;
    }
    Failure failure = describe(call, code);
    if (slot == SLOT_clCreateKernel && code == CL_INVALID_KERNEL_NAME)
        failure.kernel = (const char *)second;
    if (code == CL_BUILD_PROGRAM_FAILURE || code == CL_COMPILE_PROGRAM_FAILURE ||
        code == CL_INVALID_BUILD_OPTIONS || code == CL_INVALID_COMPILER_OPTIONS ||
        code == CL_LINK_PROGRAM_FAILURE) {
        bool is_build = slot == SLOT_clBuildProgram || slot == SLOT_clCompileProgram;
        failure.object = is_build ? (void *)first : slot == SLOT_clLinkProgram ? made : NULL;
        failure.read_log = failure.object ? programs_failed_log : NULL;
        failure.build = programs_digest(failure.object);
    }
    tracer_note_failure(&failure);
}

#define FIRST_TWO(first, second, ...) (uintptr_t) first, (uintptr_t)second
#define FIRST_TWO_OF(...) FIRST_TWO(__VA_ARGS__, 0, 0)
#define PASS_ON(slot, name, ...)                                                                   \
    ((__typeof__(&checked_##name))behind[slot])(EACH(ARGUMENT, __VA_ARGS__))

#define CHECK_STATUS(slot, name, ...)                                                              \
    static cl_int checked_##name(EACH(PARAMETER, __VA_ARGS__))                                     \
    {                                                                                              \
        cl_int status = PASS_ON(slot, name, __VA_ARGS__);                                          \
        if (status != CL_SUCCESS)                                                                  \
            note(slot, #name, status, FIRST_TWO_OF(EACH(ARGUMENT, __VA_ARGS__)), NULL);            \
        return status;                                                                             \
    }
// The last argument is where the error goes, which a program need not ask for.
#define CHECK_OBJECT(slot, name, ...)                                                              \
    static void *checked_##name(EACH(PARAMETER, __VA_ARGS__))                                      \
    {                                                                                              \
        cl_int status = CL_SUCCESS;                                                                \
        argument_1 = argument_1 ? argument_1 : &status;                                            \
        void *made = PASS_ON(slot, name, __VA_ARGS__);                                             \
        /* Not every driver writes it when all is well. Only a link can fail and give an object.   \
         */                                                                                        \
        if ((!made || slot == SLOT_clLinkProgram) && *argument_1 != CL_SUCCESS)                    \
            note(slot, #name, *argument_1, FIRST_TWO_OF(EACH(ARGUMENT, __VA_ARGS__)), made);       \
        return made;                                                                               \
    }
#define CHECK_POINTER(...)
#define CHECK_NOTHING(...)
#define CALL(slot, result, name, ...) CHECK_##result(slot, name, __VA_ARGS__)
#include "signatures.def"

#define STATUS_CHECKER(name) (Function) checked_##name
#define OBJECT_CHECKER(name) (Function) checked_##name
#define POINTER_CHECKER(name) NULL
#define NOTHING_CHECKER(name) NULL
static const Function CHECKERS[SLOTS] = {
#define CALL(slot, result, name, ...) [slot] = result##_CHECKER(name),
#include "signatures.def"
};

void failures_install(Function *table, cl_uint count, bool is_first_loader)
{
    for (cl_uint slot = 0; slot < MIN(count, SLOTS); slot++) {
        // A launch's hook checks for itself, which saves it a call and knows the kernel.
        bool checks_itself = slot == SLOT_clEnqueueNDRangeKernel || slot == SLOT_clEnqueueTask;
        // With no platform given, these go to the one that each loader has chosen for itself.
        bool is_loaders_own = slot <= SLOT_clGetDeviceIDs || slot == SLOT_clCreateContextFromType ||
                              slot == SLOT_clGetGLContextInfoKHR || slot == SLOT_clUnloadCompiler;
        if (is_first_loader)
            behind[slot] = table[slot];
        if (CHECKERS[slot] && table[slot] && behind[slot] && !checks_itself &&
            (is_first_loader || !is_loaders_own))
            table[slot] = CHECKERS[slot];
    }
}
