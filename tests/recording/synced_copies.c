/* Preloaded, it keeps in $DISK what a power cut would leave: each file as it was last synced. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

int fsync(int file)
{
    char link[64], path[PATH_MAX] = "", copy_path[2 * PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0)
        return -1;
    snprintf(copy_path, sizeof copy_path, "%s%s", getenv("DISK"), strrchr(path, '/'));
    int copy = open(copy_path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    off_t offset = 0;
    while (sendfile(copy, file, &offset, 1 << 20) > 0)
        continue;
    return close(copy);
}

int fdatasync(int file)
{
    return fsync(file);
}
