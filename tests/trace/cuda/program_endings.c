// Programs that hang, fork or end with work under way.
#include "program.h"

#include <pthread.h>
#include <sys/wait.h>

static CUstream stream_after(CUstream earlier)
{
    CUstream later = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event;
    CHECK(cuEventCreate(&event, 0) ?: cuEventRecord(event, earlier));
    CHECK(cuStreamWaitEvent(later, event, 0) ?: cuEventDestroy_v2(event));
    return later;
}

// hang COUNT: the records of those before it share its buffer, which is never handed over.
SCENARIO(hang)
{
    CUfunction quick = kernel("quick");
    launch(stream, quick, 2000, next_number(3));
    launch(stream, kernel("hung"), HOUR, 1);
    launch(stream, quick, 2000, 2);
    launch(stream_after(stream), kernel("held_up"), 2000, 1);
    // As in NCCL, which has streams only for passing a wait on.
    launch(stream_after(stream_after(stream)), kernel("held_up"), 2000, 1);
    pause_for_test();
}

// If the launch is slow, the tracer finds the stream idle in the middle of it.
SCENARIO(hang_in_graph)
{
    begin_capture(stream);
    launch(stream, kernel("hung"), HOUR, 1);
    CUgraphExec graph = instantiate(end_capture(stream));
    launch(stream, kernel("quick"), 15 * MILLISECOND, 1);
    CHECK(cuGraphLaunch(graph, stream));
    pause_for_test();
}

SCENARIO(two_rounds)
{
    launch(stream, kernel("early"), 2000, 10);
    pause_for_test();
    launch(stream, kernel("late"), 2000, 10);
    CHECK(cuStreamSynchronize(stream));
}

// beside_long NANOSECONDS DESTROYS: two launches take that long, on a stream that may not last.
SCENARIO(beside_long)
{
    CUstream other = new_stream(CU_STREAM_NON_BLOCKING);
    launch(other, kernel("long"), next_number(1), 2);
    if (next_number(0))
        CHECK(cuStreamDestroy_v2(other));
    launch(stream, kernel("quick"), 2000, 5);
    CHECK(cuStreamSynchronize(stream) ?: cuCtxSynchronize());
}

static void *launch_until_the_end(void *function)
{
    void *arguments[] = {&(int64_t){1000}};
    while (cuCtxSetCurrent(context) == CUDA_SUCCESS)
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, CU_STREAM_PER_THREAD, arguments, NULL);
    return NULL;
}

// exit_in_flight THREADS
SCENARIO(exit_in_flight)
{
    pthread_t thread;
    for (long count = next_number(0); count--;)
        CHECK(pthread_create(&thread, NULL, launch_until_the_end, kernel("endless")) ||
              pthread_detach(thread));
    launch(stream, kernel("ended"), 2000, 5);
    usleep(5000);
    launch(stream, kernel("unfinished"), HOUR, 3);
}

// CUDA does not work in a child, which must still be able to try, and to exit.
SCENARIO(fork)
{
    CUfunction spin = kernel("spin");
    void *arguments[] = {&(int64_t){2000}};
    for (int child = 0; child < 3; child++) {
        launch(stream, spin, MILLISECOND, 5);
        if (fork() == 0) {
            EXPECT(CUDA_ERROR_NOT_INITIALIZED, cuInit(0));
            EXPECT(CUDA_ERROR_NOT_INITIALIZED,
                   cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
            exit(7);
        }
        int status;
        wait(&status);
        EXPECT(7 << 8, status);
    }
    CHECK(cuStreamSynchronize(stream));
}

// Each is destroyed while the tracer is asking after it, if the driver is slow to answer.
SCENARIO(destroy_while_busy)
{
    launch(stream, kernel("in_stream"), 60 * MILLISECOND, 1);
    usleep(8000);
    CHECK(cuStreamDestroy_v2(stream));
    usleep(40000);
    use_device(1);
    launch(stream, kernel("in_context"), 25 * MILLISECOND, 1);
    usleep(8000);
    CHECK(cuDevicePrimaryCtxReset_v2(1));
    usleep(40000);
}

// A green context has a stream of its own and a default one, and goes while the latter is busy.
SCENARIO(green_context)
{
    CUgreenCtx green;
    CUcontext as_context;
    CUstream own;
    CHECK(cuGreenCtxCreate(&green, NULL, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    CHECK(cuGreenCtxStreamCreate(&own, green, CU_STREAM_NON_BLOCKING, 0));
    launch(own, kernel("on_own"), 2000, 3);
    CHECK(cuStreamSynchronize(own) ?: cuStreamDestroy_v2(own));
    CHECK(cuCtxFromGreenCtx(&as_context, green) ?: cuCtxSetCurrent(as_context));
    launch(NULL, kernel("on_default"), 2000, 2);
    CHECK(cuCtxSetCurrent(context) ?: cuGreenCtxDestroy(green));
    usleep(30000);
}
