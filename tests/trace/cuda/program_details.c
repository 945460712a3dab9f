// Allocations, failed calls and phases.
#include "program.h"

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

SCENARIO(allocations)
{
    CUdeviceptr plain, pitched, managed, pooled, from_pool, passing, reserved = 1 << 21;
    CHECK(cuMemAlloc_v2(&plain, 1000)); // plain
    CHECK(cuMemAllocPitch_v2(&pitched, &(size_t){0}, 100, 10, 4));
    CHECK(cuMemAllocManaged(&managed, 3000, CU_MEM_ATTACH_GLOBAL));
    CHECK(cuMemAllocAsync(&pooled, 4000, stream));
    CHECK(cuMemAllocFromPoolAsync_ptsz(&from_pool, 500, NULL, NULL));
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                     .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CHECK(cuMemCreate(&handle, 1 << 21, &on_device, 0));
    CHECK(cuMemMap(reserved, 1 << 21, 0, handle, 0));
    CHECK(cuMemMap(reserved + (1 << 21), 1 << 21, 0, handle, 0));
    on_device.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
    CHECK(cuMemCreate(&(CUmemGenericAllocationHandle){0}, 1 << 22, &on_device, 0));
    CUarray flat, deep;
    CHECK(cuArrayCreate_v2(&flat, &(CUDA_ARRAY_DESCRIPTOR){64, 32, CU_AD_FORMAT_FLOAT, 2}));
    CHECK(cuArray3DCreate_v2(&deep, &(CUDA_ARRAY3D_DESCRIPTOR){8, 4, 2, CU_AD_FORMAT_HALF, 4, 0}));
    CHECK(cuMemHostAlloc(&(void *){0}, 7000, 0));
    CHECK(cuMemAlloc_v2(&passing, 1 << 30) ?: cuMemFree_v2(passing));
    CHECK(cuMemFree_v2(0));
    pause_for_test();

    CHECK(cuMemFree_v2(pitched) ?: cuMemFree_v2(managed));
    CHECK(cuMemFreeAsync(pooled, stream) ?: cuMemFreeAsync_ptsz(from_pool, NULL));
    CHECK(cuMemRetainAllocationHandle(&handle, (void *)reserved));
    CHECK(cuMemRelease(handle) ?: cuMemRelease(handle)); // It is still mapped.
    CHECK(cuArrayDestroy(flat));
    pause_for_test();

    CHECK(cuMemUnmap(reserved, 2 << 21));
    use_device(1);
    CHECK(cuDevicePrimaryCtxReset_v2(0));
}

SCENARIO(errors)
{
    CUfunction spin = kernel("spin");
    void *arguments[] = {&(int64_t){2000}};
    for (int index = 0; index < 3; index++)
        EXPECT(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc_v2(&memory, 1L << 40)); // too much
    EXPECT(CUDA_ERROR_INVALID_VALUE,
           cuLaunchKernel_ptsz(spin, 1, 1, 1, 5000, 1, 1, 0, stream, arguments, NULL));
    EXPECT(CUDA_ERROR_INVALID_HANDLE,
           cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
    EXPECT(CUDA_ERROR_INVALID_VALUE, cuLaunchKernelEx(NULL, spin, arguments, NULL));
    EXPECT(CUDA_ERROR_INVALID_VALUE, cuMemsetD8Async(8, 0, 100, stream));
    EXPECT(CUDA_ERROR_INVALID_PTX, cuModuleLoadData(&(CUmodule){0}, "nonsense"));
    CHECK(cuCtxSetCurrent(NULL));
    EXPECT(CUDA_ERROR_INVALID_CONTEXT, cuMemcpyHtoD_v2(memory, host, 100));
    CHECK(cuCtxSetCurrent(context));
    launch(stream, spin, 5 * MILLISECOND, 2);
    while (cuStreamQuery(stream) == CUDA_ERROR_NOT_READY)
        usleep(500);
}

SCENARIO(illegal_address)
{
    launch(stream, kernel("sound"), 2000, 3);
    CHECK(cuStreamSynchronize(stream));
    pause_for_test();
    CUfunction faulty = kernel("faulty");
    launch(stream, faulty, -20 * MILLISECOND, 1);
    EXPECT(CUDA_ERROR_ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
    EXPECT(CUDA_ERROR_ILLEGAL_ADDRESS,
           cuLaunchKernel(faulty, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&(int64_t){1}}, NULL));
}

static void *named(void *name)
{
    CHECK(pthread_setname_np(pthread_self(), name));
    CHECK(cuCtxSetCurrent(context));
    launch(stream, kernel(name), 2000, 1);
    return NULL;
}

SCENARIO(phases)
{
    CUfunction spin = kernel("spin");
    launch(stream, spin, 2000, 1);
    nvtxRangePushA("capture");
    begin_capture(stream);
    launch(stream, kernel("node"), 2000, 2);
    CUgraphExec graph = instantiate(end_capture(stream));
    nvtxRangePop();
    nvtxRangePushA("step");
    launch(stream, spin, 2000, 2);
    CHECK(cuGraphLaunch(graph, stream));
    nvtxRangePushA("backward");
    launch(stream, spin, 2000, 3);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, named, "pt_autograd_0") || pthread_join(thread, NULL));
    CHECK(pthread_create(&thread, NULL, named, "loader") || pthread_join(thread, NULL));
    nvtxRangePop();
    nvtxRangePop();
    CHECK(cuGraphLaunch(graph, stream));
    CHECK(cuStreamSynchronize(stream));
}

// Each change comes where the same six launches have always been followed by another like them.
SCENARIO(changing_course)
{
    CUfunction spin = kernel("spin"), rebuilt;
    CUmodule other;
    CHECK(cuModuleLoadData(&other, "77") ?: cuModuleGetFunction(&rebuilt, other, "spin"));
    launch(stream, spin, 2000, 10);
    nvtxRangePushA("late");
    launch(stream, spin, 2000, 11);
    launch(stream, rebuilt, 2000, 12);
    launch(stream, kernel("last"), 2000, 1);
    nvtxRangePop();
    CHECK(cuStreamSynchronize(stream));
}
