#include "lateness.h"

#include "layer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

// A reading costs about 10 us, so a program that waits often shares one among its waits.
#define READING_LIFE_NS (4 * MILLISECOND)
// On a busy machine a sleep overruns by this much with no stop.
#define USUAL_OVERRUN_NS (20 * MILLISECOND)

static _Atomic int64_t stopped_ns, due_ns;
static _Thread_local int64_t starved_ns, read_at_ns;

static void read_starvation(int64_t time_ns)
{
    int error = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        char text[80] = "";
        long long waited_ns;
        if (read(file, text, sizeof text - 1) > 0 && sscanf(text, "%*s %lld", &waited_ns) == 1)
            starved_ns = waited_ns;
        close(file);
    }
    read_at_ns = time_ns;
    pthread_setcancelstate(cancel_state, NULL);
    errno = error;
}

static int64_t overrun_ns(int64_t time_ns)
{
    int64_t wake_ns = due_ns;
    return wake_ns && time_ns - wake_ns > USUAL_OVERRUN_NS ? time_ns - wake_ns : 0;
}

Lateness lateness_so_far(int64_t time_ns)
{
    if (time_ns - read_at_ns > READING_LIFE_NS)
        read_starvation(time_ns);
    return (Lateness){stopped_ns, starved_ns};
}

Lateness lateness_since(Lateness before, int64_t time_ns)
{
    read_starvation(time_ns);
    // In this order, a sleep that ends meanwhile is counted twice rather than missed.
    int64_t unrecorded_ns = overrun_ns(time_ns);
    return (Lateness){unrecorded_ns + stopped_ns - before.stopped_ns,
                      starved_ns - before.starved_ns};
}

void lateness_sleep(int64_t duration_ns)
{
    due_ns = now_ns() + duration_ns;
    sleep_ns(duration_ns);
    stopped_ns += overrun_ns(now_ns());
    due_ns = 0;
}

void lateness_forget(void)
{
    due_ns = read_at_ns = 0;
}
