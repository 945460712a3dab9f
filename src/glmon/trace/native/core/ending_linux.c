// Hears of the process's exit or crash, and tells what it has used.
#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void (*note_exit)(int), (*note_crash)(int, const void *);

uint64_t system_cpu_ns(void)
{
    struct timespec used = {0};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * SECOND + used.tv_nsec;
}

// Not by getrusage, whose peak outlives an exec and so may be the parent's.
uint64_t system_peak_memory_bytes(void)
{
    static char text[4096];
    CLOSED_AFTER_BLOCK Handle file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    ssize_t size = read(file, text, sizeof text - 1);
    text[size > 0 ? size : 0] = '\0';
    const char *line = strstr(text, "\nVmHWM:");
    return line ? strtoull(line + strlen("\nVmHWM:"), NULL, 10) << 10 : 0;
}

#ifdef __GLIBC__
static void on_exit_with(int status, void *unused)
{
    (void)unused;
    note_exit(status);
}
#endif

void system_on_exit(void (*note)(int))
{
    note_exit = note;
#ifdef __GLIBC__
    on_exit(on_exit_with, NULL);
#endif
}

static void on_crash(int number, siginfo_t *details, void *context)
{
    enum { QUIET, NOTING, NOTED };
    static atomic_uint progress;
    int programs_errno = errno;
    // A program may have put this handler back with signal(), or call it from its own. The last two
    // arguments may then be anything.
    struct sigaction now;
    bool is_direct = sigaction(number, NULL, &now) == 0 && now.sa_flags & SA_SIGINFO &&
                     now.sa_sigaction == on_crash;
    // A signal from another process says nothing of where this one is.
    bool is_fault = is_direct && details->si_code > 0;
    bool is_own = is_fault || (is_direct && details->si_pid == getpid());
    if (atomic_compare_exchange_strong(&progress, &(unsigned){QUIET}, NOTING)) {
        note_crash(number, is_own ? context : NULL);
        progress = NOTED;
        system_wake(&progress);
    }
    // All of a driver's threads may run into one fault, and the first to return ends the process.
    system_sleep_while(&progress, NOTING, 100 * MILLISECOND);
    signal(number, SIG_DFL);
    if (!is_fault) // A fault comes again by itself, with its address.
        raise(number);
    errno = programs_errno;
}

void system_on_crash(void (*note)(int, const void *))
{
    static const int SIGNALS[] = {SIGSEGV, SIGABRT, SIGFPE, SIGILL};
    note_crash = note;
    for (size_t index = 0; index < sizeof SIGNALS / sizeof *SIGNALS; index++) {
        struct sigaction action;
        if (sigaction(SIGNALS[index], NULL, &action) != 0 || action.sa_handler != SIG_DFL)
            continue;
        action = (struct sigaction){.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        sigaction(SIGNALS[index], &action, NULL);
    }
}
