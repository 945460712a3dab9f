// Scenarios that launch kernels in different ways.
#include "program.h"

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

// ROUNDS, ROUNDS_PER_FINISH, then the length of each kernel of a round. The first round warms up,
// and the time of the others is printed. With $WANT_EVENTS it asks for events, as pyopencl does.
SCENARIO(launch)
{
    long rounds = next_number(1), per_finish = next_number(1000);
    cl_kernel kernels[4];
    int count = 0;
    for (long length = next_number(0); length >= 0 && count < 4; length = next_number(-1)) {
        char name[] = {'s', 'p', 'i', 'n', '_', '0' + count, 0};
        kernels[count++] = new_kernel(name, length);
    }
    cl_event event, *wanted = getenv("WANT_EVENTS") ? &event : NULL;
    double wall = 0, cpu = 0;
    bool in_ranges = getenv("WANT_RANGES");
    for (long round = 0; round < rounds; round++) {
        if (in_ranges && round % 10 == 0) {
            nvtxRangePop();
            nvtxRangePushA(round % 20 ? "odd" : "even");
        }
        for (int index = 0; index < count; index++) {
            CHECK(clEnqueueNDRangeKernel(queue, kernels[index], 1, NULL, &(size_t){1}, NULL, 0,
                                         NULL, wanted));
            if (wanted)
                CHECK(clReleaseEvent(event));
        }
        if (round % per_finish == 0 || round == rounds - 1)
            CHECK(clFinish(queue));
        if (round == 0) {
            wall = seconds(CLOCK_MONOTONIC);
            cpu = seconds(CLOCK_PROCESS_CPUTIME_ID);
        }
    }
    wall = seconds(CLOCK_MONOTONIC) - wall;
    cpu = seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    char device[256];
    CHECK(clGetDeviceInfo(devices[0], CL_DEVICE_NAME, sizeof device, device, NULL));
    printf("{\"device\": \"%s\", \"wall_s\": %.9f, \"cpu_s\": %.9f}\n", device, wall, cpu);
}

SCENARIO(only_queue)
{
}

// COUNT before the pause, and COUNT after it.
SCENARIO(two_bursts)
{
    cl_kernel kernel = new_kernel("spin_0", 0);
    for (int burst = 0; burst < 2; burst++) {
        launch(queue, kernel, next_number(0));
        CHECK(clFinish(queue));
        if (burst == 0)
            pause_for_test();
    }
}

// COUNT and LENGTH. Nothing ever waits for them.
SCENARIO(flush_and_idle)
{
    long count = next_number(0);
    launch(queue, new_kernel("spin_0", next_number(0)), count);
    CHECK(clFlush(queue));
    pause_for_test();
}

SCENARIO(work_sizes)
{
    cl_kernel kernel = new_kernel("spin_0", 0);
    size_t global[] = {16, 6, 4}, local[] = {8, 3, 2};
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 3, NULL, global, local, 0, NULL, NULL));
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, global, NULL, 0, NULL, NULL));
    CHECK(clEnqueueTask(queue, kernel, 0, NULL, NULL));
    CHECK(clFinish(queue));
}

SCENARIO(bad_calls)
{
    cl_kernel kernel = new_kernel("spin_0", 0);
    size_t one = 1;
    printf("%d\n", clEnqueueNDRangeKernel(NULL, kernel, 1, NULL, &one, NULL, 0, NULL, NULL));
    printf("%d\n", clEnqueueNDRangeKernel(queue, kernel, 99, NULL, &one, NULL, 0, NULL, NULL));
    printf("%d\n", clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 1 << 20, &one, 0, NULL, NULL));
    printf("%d\n", clEnqueueCopyImage(queue, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL));
    printf("%d\n", clFinish(NULL));
    clCreateCommandQueue(context, devices[0], 1 << 20, &error);
    printf("%d\n", error);
}

static void *launch_on_two_queues(void *kernel)
{
    cl_command_queue own = new_queue(0);
    for (int round = 0; round < 25; round++) {
        launch(own, kernel, 50);
        launch(queue, kernel, 50);
        CHECK(clFinish(round % 2 ? own : queue));
    }
    CHECK(clFinish(own));
    CHECK(clFinish(queue));
    return NULL;
}

// 10,000 launches: half on one shared queue, half on each thread's own.
SCENARIO(threads)
{
    pthread_t threads[4];
    for (int index = 0; index < 4; index++)
        pthread_create(&threads[index], NULL, launch_on_two_queues, new_kernel("spin_0", 0));
    for (int index = 0; index < 4; index++)
        pthread_join(threads[index], NULL);
}

SCENARIO(two_devices)
{
    cl_command_queue second = MADE(clCreateCommandQueue(context, devices[1], 0, &error));
    launch(queue, new_kernel("spin_0", 1000), 3);
    launch(second, new_kernel("spin_1", 1000), 5);
    CHECK(clFinish(queue));
    CHECK(clFinish(second));
}

// COUNT commands that can never start, then 100 that can.
SCENARIO(out_of_order)
{
    cl_command_queue unordered = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    cl_event gate = MADE(clCreateUserEvent(context, &error));
    cl_kernel stuck = new_kernel("spin_0", 0);
    for (long count = next_number(1); count > 0; count--)
        launch_after(unordered, stuck, gate);
    launch(unordered, new_kernel("spin_1", 0), 100);
    CHECK(clFlush(unordered));
    pause_for_test();
}

// COUNT commands behind a user event that is never completed.
SCENARIO(never_started)
{
    cl_kernel kernel = new_kernel("spin_0", 0);
    launch_after(queue, kernel, MADE(clCreateUserEvent(context, &error)));
    launch(queue, kernel, next_number(1) - 1);
}

SCENARIO(failed_dependency)
{
    cl_event gate = MADE(clCreateUserEvent(context, &error));
    launch_after(queue, new_kernel("spin_0", 0), gate);
    CHECK(clSetUserEventStatus(gate, -1));
    clFinish(queue);
}

// 100 of spin_0 and 101 of spin_1, each through a new kernel object. Prints how often a handle
// changed its meaning.
SCENARIO(reused_handles)
{
    cl_kernel previous = NULL;
    int reused = 0;
    for (int index = 0; index < 201; index++) {
        cl_kernel kernel = new_kernel(index % 2 ? "spin_0" : "spin_1", 0);
        reused += kernel == previous;
        launch(queue, kernel, 1);
        CHECK(clFinish(queue));
        CHECK(clReleaseKernel(previous = kernel));
    }
    printf("%d\n", reused);
}

// COUNT names, and the LENGTH of each. Only the fake driver takes them.
SCENARIO(many_names)
{
    long count = next_number(0), length = next_number(0);
    char *name = malloc(length + 32);
    for (long index = 0; index < count; index++) {
        sprintf(name, "k%d_%-*ld", getpid(), (int)length, index);
        cl_kernel kernel = new_kernel(name, 0);
        launch(queue, kernel, 1);
        CHECK(clReleaseKernel(kernel));
    }
    CHECK(clFinish(queue));
}

// COUNT queues with a launch on each, and whether to RELEASE each before making the next.
SCENARIO(many_queues)
{
    cl_kernel kernel = new_kernel("spin_0", 0);
    long count = next_number(0), release = next_number(0);
    while (count--) {
        cl_command_queue another = new_queue(0);
        CHECK(clRetainCommandQueue(another));
        CHECK(clReleaseCommandQueue(another));
        launch(another, kernel, 1);
        CHECK(clFinish(another));
        if (release)
            CHECK(clReleaseCommandQueue(another));
    }
}

// A flood of spin_0, whose launches take 1 and 9 us by turns. Among them are 20 of the rare
// spin_1, and 100 of the long spin_2, all after it has been seen once.
SCENARIO(flood)
{
    cl_kernel kernels[] = {new_kernel("spin_0", 1000), new_kernel("spin_0", 9000)};
    cl_kernel rare = new_kernel("spin_1", 1000), lengthy = new_kernel("spin_2", 1000000);
    for (int index = 0; index < 200000; index++) {
        launch(queue, kernels[index % 2], 1);
        launch(queue, rare, index % 10000 == 7);
        launch(queue, lengthy, index % 2000 == 0);
        if (index % 1000 == 0)
            CHECK(clFinish(queue));
    }
    CHECK(clFinish(queue));
}
