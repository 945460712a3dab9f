// Scenarios in which a flood of launches is held up, by one of them or by something else.
#include "program.h"

#include <signal.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

enum { MAX_KERNELS = 4, MAX_QUEUES = 300 };
typedef enum {
    BY_FINISH,
    BY_EVENT,
    BY_POLLING,
    BY_SLEEPING,
    OUT_OF_ORDER,
    OUT_OF_ORDER_POLLING
} Waiting;

static long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void launch_for(cl_command_queue on, cl_kernel kernel, cl_ulong length, cl_event *event)
{
    CHECK(clSetKernelArg(kernel, 1, sizeof length, &length));
    CHECK(clEnqueueNDRangeKernel(on, kernel, 1, NULL, &(size_t){1}, NULL, 0, NULL, event));
}

static void wait_for(cl_command_queue on, cl_event last, Waiting waiting)
{
    cl_int status = CL_QUEUED;
    if (waiting == BY_EVENT) {
        CHECK(clWaitForEvents(1, &last));
    } else if (waiting == BY_POLLING || waiting == BY_SLEEPING || waiting == OUT_OF_ORDER_POLLING) {
        CHECK(clFlush(on));
        while (status != CL_COMPLETE) {
            usleep(waiting == BY_SLEEPING ? 25000 : 100);
            CHECK(clGetEventInfo(last, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status,
                                 NULL));
        }
    } else {
        CHECK(clFinish(on));
    }
}

// SEED, COUNT, LENGTH, a STALL's length, one in EVERY, at RANDOM, KERNELS, QUEUES, the largest
// BATCH, whether batches VARY, and the way of WAITING. Prints each stall's kernel and queue, when
// it was enqueued, and when it was known to be over.
SCENARIO(stalls)
{
    unsigned seed = next_number(0);
    long count = next_number(0), length = next_number(0), stall = next_number(0);
    long every = next_number(0), at_random = next_number(0);
    long kernel_count = next_number(1), queue_count = next_number(1);
    long batch = next_number(1000), vary = next_number(0);
    Waiting waiting = next_number(BY_FINISH);
    cl_kernel kernels[MAX_KERNELS];
    cl_command_queue queues[MAX_QUEUES];
    for (int index = 0; index < kernel_count; index++)
        kernels[index] = new_kernel((char[]){'s', 'p', 'i', 'n', '_', '0' + index, 0}, 0);
    for (int index = 0; index < queue_count; index++)
        queues[index] = new_queue(waiting >= OUT_OF_ORDER);

    for (long done = 0; done < count;) {
        long end = done + (vary ? 1 + rand_r(&seed) % batch : batch);
        end = end < count ? end : count;
        cl_event last[MAX_QUEUES] = {0};
        for (; done < end; done++) {
            long kernel = done / queue_count % kernel_count, lane = done % queue_count;
            bool stalls = every && (at_random ? rand_r(&seed) : done + 1) % every == 0;
            if (stalls)
                printf("stall %ld %ld %ld\n", kernel, lane, now_ns());
            launch_for(queues[lane], kernels[kernel], stalls ? stall : length,
                       waiting != BY_FINISH && end - done <= queue_count ? &last[lane] : NULL);
        }
        for (int lane = 0; lane < queue_count; lane++) {
            if (last[lane] || waiting == BY_FINISH)
                wait_for(queues[lane], last[lane], waiting);
            if (last[lane])
                CHECK(clReleaseEvent(last[lane]));
        }
        printf("waited %ld\n", now_ns());
    }
}

static void flood(cl_kernel *kernels, int count, long rounds)
{
    for (long round = 0; round < rounds; round++)
        for (int index = 0; index < count; index++)
            launch(queue, kernels[index], 1);
}

// After a flood of so many KERNELS, a launch of the last takes LENGTH, and so many MORE rounds
// follow. Then it waits in clFinish, or with ENDING 1 only flushes, or with 2 dies.
SCENARIO(hang)
{
    long count = next_number(1), length = next_number(0), more = next_number(0);
    long ending = next_number(0);
    cl_kernel kernels[] = {new_kernel("spin_0", 0), new_kernel("spin_1", 0)};
    flood(kernels, count, 40000);
    CHECK(clFinish(queue));
    launch_for(queue, kernels[count - 1], length, NULL);
    flood(kernels, count, more);
    if (ending == 2)
        raise(SIGSEGV);
    puts("paused");
    fflush(stdout);
    CHECK(ending ? clFlush(queue) : clFinish(queue));
    getchar();
}

// A flood on an out-of-order queue, whose last launch takes LENGTH and is waited for.
SCENARIO(stall_out_of_order)
{
    cl_kernel kernel = new_kernel("spin_0", 0);
    cl_command_queue unordered = new_queue(true);
    for (int index = 0; index < 40000; index++)
        launch_for(unordered, kernel, 1000, NULL);
    puts("paused");
    fflush(stdout);
    launch_for(unordered, kernel, next_number(0), NULL);
    CHECK(clFinish(unordered));
}

// A flood in which each launch is waited for. Its test stops the process now and then.
SCENARIO(launch_and_finish)
{
    cl_kernel kernel = new_kernel("spin_0", 20000);
    flood(&kernel, 1, 5000);
    puts("paused");
    fflush(stdout);
    for (long count = next_number(0); count > 0; count--) {
        flood(&kernel, 1, 1 + count % 29);
        CHECK(clFinish(queue));
    }
}

// A flood of 20 us launches that then all take LENGTH.
SCENARIO(slow_down)
{
    cl_kernel kernel = new_kernel("spin_0", 20000);
    flood(&kernel, 1, 20000);
    CHECK(clFinish(queue));
    cl_ulong length = next_number(0);
    for (long count = next_number(0); count > 0; count--)
        launch_for(queue, kernel, length, NULL);
    CHECK(clFinish(queue));
}

// A flood that is held up by a user event for 30 ms, 10 times, and by 30 ms of the host's as often.
SCENARIO(held_back)
{
    cl_kernel kernel = new_kernel("spin_0", 0);
    for (int round = 0; round < 20; round++) {
        flood(&kernel, 1, 3000 + 7 * round);
        cl_event gate = round % 2 ? MADE(clCreateUserEvent(context, &error)) : NULL;
        if (gate)
            launch_after(queue, kernel, gate);
        flood(&kernel, 1, 500);
        usleep(30000);
        if (gate)
            CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
        CHECK(clFinish(queue));
    }
}

// 30 batches. The last 10 start with a stall of LENGTH, and are waited for just before it ends.
SCENARIO(stall_until_flush)
{
    cl_kernel kernel = new_kernel("spin_0", 0);
    long length = next_number(0);
    for (int batch = 0; batch < 30; batch++) {
        long until_ns = now_ns() + length;
        for (int index = 0; index < 1500; index++)
            launch_for(queue, kernel, batch >= 20 && index == 0 ? length : 1000, NULL);
        while (now_ns() < until_ns)
            usleep(100);
        CHECK(clFinish(queue));
    }
}
