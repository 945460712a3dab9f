// The entry point that NVIDIA's drivers call as they start.
#include "client.h"
#include "linker.h"

#include <stdlib.h>

#define OPENCL_DRIVER "libnvidia-opencl"

// A toolkit's libraries may be anywhere, so they are known by name. The first gives way to that of
// the CUPTI in use, which may have any.
static const char *loaders[] = {
    "libcupti", "libcuda.so", "libcudart",   "libcupti",    "libcublas",   "libcudnn",
    "libcufft", "libcurand",  "libcusolver", "libcusparse", "libcutensor", "libnccl",
    "libnpp",   "libnvjpeg",  "libnvinfer",  "libnvshmem",  NULL};
// The last holds the code that torch.compile writes.
static const char *const BINDINGS[] = {"torch",    "triton",          "jax",  "cupy",
                                       "numba",    "pycuda",          "cuda", "nvtx",
                                       "tinygrad", "/torchinductor_", NULL};
// These tools take the driver's one place for a tool, and leave CUDA_INJECTION64_PATH as it is.
static const char *const OTHER_TOOLS[] = {"NV_SANITIZER_INJECTION_PORT_BASE",
                                          "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
                                          "NSYS_PROFILING_SESSION_ID"};

static void attach(void)
{
    for (size_t index = 0; index < COUNT(OTHER_TOOLS); index++) {
        if (getenv(OTHER_TOOLS[index])) {
            libraries_note("occupied");
            return;
        }
    }
    void *subscriber = NULL;
    void *cupti =
        libraries_bind_driver() ? libraries_subscribe(callbacks_receive, &subscriber) : NULL;
    if (!cupti)
        return;
    const char *file = strrchr(linker_path_of(nvidia.cuptiGetTimestamp), '/');
    loaders[0] = file ? file + 1 : loaders[0];
    const char *fault = !yielding_prepare(cupti, subscriber)
                            ? "the tracer could not make way for the program's profiler"
                        : !records_start() || !callbacks_enable(subscriber)
                            ? "it refused the tracer's callbacks"
                            : NULL;
    if (!fault) {
        libraries_forward_others();
        return;
    }
    callbacks_stop();
    records_stop();
    nvidia.cuptiUnsubscribe(subscriber);
    libraries_note_unusable(fault);
}

static void start(void)
{
    static atomic_bool has_started;
    if (atomic_exchange(&has_started, true))
        return;
    SHIELD_THREAD();
    tracer_prepare();
    // A forked child cannot use CUDA, and has none of CUPTI's threads.
    system_on_fork(callbacks_stop);
    tracer_lock();
    tracer_start(&(Client){
        .api = "cuda",
        .loader_names = loaders,
        .bindings = BINDINGS,
        .has_templates = true,
        .has_host_stamps = true,
        .kernel_name = kernels_name,
        .kernel_build = kernels_build,
        .describe_build = kernels_describe_build,
        .poll = timings_poll,
        .release = timings_release,
        .look = streams_look,
        .gather = records_gather,
    });
    bool has_ring = ring_open();
    tracer_unlock();
    if (has_ring)
        attach();
}

// An OpenCL program pays nothing for CUPTI. Its driver is apart from CUDA's, which calls again.
EXPORT int InitializeInjection(void)
{
    const char *caller = linker_path_of(__builtin_return_address(0));
    if (!strstr(caller, OPENCL_DRIVER))
        start();
    return 1;
}
