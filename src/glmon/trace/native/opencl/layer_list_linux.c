#include "layer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "OPENCL_LAYERS="

static bool starts_variable(const char *piece)
{
    return piece[strcspn(piece, "=/")] == '=';
}

// The kernel's view of the environment still has the parts that were cut off, after the first.
// Returns the whole entry, for the caller to free; or NULL if `first` was cut from nothing.
static char *read_whole_entry(const char *first)
{
    FILE *environment = fopen("/proc/self/environ", "re");
    if (!environment)
        return NULL;
    char *piece = NULL, *whole = NULL;
    size_t room = 0;
    bool found = false;
    while (!found && getdelim(&piece, &room, '\0', environment) > 0)
        found = !strncmp(piece, PREFIX, strlen(PREFIX)) && !strcmp(piece + strlen(PREFIX), first);
    while (found && getdelim(&piece, &room, '\0', environment) > 0 && !starts_variable(piece)) {
        char *longer;
        if (asprintf(&longer, "%s%s:%s", whole ? "" : PREFIX, whole ? whole : first, piece) < 0)
            break;
        free(whole);
        whole = longer;
    }
    free(piece);
    fclose(environment);
    return whole;
}

void layer_list_restore(void)
{
    // Each of a process's loaders cuts the copy that it finds, and is still reading it.
    static char *whole, *copies[16];
    static unsigned copy_count;

    SHIELD_THREAD();
    const char *value = getenv("OPENCL_LAYERS");
    if (value && !whole)
        whole = read_whole_entry(value);
    bool is_ours = !copy_count || value == copies[copy_count - 1] + strlen(PREFIX);
    if (value && whole && is_ours && strcmp(value, whole + strlen(PREFIX)) != 0 &&
        copy_count < sizeof copies / sizeof *copies && (copies[copy_count] = strdup(whole)))
        putenv(copies[copy_count++]);
}
