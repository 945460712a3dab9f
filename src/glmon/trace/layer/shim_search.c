// Finishes the dynamic linker's search for a loader, which stopped early at the shim.
#include "shim.h"

#ifdef __GLIBC__
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

// ../environment.py makes the shim's folder, and the links in it.
#define FOLDER_MARK "/glmon-shim-"
#define SYSTEM_LINK_PREFIX "system-"

static struct link_map *first_linked_with(const char *name)
{
    for (struct link_map *object = program_object(); object; object = object->l_next) {
        const char *strings = dynamic_table(object, DT_STRTAB);
        for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == DT_NEEDED && strcmp(strings + entry->d_un.d_val, name) == 0)
                return object;
    }
    return NULL;
}

static bool is_part_of_dlopen(const struct link_map *object)
{
    static const char *const names[] = {"ld-linux", "ld64.so", "ld.so", "libc.so", "libdl.so"};
    for (size_t index = 0; index < sizeof names / sizeof *names; index++)
        if (strncmp(basename(object->l_name), names[index], strlen(names[index])) == 0)
            return true;
    return object == shim_object();
}

static _Unwind_Reason_Code stop_at_caller(struct _Unwind_Context *frame, void *caller)
{
    struct link_map *object = object_at((void *)_Unwind_GetIP(frame));
    if (!object || is_part_of_dlopen(object))
        return _URC_NO_REASON;
    *(struct link_map **)caller = object;
    return _URC_END_OF_STACK;
}

// The program or library whose own paths the dynamic linker would have searched.
static struct link_map *find_requester(const char *name)
{
    struct link_map *requester = first_linked_with(name);
    if (!requester) // Not backtrace(), which would load a libgcc_s ahead of the program's own.
        _Unwind_Backtrace(stop_at_caller, &requester);
    return requester;
}

// Its DT_RPATH, LD_LIBRARY_PATH, its DT_RUNPATH and the system's folders. The caller frees it.
static Dl_serinfo *search_path_of(struct link_map *object)
{
    Dl_serinfo size, *path;
    if (dlinfo(object, RTLD_DI_SERINFOSIZE, &size) != 0 || !(path = malloc(size.dls_size)))
        return NULL;
    dlinfo(object, RTLD_DI_SERINFOSIZE, path);
    dlinfo(object, RTLD_DI_SERINFO, path);
    return path;
}

// Those come after ld.so.cache. They are what follows the shim's own DT_RUNPATH in its own path.
static void drop_system_folders(Dl_serinfo *path, const Dl_serinfo *shims)
{
    for (unsigned left = shims->dls_cnt; left && path->dls_cnt; left--, path->dls_cnt--) {
        const char *folder = (shims->dls_serpath + left - 1)->dls_name;
        if (strstr(folder, FOLDER_MARK) ||
            strcmp(folder, (path->dls_serpath + path->dls_cnt - 1)->dls_name) != 0)
            return;
    }
}

static void *open_from_search_path(struct link_map *requester, const char *name, int mode)
{
    Dl_serinfo *path = search_path_of(requester), *shims = search_path_of(shim_object());
    void *loader = NULL;
    if (path && shims) {
        drop_system_folders(path, shims);
        for (unsigned index = 0; index < path->dls_cnt && !loader; index++) {
            const char *folder = (path->dls_serpath + index)->dls_name;
            char file[PATH_MAX];
            if (!strstr(folder, FOLDER_MARK) &&
                snprintf(file, sizeof file, "%s/%s", folder, name) < (int)sizeof file)
                loader = dlopen(file, mode);
        }
    }
    free(path);
    free(shims);
    return loader;
}

static void path_beside_shim(char path[PATH_MAX], const char *prefix, const char *name)
{
    const char *shim = shim_object()->l_name;
    snprintf(path, PATH_MAX, "%.*s%s%s", (int)(basename(shim) - shim), shim, prefix, name);
}

void *shim_open_beside(const char *name, int mode)
{
    char path[PATH_MAX];
    path_beside_shim(path, "", name);
    return dlopen(path, mode);
}

// By the link's target, so that the loader's $ORIGIN is its own folder.
static void *open_from_system(const char *name, int mode)
{
    char link[PATH_MAX], file[PATH_MAX] = "";
    path_beside_shim(link, SYSTEM_LINK_PREFIX, name);
    return readlink(link, file, sizeof file - 1) > 0 ? dlopen(file, mode) : NULL;
}

// If the shim's symbols are every library's to see, so must the loader's others be.
static int mode_for_loader(void)
{
    void *first = dlsym(dlopen(NULL, RTLD_LAZY), "clGetPlatformIDs");
    return RTLD_LAZY | (object_at(first) == shim_object() ? RTLD_GLOBAL : RTLD_LOCAL);
}

void *shim_open_loader(bool needed_now)
{
    const char *name = basename(shim_object()->l_name);
    struct link_map *requester = find_requester(name);
    if (!requester && !needed_now)
        return NULL;
    int mode = mode_for_loader();
    void *loader = open_from_search_path(requester ? requester : program_object(), name, mode);
    if (!loader)
        loader = open_from_system(name, mode);
    return loader ? loader : shim_open_beside(REAL_LOADER, mode);
}
#endif
