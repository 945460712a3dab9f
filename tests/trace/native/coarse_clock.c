// Preloaded, it makes the tracers' clock stand still, as a coarse one does for a moment.
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now)
{
    static struct timespec first;
    int status = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_BOOTTIME && first.tv_sec)
        *now = first;
    else if (clock == CLOCK_BOOTTIME)
        first = *now;
    return status;
}
