// Scenarios in which the layer could deadlock a program's threads.
#include "program.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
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

static void finish_on_error(const char *text, const void *details, size_t size, void *data)
{
    (void)text, (void)details, (void)size, (void)data;
    called = 1;
    usleep(200000);
    CHECK(clFinish(queue));
    called = 2;
}

// The driver calls back on the tracer's thread as it polls, and meanwhile this one waits its turn.
SCENARIO(error_callback_waits)
{
    clCreateContext(NULL, 1, devices, finish_on_error, NULL, NULL);
    launch(queue, new_kernel("spin_0", 0), 5);
    while (!called)
        usleep(1000);
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    CHECK(clFinish(queue));
    getrusage(RUSAGE_THREAD, &after);
    while (called != 2)
        usleep(1000);
    printf("%ld\n", after.ru_nvcsw - before.ru_nvcsw);
}
