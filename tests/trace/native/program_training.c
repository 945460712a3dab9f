// A scenario like a neural network's training, which only the fake driver takes.
#include "program.h"

#include <pthread.h>

enum { KERNELS = 54, MAX_THREADS = 4 };

static long steps, steps_per_finish;

// 14 kernels of 50 to 950 us, among 40 of 4 us.
static cl_ulong length_ns(int kernel)
{
    return kernel % 4 ? 4000 : 50000 + kernel / 4 * 5 % 14 * 69230;
}

static void *train(void *on)
{
    cl_kernel kernels[KERNELS];
    for (int index = 0; index < KERNELS; index++) {
        char name[16];
        sprintf(name, "layer_%d", index);
        kernels[index] = new_kernel(name, 0);
    }
    static _Atomic unsigned serial;
    for (long step = 1; step <= steps; step++) {
        for (int index = 0; index < KERNELS; index++) {
            // By its length, a test can tell a launch from its neighbours.
            cl_ulong length = length_ns(index) + serial++ % 499;
            CHECK(clSetKernelArg(kernels[index], 1, sizeof length, &length));
            launch(on, kernels[index], 1);
        }
        if (step % steps_per_finish == 0 || step == steps)
            CHECK(clFinish(on));
    }
    return NULL;
}

// STEPS, STEPS_PER_FINISH, THREADS, the QUEUES that they share, and whether those are OUT_OF_ORDER.
SCENARIO(training)
{
    steps = next_number(1);
    steps_per_finish = next_number(1);
    long thread_count = next_number(1), queue_count = next_number(1);
    long properties = next_number(0) ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0;
    cl_command_queue queues[MAX_THREADS];
    pthread_t threads[MAX_THREADS];
    for (int index = 0; index < thread_count; index++) {
        queues[index] = index < queue_count ? new_queue(properties) : queues[index % queue_count];
        pthread_create(&threads[index], NULL, train, queues[index]);
    }
    for (int index = 0; index < thread_count; index++)
        pthread_join(threads[index], NULL);
}
