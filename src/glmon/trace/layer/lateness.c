#include "lateness.h"

#include "layer.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

// On a busy machine a sleep overruns by this much with no stop.
#define USUAL_OVERRUN_NS (20 * MILLISECOND)

static _Atomic int64_t due_ns, stop_start_ns, stop_end_ns;
static _Thread_local int64_t starved_ns, read_at_ns;

static void read_starvation(int64_t time_ns)
{
    SHIELD_THREAD();
    int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        char text[80] = "";
        long long waited_ns;
        if (read(file, text, sizeof text - 1) > 0 && sscanf(text, "%*s %lld", &waited_ns) == 1)
            starved_ns = waited_ns;
        close(file);
    }
    read_at_ns = time_ns;
}

int64_t lateness_starved_ns(int64_t time_ns, int64_t oldest_reading_ns)
{
    if (read_at_ns < oldest_reading_ns)
        read_starvation(time_ns);
    return starved_ns;
}

int64_t lateness_stopped_ns(int64_t from_ns, int64_t to_ns)
{
    // In this order, a stop that the watcher records meanwhile is not missed.
    int64_t beat_ns = due_ns, start_ns = stop_start_ns, end_ns = stop_end_ns;
    if (beat_ns && to_ns - beat_ns > USUAL_OVERRUN_NS)
        return to_ns - MAX(from_ns, beat_ns);
    return MAX(0, MIN(to_ns, end_ns) - MAX(from_ns, start_ns));
}

void lateness_expect_beat(int64_t within_ns)
{
    int64_t time_ns = now_ns(), beat_ns = due_ns;
    if (beat_ns && time_ns - beat_ns > USUAL_OVERRUN_NS) {
        stop_start_ns = beat_ns;
        stop_end_ns = time_ns;
    }
    due_ns = within_ns ? time_ns + within_ns : 0;
}

void lateness_forget(void)
{
    due_ns = read_at_ns = 0;
}
