// Scenarios that meet the layer while it works on its ring's file.
#include "program.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

// For each line of input, "KERNEL COUNT": launches that many of spin_KERNEL, and says "paused".
SCENARIO(on_request)
{
    puts("paused");
    fflush(stdout);
    char name[16];
    for (int kernel, count; scanf("%d %d", &kernel, &count) == 2;) {
        snprintf(name, sizeof name, "spin_%d", kernel);
        launch(queue, new_kernel(name, 0), count);
        CHECK(clFinish(queue));
        puts("paused");
        fflush(stdout);
    }
}

// The ring grows in the wait, which the layer records before it asks anything of the driver.
static void *wait_while_cancelled(void *unused)
{
    pthread_cancel(pthread_self());
    for (int round = 0; round < 1000; round++)
        CHECK(clFinish(queue));
    pthread_testcancel();
    return unused;
}

SCENARIO(cancel_while_the_ring_grows)
{
    alarm(10);
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, wait_while_cancelled, NULL);
    pthread_join(thread, &result);
    check(result != PTHREAD_CANCELED, "the cancellation");
    launch(queue, new_kernel("spin_0", 0), 1);
    CHECK(clFinish(queue));
}

SCENARIO(keeps_errno)
{
    pause_for_test();
    for (int round = 0; round < 1000; round++) {
        errno = EDOM;
        CHECK(clFinish(queue));
        check(errno != EDOM, "errno");
    }
}

// With 0 it is sent the signal, and with 1 it touches a file of its own past the end.
SCENARIO(bus_error)
{
    if (next_number(0))
        *(volatile char *)mmap(NULL, 1, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0) = 1;
    else
        kill(getpid(), SIGBUS);
}

static void exit_with_42(int number)
{
    _exit(number == SIGBUS ? 42 : 1);
}

// Before the layer is loaded.
__attribute__((constructor)) static void handle_bus_errors_if_asked(void)
{
    if (getenv("HANDLE_BUS_ERRORS"))
        signal(SIGBUS, exit_with_42);
}
