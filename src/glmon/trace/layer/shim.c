// A stand-in for libOpenCL.so.1 that puts the layer in front of a loader that ignores layers.
//
// It defines only the calls that the layer hooks. It depends on REAL_LOADER, a link to the loader
// that it replaces, and the dynamic linker finds all other calls there.
#include "opencl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

enum { SLOTS = 149 }; // As of OpenCL 3.0.

cl_int clInitLayer(cl_uint count, const Function *target, cl_uint *count_out,
                   const Function **table_out);

static Function loaders_table[SLOTS];
static const Function *layers_table = loaders_table;
static _Thread_local bool starting;

static void start(void)
{
    void *loader = dlopen(REAL_LOADER, RTLD_LAZY);
#define USED(slot, result, name, parameters) loaders_table[slot] = (Function)dlsym(loader, #name);
#include "calls.def"
    dlerror(); // A call that this loader lacks is no error of the program's.

    // If the loader takes layers after all, it must take this one first. The layer then calls
    // the drivers directly, and no command passes through it twice.
    cl_uint count;
    starting = true;
    ((cl_int(*)(cl_uint, cl_platform_id *, cl_uint *))loaders_table[0])(0, NULL, &count);
    starting = false;
    clInitLayer(SLOTS, loaders_table, &count, &layers_table);
}

static const Function *table(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (starting) // A driver is calling OpenCL as it loads.
        return loaders_table;
    pthread_once(&once, start);
    return layers_table;
}

#define USED(...)
#define HOOKED(slot, result, name, parameters, arguments)                                          \
    EXPORT result name parameters                                                                  \
    {                                                                                              \
        return ((result(*) parameters)table()[slot])arguments;                                     \
    }
#include "calls.def"
