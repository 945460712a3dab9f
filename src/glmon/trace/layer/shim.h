// What the parts of the shim share. It needs glibc's dynamic linker, and is empty elsewhere.
#pragma once

#include "opencl.h"

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>

#ifdef __GLIBC__
// Opens the loader that the program would have had without the shim. Returns NULL if nothing has
// asked for a loader yet, as when the shim is preloaded, unless it is `needed_now`.
void *shim_open_loader(bool needed_now);

// Opens a library by its path in the shim's folder.
void *shim_open_beside(const char *name, int mode);

bool shim_loader_takes_layers(void *loader);

// Makes it as if no library behind `handle` had ever exported the function.
void shim_withdraw(void *handle, const char *name);

static inline struct link_map *object_at(const void *address)
{
    Dl_info info;
    struct link_map *object = NULL;
    dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP);
    return object;
}

static inline struct link_map *shim_object(void)
{
    return object_at((void *)shim_withdraw);
}

// The first in the order of loading, which `l_next` follows.
static inline struct link_map *program_object(void)
{
    struct link_map *object = shim_object();
    while (object->l_prev)
        object = object->l_prev;
    return object;
}

// An entry of an object's dynamic section, or 0.
static inline uintptr_t dynamic_value(const struct link_map *object, long tag)
{
    for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

// The dynamic linker relocates these entries in place, but only where they are writable.
static inline const void *dynamic_table(const struct link_map *object, long tag)
{
    uintptr_t value = dynamic_value(object, tag);
    return (void *)(value && value < object->l_addr ? value + object->l_addr : value);
}
#endif
