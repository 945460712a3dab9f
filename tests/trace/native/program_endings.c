// Scenarios in which a program forks, or ends abruptly.
#include "program.h"

#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

// 11 of spin_0, still pending at the fork; the child makes COUNT of spin_1.
SCENARIO(fork)
{
    long count = next_number(0);
    launch(queue, new_kernel("spin_0", 1000), 11);
    if (fork() == 0) {
        if (count) {
            launch(queue, new_kernel("spin_1", 1000), count);
            CHECK(clFinish(queue));
        }
        exit(0);
    }
    int status;
    wait(&status);
    CHECK(status);
    CHECK(clFinish(queue));
}

// 5 launches that are over at once, and 3 that would take an hour.
SCENARIO(exit_without_finish)
{
    launch(queue, new_kernel("spin_0", 0), 5);
    launch(queue, new_kernel("spin_1", 3600000000000), 3);
}

SCENARIO(finish_and_die)
{
    launch(queue, new_kernel("spin_0", 0), 1001);
    CHECK(clFinish(queue));
    if (next_number(0))
        raise(SIGKILL);
    _exit(0);
}

static void exit_at_once(int number)
{
    (void)number;
    exit(0);
}

static void release_queue(void)
{
    clReleaseCommandQueue(queue);
}

// The signal mostly finds the program inside the layer.
SCENARIO(exit_from_signal)
{
    cl_kernel kernel = new_kernel("spin_0", 0);
    launch(queue, kernel, 1000);
    atexit(release_queue);
    signal(SIGALRM, exit_at_once);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 3000}, NULL);
    launch(queue, kernel, -1);
}

SCENARIO(main_thread_exits)
{
    launch(queue, new_kernel("spin_0", 0), 3);
    pthread_exit(NULL);
}

// As a daemon does.
SCENARIO(close_descriptors)
{
    for (int descriptor = 3; descriptor < 256; descriptor++)
        close(descriptor);
    pause_for_test();
    launch(queue, new_kernel("spin_0", 0), 5000);
    CHECK(clFinish(queue));
}
