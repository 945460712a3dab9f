// Scenarios in which the layer could deadlock a program's threads.
#include "program.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int called;

static void take_mutex(cl_event event, cl_int status, void *data)
{
    (void)event, (void)status, (void)data;
    pthread_mutex_lock(&mutex);
    called++;
    pthread_mutex_unlock(&mutex);
}

// Holds a mutex across each wait, and the event's callback takes it.
SCENARIO(callback_takes_lock)
{
    cl_kernel kernel = new_kernel("spin_0", 1000);
    for (int round = 0; round < 50; round++) {
        cl_event event;
        pthread_mutex_lock(&mutex);
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1}, NULL, 0, NULL, &event));
        CHECK(clSetEventCallback(event, CL_COMPLETE, take_mutex, NULL));
        CHECK(round % 2 ? clFinish(queue) : clWaitForEvents(1, &event));
        pthread_mutex_unlock(&mutex);
        cl_int status;
        CHECK(
            clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
        while (called <= round)
            usleep(50);
        CHECK(clReleaseEvent(event));
    }
    printf("%d callbacks\n", called);
}

static void *launch_until_cancelled(void *kernel)
{
    pthread_cancel(pthread_self());
    launch(queue, kernel, 30000);
    CHECK(clFinish(queue));
    pthread_testcancel();
    return NULL;
}

// The request is pending from the start, so the first cancellation point in the layer would act.
SCENARIO(cancelled_thread)
{
    cl_kernel kernel = new_kernel("spin_0", 0);
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, launch_until_cancelled, kernel);
    pthread_join(thread, &result);
    check(result != PTHREAD_CANCELED, "the cancellation");
    launch(queue, kernel, 1);
    CHECK(clFinish(queue));
}

SCENARIO(callback_and_die)
{
    cl_event event;
    cl_kernel kernel = new_kernel("spin_0", 1000000);
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1}, NULL, 0, NULL, &event));
    CHECK(clSetEventCallback(event, CL_COMPLETE, take_mutex, NULL));
    launch(queue, kernel, 19);
    CHECK(clFinish(queue));
    _exit(0);
}
