#include "ring_folder.h"

#include "layer.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

// As in ../claims.py.
#define CLAIM_LASTS_NS (120 * SECOND)
#define TAGGED_GRACE_NS (60 * SECOND)
#define RESERVE "reserve"
// The folder's file system is the program's too: PyTorch passes its batches through /dev/shm.
enum { SPARE_SHARE = 8, MAX_SPARE_BYTES = 64 << 20, SPARE_FROM_FIRST_EVENTS = 512 << 10 };

typedef enum { NO_CLAIM, LAPSED_CLAIMS, STANDING_CLAIM } Claims;

static char path[PATH_MAX];

bool ring_folder_choose(void)
{
    const char *named = getenv("GLMON_RING_DIR");
    snprintf(path, sizeof path, "%s", named ? named : "");
    return named;
}

int ring_folder_open(bool may_make)
{
    struct stat status;
    if (may_make)
        mkdir(path, 0700);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return -1;
    if (fstat(folder, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & 022))
        return folder;
    close(folder);
    return -1;
}

bool ring_folder_can_spare(size_t size, bool for_first_events)
{
    struct statvfs space;
    if (statvfs(path, &space) != 0 || space.f_blocks == 0)
        return true;
    uint64_t most = for_first_events ? SPARE_FROM_FIRST_EVENTS : MAX_SPARE_BYTES;
    uint64_t spare = MIN((uint64_t)space.f_blocks * space.f_frsize / SPARE_SHARE, most);
    return (uint64_t)space.f_bavail * space.f_frsize >= size + spare;
}

bool ring_folder_spend_reserve(int folder)
{
    return unlinkat(folder, RESERVE, 0) == 0;
}

static bool has_suffix(const char *name, const char *suffix)
{
    const char *dot = strchr(name, '.');
    return dot && strcmp(dot, suffix) == 0;
}

static bool is_standing(int folder, const char *claim)
{
    struct stat status;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return fstatat(folder, claim, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           llabs((long long)now.tv_sec - status.st_mtime) < CLAIM_LASTS_NS / SECOND;
}

static Claims survey_claims(int folder, bool remove_lapsed)
{
    DIR *listing = opendir(path);
    if (!listing)
        return STANDING_CLAIM;
    Claims found = NO_CLAIM;
    for (struct dirent *entry; found != STANDING_CLAIM && (entry = readdir(listing));) {
        if (!has_suffix(entry->d_name, ".claim"))
            continue;
        found = is_standing(folder, entry->d_name) ? STANDING_CLAIM : LAPSED_CLAIMS;
        if (found == LAPSED_CLAIMS && remove_lapsed)
            unlinkat(folder, entry->d_name, 0);
    }
    closedir(listing);
    return found;
}

// The monitor of `glmon run` may start after its program has ended, and a draft is not yet locked.
static bool is_ring_past_grace(const char *name)
{
    long long created_ns;
    int tag_at = 0;
    if (sscanf(name, "%*u-%lld-%n", &created_ns, &tag_at) != 1 || !tag_at || created_ns < 0 ||
        !(has_suffix(name, ".ring") || has_suffix(name, ".new")))
        return false;
    return strcmp(name + tag_at, ".ring") == 0 || llabs(now_ns() - created_ns) >= TAGGED_GRACE_NS;
}

static bool is_dead(int folder, const char *name)
{
    int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return false;
    bool dead = flock(file, LOCK_SH | LOCK_NB) == 0;
    close(file);
    return dead;
}

void ring_folder_remove_dead(int folder)
{
    DIR *listing = survey_claims(folder, false) == STANDING_CLAIM ? NULL : opendir(path);
    if (!listing)
        return;
    ring_folder_spend_reserve(folder); // A killed monitor's.
    bool unclaimed = false;
    for (struct dirent *entry; (entry = readdir(listing));) {
        if (!is_ring_past_grace(entry->d_name) || !is_dead(folder, entry->d_name))
            continue;
        // A claim goes before what it claimed, which is how its monitor learns of the loss.
        if (!unclaimed && survey_claims(folder, true) == STANDING_CLAIM)
            break;
        unclaimed = true;
        unlinkat(folder, entry->d_name, 0);
    }
    closedir(listing);
}

void ring_folder_remove_unclaimed(int folder, const char *ring_name)
{
    if (is_ring_past_grace(ring_name) && survey_claims(folder, false) == NO_CLAIM)
        unlinkat(folder, ring_name, 0);
}
