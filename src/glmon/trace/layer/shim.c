// A stand-in for libOpenCL.so.1 that puts the layer in front of a loader that ignores layers.
//
// Each process passes its calls to the loader that it would have had without the shim, and sees
// only the calls that this loader has. The shim also depends on REAL_LOADER, the loader that glmon
// expected, so that the dynamic linker finds a vendor's own additions there.
#include "shim.h"

#ifdef __GLIBC__
#include <pthread.h>

enum { SLOTS = 149 }; // Of a dispatch table, as of OpenCL 3.0.
enum { INVALID_OPERATION = -59 };

enum {
#define CALL(result, name, ...) INDEX_##name,
#include "shim.def"
    CALL_COUNT
};

static const char *const NAMES[CALL_COUNT] = {
#define CALL(result, name, ...) #name,
#include "shim.def"
};

static void *loader;
static Function loaders_calls[CALL_COUNT], traced_calls[CALL_COUNT];
static _Thread_local bool starting;

static void adopt_loader(bool needed_now)
{
    if (!loader && (loader = shim_open_loader(needed_now))) {
        void *shim = dlopen(shim_object()->l_name, RTLD_LAZY | RTLD_NOLOAD);
        for (int index = 0; index < CALL_COUNT; index++) {
            loaders_calls[index] = (Function)dlsym(loader, NAMES[index]);
            if (!loaders_calls[index] && shim)
                shim_withdraw(shim, NAMES[index]);
        }
    }
    dlerror(); // What was looked for and not found is no error of the program's.
}

__attribute__((constructor)) static void adopt_loader_before_the_program_looks(void)
{
    adopt_loader(false);
}

static void put_layer_in_front(void)
{
    // Apart, or the clInitLayer of the user's own layer would be bound to this one's.
    void *layer = shim_open_beside(LAYER, RTLD_LAZY | RTLD_LOCAL);
    cl_int (*start_layer)(cl_uint, const Function *, cl_uint *, const Function **) =
        layer ? dlsym(layer, "clInitLayer") : NULL;
    dlerror();
    if (!start_layer || !loaders_calls[INDEX_clGetPlatformIDs])
        return;

    static Function below[SLOTS];
#define USED(slot, result, name, parameters) below[slot] = loaders_calls[INDEX_##name];
#include "calls.def"
    // The drivers start first, as they do under a loader that takes layers.
    cl_uint count;
    ((cl_int(*)(cl_uint, cl_platform_id *, cl_uint *))below[0])(0, NULL, &count);
    const Function *hooks;
    if (start_layer(SLOTS, below, &count, &hooks) != CL_SUCCESS)
        return;
#define USED(slot, result, name, parameters) traced_calls[INDEX_##name] = hooks[slot];
#include "calls.def"
}

static void start(void)
{
    starting = true;
    adopt_loader(true);
    if (loader && !shim_loader_takes_layers(loader))
        put_layer_in_front();
    starting = false;
}

static Function target(int index)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (starting) // A driver is calling OpenCL as it loads.
        return loaders_calls[index];
    pthread_once(&once, start);
    return traced_calls[index] ? traced_calls[index] : loaders_calls[index];
}

// For glmon doctor, which otherwise sees only the shim.
EXPORT const char *glmon_loader_behind_shim(void)
{
    adopt_loader(true);
    return loader ? ((struct link_map *)loader)->l_name : NULL;
}

typedef void *P;
typedef cl_uint U;
typedef cl_ulong L;
typedef cl_int *E;

// EACH(f, P, U, E) is f(P, 3), f(U, 2), f(E, 1).
#define EACH_1(f, type) f(type, 1)
#define EACH_2(f, type, ...) f(type, 2), EACH_1(f, __VA_ARGS__)
#define EACH_3(f, type, ...) f(type, 3), EACH_2(f, __VA_ARGS__)
#define EACH_4(f, type, ...) f(type, 4), EACH_3(f, __VA_ARGS__)
#define EACH_5(f, type, ...) f(type, 5), EACH_4(f, __VA_ARGS__)
#define EACH_6(f, type, ...) f(type, 6), EACH_5(f, __VA_ARGS__)
#define EACH_7(f, type, ...) f(type, 7), EACH_6(f, __VA_ARGS__)
#define EACH_8(f, type, ...) f(type, 8), EACH_7(f, __VA_ARGS__)
#define EACH_9(f, type, ...) f(type, 9), EACH_8(f, __VA_ARGS__)
#define EACH_10(f, type, ...) f(type, 10), EACH_9(f, __VA_ARGS__)
#define EACH_11(f, type, ...) f(type, 11), EACH_10(f, __VA_ARGS__)
#define EACH_12(f, type, ...) f(type, 12), EACH_11(f, __VA_ARGS__)
#define EACH_13(f, type, ...) f(type, 13), EACH_12(f, __VA_ARGS__)
#define EACH_14(f, type, ...) f(type, 14), EACH_13(f, __VA_ARGS__)
#define FIFTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, chosen, ...) chosen
#define EACH(f, ...)                                                                               \
    FIFTEENTH(__VA_ARGS__, EACH_14, EACH_13, EACH_12, EACH_11, EACH_10, EACH_9, EACH_8, EACH_7,    \
              EACH_6, EACH_5, EACH_4, EACH_3, EACH_2, EACH_1, )                                    \
    (f, __VA_ARGS__)
#define PARAMETER(type, number) type argument_##number
#define ARGUMENT(type, number) argument_##number

// What each kind of call returns, and what it returns if the loader lacks it. Only a program that
// could not have started without the shim gets so far.
#define STATUS_TYPE cl_int
#define STATUS_REFUSAL INVALID_OPERATION
#define OBJECT_TYPE void *
#define OBJECT_REFUSAL refuse_object(argument_1)
#define POINTER_TYPE void *
#define POINTER_REFUSAL NULL
#define NOTHING_TYPE void
#define NOTHING_REFUSAL (void)0

static void *refuse_object(cl_int *error)
{
    if (error)
        *error = INVALID_OPERATION;
    return NULL;
}

#define CALL(result, name, ...)                                                                    \
    EXPORT result##_TYPE name(EACH(PARAMETER, __VA_ARGS__))                                        \
    {                                                                                              \
        __typeof__(&name) function = (__typeof__(&name))target(INDEX_##name);                      \
        return function ? function(EACH(ARGUMENT, __VA_ARGS__)) : result##_REFUSAL;                \
    }
#include "shim.def"
#endif
