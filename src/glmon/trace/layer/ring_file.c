#include "ring_file.h"

#include "layer.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

// A dead process's ring is kept until it is this old, so that every monitor has opened it.
#define GRACE_NS (10 * SECOND)
// The monitor of `glmon run` may start after its program has ended.
#define TAGGED_GRACE_NS (60 * SECOND)

// No descriptor is kept: a program may close them all, and reuse their numbers.
static char folder_path[PATH_MAX];
static char name[NAME_MAX];

static int open_folder(void)
{
    struct stat status;
    int folder = open(folder_path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return -1;
    if (fstat(folder, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & 022))
        return folder;
    close(folder);
    return -1;
}

// Each monitor holds a read lock on the folder.
static bool is_monitored(int folder)
{
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(folder, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

static bool may_be_wanted(const char *ring_name, bool monitored)
{
    long long created_ns;
    int tag_at = 0;
    if (sscanf(ring_name, "%*u-%lld-%n", &created_ns, &tag_at) != 1 || !tag_at || created_ns < 0)
        return true;
    const char *suffix = strchr(ring_name, '.');
    if (!suffix || (strcmp(suffix, ".ring") != 0 && strcmp(suffix, ".new") != 0))
        return true;
    long long age_ns = llabs(now_ns() - created_ns);
    if (strcmp(ring_name + tag_at, ".ring") != 0)
        return age_ns < TAGGED_GRACE_NS;
    return monitored && age_ns < GRACE_NS;
}

static void remove_dead_rings(int folder)
{
    DIR *listing = opendir(folder_path);
    if (!listing)
        return;
    bool monitored = is_monitored(folder);
    for (struct dirent *entry; (entry = readdir(listing));) {
        if (may_be_wanted(entry->d_name, monitored))
            continue;
        int file = openat(folder, entry->d_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (file < 0)
            continue;
        if (flock(file, LOCK_SH | LOCK_NB) == 0)
            unlinkat(folder, entry->d_name, 0);
        close(file);
    }
    closedir(listing);
}

// The mapping keeps the lock after the descriptor is closed, until the process ends or execs.
static void *lock_and_map(int file, const void *header, size_t header_size, size_t size)
{
    if (flock(file, LOCK_EX | LOCK_NB) != 0 ||
        write(file, header, header_size) != (ssize_t)header_size || ftruncate(file, size) != 0)
        return NULL;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

// Going past the limit would end the program with SIGXFSZ.
static bool fits_file_size_limit(size_t size)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= size;
}

void *ring_file_create(const void *header, size_t header_size, size_t size)
{
    const char *path = getenv("GLMON_RING_DIR"), *tag = getenv("GLMON_RUN_TAG");
    if (!path || !fits_file_size_limit(size))
        return NULL;
    snprintf(folder_path, sizeof folder_path, "%s", path);
    mkdir(folder_path, 0700);
    int folder = open_folder();
    if (folder < 0)
        return NULL;
    remove_dead_rings(folder);

    // Readers must not meet it before it is locked and has its header.
    char stem[128], draft[NAME_MAX];
    snprintf(stem, sizeof stem, "%d-%lld-%.64s", getpid(), (long long)now_ns(), tag ? tag : "");
    snprintf(draft, sizeof draft, "%s.new", stem);
    snprintf(name, sizeof name, "%s.ring", stem);
    void *memory = NULL;
    int file = openat(folder, draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file >= 0) {
        memory = lock_and_map(file, header, header_size, size);
        if (!memory || renameat(folder, draft, folder, name) != 0)
            unlinkat(folder, draft, 0);
        close(file);
    }
    close(folder);
    return memory;
}

bool ring_file_back(size_t offset, size_t size)
{
    int folder = open_folder();
    if (folder < 0)
        return false;
    int file = openat(folder, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    close(folder);
    if (file < 0)
        return false;
    bool backed = fits_file_size_limit(offset + size) && posix_fallocate(file, offset, size) == 0;
    close(file);
    return backed;
}

void ring_file_leave(void)
{
    int folder = name[0] ? open_folder() : -1;
    if (folder < 0)
        return;
    if (!may_be_wanted(name, is_monitored(folder)))
        unlinkat(folder, name, 0);
    close(folder);
}

void ring_file_forget(void)
{
    name[0] = '\0';
}
