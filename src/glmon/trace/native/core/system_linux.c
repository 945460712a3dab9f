#include "system.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int64_t system_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

// The C library's sleeps are cancellation points.
void system_sleep(int64_t nanoseconds)
{
    system_sleep_while(&(atomic_uint){0}, 0, nanoseconds);
}

void system_sleep_while(atomic_uint *word, unsigned value, int64_t most_ns)
{
    int error = errno;
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, &(struct timespec){.tv_nsec = most_ns});
    errno = error;
}

void system_wake(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

uintptr_t system_thread_id(void)
{
    return (uintptr_t)pthread_self();
}

bool system_is_main_thread(void)
{
    return syscall(SYS_gettid) == getpid();
}

bool system_is_backward_thread(void)
{
    static const char START[] = "pt_autograd";
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return strncmp(name, START, strlen(START)) == 0;
}

static cpu_set_t first_cpus;

static void *run_named(void *run)
{
    sched_setaffinity(0, sizeof first_cpus, &first_cpus);
    prctl(PR_SET_NAME, "glmon");
    ((void (*)(void))run)();
    return NULL;
}

bool system_start_thread(void (*run)(void))
{
    // A thread that has since been given one CPU is not to share it.
    if (!CPU_COUNT(&first_cpus))
        sched_getaffinity(0, sizeof first_cpus, &first_cpus);
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); // See system_guard. Blocked, it would kill the process.
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, run_named, run) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

ThreadState system_save_thread_state(void)
{
    ThreadState saved = {.error = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved.other);
    return saved;
}

void system_restore_thread_state(const ThreadState *saved)
{
    pthread_setcancelstate(saved->other, NULL);
    errno = saved->error;
}

int system_process_id(void)
{
    return getpid();
}

static size_t read_start(const char *path, char *text, size_t room)
{
    CLOSED_AFTER_BLOCK Handle file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = read(file, text, room);
    return size > 0 ? size : 0;
}

size_t system_read_memory(const void *address, void *bytes, size_t size)
{
    CLOSED_AFTER_BLOCK Handle file = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    ssize_t got = pread(file, bytes, size, (off_t)(uintptr_t)address);
    return got > 0 ? got : 0;
}

size_t system_command_line(char *text, size_t room)
{
    return read_start("/proc/self/cmdline", text, room);
}

void system_read_starvation(Starvation *starvation)
{
    char text[80] = "";
    long long waited_ns, turns;
    read_start("/proc/thread-self/schedstat", text, sizeof text - 1);
    struct rusage usage;
    if (sscanf(text, "%*s %lld %lld", &waited_ns, &turns) == 2 && !getrusage(RUSAGE_THREAD, &usage))
        *starvation = (Starvation){waited_ns, turns, usage.ru_nvcsw};
}

void system_on_fork(void (*in_child)(void))
{
    pthread_atfork(NULL, NULL, in_child);
}

void system_pin_library(const void *address)
{
    Dl_info library;
    if (dladdr(address, &library) && library.dli_fname &&
        !dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
        dlerror();
}

void *system_find_symbol(const char *name)
{
    void *symbol = dlsym(RTLD_DEFAULT, name);
    if (!symbol)
        dlerror();
    return symbol;
}

void *system_find_symbol_beside(const char *library, const char *name)
{
    Dl_info own;
    char *own_path = dladdr(system_close, &own) ? realpath(own.dli_fname, NULL) : NULL,
         *path = NULL;
    if (!own_path ||
        asprintf(&path, "%.*s%s", (int)(basename(own_path) - own_path), own_path, library) < 0)
        path = NULL;
    void *opened = path ? dlopen(path, RTLD_LAZY | RTLD_LOCAL) : NULL;
    void *symbol = opened ? dlsym(opened, name) : NULL;
    if (path && !symbol)
        dlerror();
    free(own_path);
    free(path);
    return symbol;
}

void system_close(const Handle *handle)
{
    if (*handle >= 0)
        close(*handle);
}

Handle system_open_folder(const char *path, bool may_make)
{
    struct stat status;
    if (may_make)
        mkdir(path, 0700);
    Handle folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fstat(folder, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & 022))
        return folder;
    system_close(&folder);
    return -1;
}

char *system_list_folder(const char *path)
{
    char *names = NULL;
    size_t size;
    DIR *listing = opendir(path);
    FILE *stream = listing ? open_memstream(&names, &size) : NULL;
    bool whole = stream;
    for (struct dirent *entry; whole && (entry = readdir(listing));)
        whole = fprintf(stream, "%s%c", entry->d_name, '\0') > 0;
    if (listing)
        closedir(listing);
    if (stream && fclose(stream) == 0 && whole)
        return names;
    free(names);
    return NULL;
}

bool system_folder_space(const char *path, uint64_t *total_bytes, uint64_t *free_bytes)
{
    struct statvfs space;
    if (statvfs(path, &space) != 0)
        return false;
    *total_bytes = (uint64_t)space.f_blocks * space.f_frsize;
    *free_bytes = (uint64_t)space.f_bavail * space.f_frsize;
    return space.f_blocks;
}

bool system_exists(Handle folder, const char *name)
{
    return faccessat(folder, name, F_OK, 0) == 0;
}

bool system_folder_has(const char *path, const char *name)
{
    SHIELD_THREAD();
    CLOSED_AFTER_BLOCK Handle folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return system_exists(folder, name);
}

bool system_folder_has_like(const char *path, const char *stem, const char *suffix)
{
    enum { MOST_READS = 100 };
    SHIELD_THREAD();
    CLOSED_AFTER_BLOCK Handle folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    _Alignas(struct dirent) char entries[1024];
    long size;
    for (int reads = 0; reads < MOST_READS &&
                        (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;
         reads++) {
        for (char *at = entries; at < entries + size; at += ((struct dirent *)at)->d_reclen) {
            const char *name = at + offsetof(struct dirent, d_name), *end = strrchr(name, '.');
            if (strncasecmp(name, stem, strlen(stem)) == 0 && name[strlen(stem)] == '-' && end &&
                strcmp(end, suffix) == 0)
                return true;
        }
    }
    return false;
}

bool system_rename(Handle folder, const char *from, const char *to)
{
    return renameat(folder, from, folder, to) == 0;
}

bool system_remove(Handle folder, const char *name)
{
    return unlinkat(folder, name, 0) == 0;
}

bool system_is_recent(Handle folder, const char *name, int64_t within_ns)
{
    struct stat status;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           llabs((long long)now.tv_sec - status.st_mtime) < within_ns / SECOND;
}

// The mapping keeps the lock once the descriptor is closed, until the process ends or execs.
void *system_create_locked(Handle folder, const char *name, size_t size, bool *no_room)
{
    int flags = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC;
    CLOSED_AFTER_BLOCK Handle file = openat(folder, name, flags, 0600);
    *no_room = file < 0 && errno == ENOSPC;
    void *memory = flock(file, LOCK_EX | LOCK_NB) == 0 ? system_map_file(NULL, size, file) : NULL;
    if (file >= 0 && !memory)
        system_remove(folder, name);
    return memory;
}

bool system_is_unlocked(Handle folder, const char *name)
{
    int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    CLOSED_AFTER_BLOCK Handle file = openat(folder, name, flags);
    return flock(file, LOCK_SH | LOCK_NB) == 0;
}

Handle system_open_file(Handle folder, const char *name)
{
    return openat(folder, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
}

bool system_has_size(Handle file, size_t size, bool may_resize)
{
    // Going past this limit would end the program with SIGXFSZ.
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size)
        return false;
    struct stat status;
    return may_resize ? ftruncate(file, size) == 0
                      : fstat(file, &status) == 0 && (size_t)status.st_size == size;
}

bool system_allocate(Handle file, size_t offset, size_t size, bool *no_room)
{
    int error = posix_fallocate(file, offset, size);
    *no_room = error == ENOSPC || error == EDQUOT;
    return error == 0;
}

static void *map(void *address, size_t size, int flags, int file)
{
    flags |= address ? MAP_FIXED : 0;
    void *memory = mmap(address, size, PROT_READ | PROT_WRITE, flags, file, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

void *system_map_file(void *address, size_t size, Handle file)
{
    return map(address, size, MAP_SHARED, file);
}

void *system_map_own_memory(void *address, size_t size)
{
    return map(address, size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

void system_unmap(void *address, size_t size)
{
    munmap(address, size);
}

// One call is cheaper than a fault for each page, and it fails where a fault would be a SIGBUS.
bool system_populate(void *start, size_t size)
{
    enum { POPULATE_WRITE = 23 }; // MADV_POPULATE_WRITE, of Linux 5.14, which older headers lack.
    size_t into_page = (uintptr_t)start % sysconf(_SC_PAGESIZE);
    return madvise((char *)start - into_page, size + into_page, POPULATE_WRITE) == 0;
}

// Touching a mapped file past its end is a SIGBUS. Any other goes where it would have gone: to the
// program, or to another tracer's copy of this handler.
static volatile struct {
    uintptr_t start, size;
} guarded[GUARD_COUNT];
static uintptr_t page_size;
static struct sigaction earlier_action;

static bool replace_page(uintptr_t address)
{
    for (int which = 0; which < GUARD_COUNT; which++)
        if (address - guarded[which].start < guarded[which].size)
            return system_map_own_memory((void *)(address - address % page_size), page_size);
    return false;
}

static void on_bus_error(int number, siginfo_t *details, void *context)
{
    int programs_errno = errno;
    bool mended = details->si_code == BUS_ADRERR && replace_page((uintptr_t)details->si_addr);
    errno = programs_errno;
    if (mended)
        return;
    struct sigaction action = earlier_action;
    if (action.sa_handler == SIG_DFL || action.sa_flags & SA_RESETHAND)
        signal(number, SIG_DFL);
    if (action.sa_handler == SIG_DFL) {
        if (details->si_code != BUS_ADRERR) // A fault comes again by itself, with its address.
            raise(number);
    } else if (action.sa_flags & SA_SIGINFO) {
        action.sa_sigaction(number, details, context);
    } else if (action.sa_handler != SIG_IGN) {
        action.sa_handler(number);
    }
}

static void handle_bus_errors(void)
{
    page_size = sysconf(_SC_PAGESIZE);
    // An ignored signal stays so in the program's children, and a handled one would not.
    if (sigaction(SIGBUS, NULL, &earlier_action) != 0 || earlier_action.sa_handler == SIG_IGN)
        return;
    struct sigaction action = earlier_action;
    action.sa_sigaction = on_bus_error;
    action.sa_flags = (action.sa_flags | SA_SIGINFO | SA_ONSTACK) & ~SA_RESETHAND;
    sigaction(SIGBUS, &action, &earlier_action); // Another tracer may have just set its own.
}

void system_guard(Guard which, void *start, size_t size)
{
    if (size && !page_size)
        handle_bus_errors();
    guarded[which].size = 0;
    guarded[which].start = (uintptr_t)start;
    guarded[which].size = size;
}
