#include "ring_file.h"

#include "layer.h"
#include "ring_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
    char *memory;
    size_t size;
    bool has_size, published;
    char stem[128], name[NAME_MAX];
} file;

static void *map(void *address, size_t size, int descriptor)
{
    int flags = MAP_SHARED | (address ? MAP_FIXED : 0);
    void *memory = mmap(address, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

void *ring_file_create(size_t size)
{
    int folder = ring_folder_open(true);
    if (folder < 0)
        return NULL;
    ring_folder_remove_dead(folder);

    const char *tag = getenv("GLMON_RUN_TAG");
    snprintf(file.stem, sizeof file.stem, "%d-%lld-%.64s", getpid(), (long long)now_ns(),
             tag ? tag : "");
    snprintf(file.name, sizeof file.name, "%s.new", file.stem);
    file.size = size;
    file.has_size = file.published = false;
    file.memory = NULL;
    int flags = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC;
    int descriptor = openat(folder, file.name, flags, 0600);
    if (descriptor < 0 && errno == ENOSPC && ring_folder_spend_reserve(folder))
        descriptor = openat(folder, file.name, flags, 0600);
    if (descriptor >= 0) {
        // The mapping keeps the lock once the descriptor is closed, until the process ends or
        // execs.
        if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 ||
            !(file.memory = map(NULL, size, descriptor)))
            unlinkat(folder, file.name, 0);
        close(descriptor);
    }
    close(folder);
    return file.memory;
}

bool ring_file_publish(void)
{
    int folder = ring_folder_open(false);
    if (folder < 0)
        return false;
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%s.ring", file.stem);
    if (!file.published && renameat(folder, file.name, folder, name) == 0) {
        snprintf(file.name, sizeof file.name, "%s", name);
        file.published = true;
    }
    bool named = faccessat(folder, file.name, F_OK, 0) == 0;
    close(folder);
    return named;
}

static int open_file(int folder)
{
    return folder < 0 ? -1 : openat(folder, file.name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
}

static void close_both(int descriptor, int folder)
{
    if (descriptor >= 0)
        close(descriptor);
    if (folder >= 0)
        close(folder);
}

static bool has_full_size(int descriptor)
{
    // Going past this limit would end the program with SIGXFSZ.
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < file.size)
        return false;
    if (!file.has_size)
        return file.has_size = ftruncate(descriptor, file.size) == 0;
    // One that was cut short stays so, or a reader would take the zeros in it for counts.
    struct stat status;
    return fstat(descriptor, &status) == 0 && (size_t)status.st_size == file.size;
}

// One call is cheaper than a fault for each page, and it fails where a fault would be a SIGBUS.
static bool populate(void *start, size_t size)
{
    enum { POPULATE_WRITE = 23 }; // MADV_POPULATE_WRITE, of Linux 5.14, which older headers lack.
    size_t into_page = (uintptr_t)start % sysconf(_SC_PAGESIZE);
    return madvise((char *)start - into_page, size + into_page, POPULATE_WRITE) == 0;
}

static bool allocate(int descriptor, int folder, off_t offset, size_t size)
{
    int error = posix_fallocate(descriptor, offset, size);
    if ((error == ENOSPC || error == EDQUOT) && ring_folder_spend_reserve(folder))
        error = posix_fallocate(descriptor, offset, size);
    return error == 0;
}

bool ring_file_back(void *start, size_t size)
{
    int folder = ring_folder_open(false), descriptor = open_file(folder);
    bool backed = descriptor >= 0 && has_full_size(descriptor) &&
                  allocate(descriptor, folder, (char *)start - file.memory, size);
    close_both(descriptor, folder);
    // The file may have lost its name, or the program be out of descriptors, while readers go on.
    if (backed || descriptor < 0)
        backed |= populate(start, size);
    return backed;
}

bool ring_file_map_at(void *address, size_t size)
{
    int folder = ring_folder_open(false), descriptor = open_file(folder);
    bool mapped = descriptor >= 0 && map(address, size, descriptor);
    close_both(descriptor, folder);
    return mapped;
}

void ring_file_leave(void)
{
    int folder = file.memory ? ring_folder_open(false) : -1;
    if (folder < 0)
        return;
    ring_folder_remove_unclaimed(folder, file.name);
    close(folder);
}

void ring_file_forget(void)
{
    file.memory = NULL;
}
