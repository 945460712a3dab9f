#include "truncation.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

static volatile struct {
    uintptr_t start, size;
} mappings[MAPPING_COUNT];
static uintptr_t page_size;
static struct sigaction programs_action;

static bool replace_page(uintptr_t address)
{
    for (int which = 0; which < MAPPING_COUNT; which++)
        if (address - mappings[which].start < mappings[which].size)
            return mmap((void *)(address - address % page_size), page_size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
    return false;
}

static void on_bus_error(int number, siginfo_t *details, void *context)
{
    int programs_errno = errno;
    bool mended = details->si_code == BUS_ADRERR && replace_page((uintptr_t)details->si_addr);
    errno = programs_errno;
    if (mended)
        return;
    struct sigaction action = programs_action;
    if (action.sa_handler == SIG_DFL || action.sa_flags & SA_RESETHAND)
        signal(number, SIG_DFL);
    if (action.sa_handler == SIG_DFL) {
        if (details->si_code != BUS_ADRERR) // A fault comes again by itself, with its address.
            raise(number);
    } else if (action.sa_flags & SA_SIGINFO) {
        action.sa_sigaction(number, details, context);
    } else {
        action.sa_handler(number);
    }
}

static void install(void)
{
    page_size = sysconf(_SC_PAGESIZE);
    // An ignored signal stays so in the program's children, and a handled one would not.
    if (sigaction(SIGBUS, NULL, &programs_action) != 0 || programs_action.sa_handler == SIG_IGN)
        return;
    struct sigaction action = programs_action;
    action.sa_sigaction = on_bus_error;
    action.sa_flags = (action.sa_flags | SA_SIGINFO | SA_ONSTACK) & ~SA_RESETHAND;
    sigaction(SIGBUS, &action, NULL);
}

void truncation_survive(Mapping which, void *start, size_t size)
{
    if (!page_size)
        install();
    mappings[which].size = 0;
    mappings[which].start = (uintptr_t)start;
    mappings[which].size = size;
}

void truncation_forget(void)
{
    for (int which = 0; which < MAPPING_COUNT; which++)
        mappings[which].size = 0;
}
