// A stand-in for libOpenCL.so.1 that puts the layer in front of a loader that ignores layers.
//
// Each process passes its calls to the loader that it would have had without the shim, and sees
// only the calls that this loader has. The shim also depends on REAL_LOADER, the loader that glmon
// expected, so that the dynamic linker finds a vendor's own additions there.
//
// It needs glibc's dynamic linker, and is empty elsewhere.
#include "core/system.h"
#include "opencl/signatures.h"

#include <dlfcn.h>
#include <link.h>

#ifdef __GLIBC__
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <unwind.h>

// trace/apis/opencl.py makes the shim's folder, and the links in it.
#define FOLDER_MARK "/glmon-shim-"
#define SYSTEM_LINK_PREFIX "system-"

static struct link_map *object_at(const void *address)
{
    Dl_info info;
    struct link_map *object = NULL;
    dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP);
    return object;
}

static struct link_map *shim_object(void)
{
    return object_at((void *)object_at);
}

// The first in the order of loading, which `l_next` follows.
static struct link_map *program_object(void)
{
    struct link_map *object = shim_object();
    while (object->l_prev)
        object = object->l_prev;
    return object;
}

// An entry of an object's dynamic section, or 0.
static uintptr_t dynamic_value(const struct link_map *object, long tag)
{
    for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

// The dynamic linker relocates these entries in place, but only where they are writable.
static const void *dynamic_table(const struct link_map *object, long tag)
{
    uintptr_t value = dynamic_value(object, tag);
    return (void *)(value && value < object->l_addr ? value + object->l_addr : value);
}

// The dynamic linker's search for a loader stopped early at the shim. This finishes it.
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

// Opens a library by its path in the shim's folder.
static void *open_beside(const char *name, int mode)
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

// Opens the loader that the program would have had without the shim. Returns NULL if nothing has
// asked for a loader yet, as when the shim is preloaded, unless it is `needed_now`.
static void *open_loader(bool needed_now)
{
    const char *name = basename(shim_object()->l_name);
    struct link_map *requester = find_requester(name);
    if (!requester && !needed_now)
        return NULL;
    int mode = mode_for_loader();
    void *loader = open_from_search_path(requester ? requester : program_object(), name, mode);
    if (!loader)
        loader = open_from_system(name, mode);
    return loader ? loader : open_beside(REAL_LOADER, mode);
}

typedef struct {
    uintptr_t address;
    int protection;
} Page;

static uintptr_t page_start(uintptr_t address)
{
    return address & -(uintptr_t)getpagesize();
}

static int find_protection(struct dl_phdr_info *object, size_t size, void *wanted)
{
    (void)size;
    Page *page = wanted;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++) {
        uintptr_t start = object->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
        if (page->address < start || page->address >= end)
            continue;
        if (part->p_type == PT_GNU_RELRO && page->address < page_start(end))
            return page->protection = PROT_READ;
        if (part->p_type == PT_LOAD)
            page->protection = PROT_READ | (part->p_flags & PF_W ? PROT_WRITE : 0) |
                               (part->p_flags & PF_X ? PROT_EXEC : 0);
    }
    return page->protection;
}

// Sets a word of a loaded object to zero, in this process alone.
static bool clear(const ElfW(Addr) * word)
{
    Page page = {.address = (uintptr_t)word};
    void *start = (void *)page_start(page.address);
    if (!dl_iterate_phdr(find_protection, &page) ||
        mprotect(start, 1, page.protection | PROT_WRITE) != 0)
        return false;
    *(ElfW(Addr) *)word = 0;
    mprotect(start, 1, page.protection);
    return true;
}

// `if (clNewCall)` reads such a reference, which was bound before any of the shim's code ran.
static void clear_weak_references(const void *function)
{
    for (struct link_map *object = program_object(); object; object = object->l_next) {
        const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
        const ElfW(Rela) *references = dynamic_table(object, DT_RELA);
        size_t count = dynamic_value(object, DT_RELASZ) / sizeof *references;
        // The relative ones come first. They are most of them, and name no symbol.
        for (size_t index = dynamic_value(object, DT_RELACOUNT); index < count; index++) {
            ElfW(Xword) info = references[index].r_info;
            size_t symbol = __ELF_NATIVE_CLASS == 64 ? ELF64_R_SYM(info) : ELF32_R_SYM(info);
            const ElfW(Addr) *word = (void *)(object->l_addr + references[index].r_offset);
            if (ELF32_ST_BIND(symbols[symbol].st_info) == STB_WEAK &&
                symbols[symbol].st_shndx == SHN_UNDEF && memcmp(word, &function, sizeof *word) == 0)
                clear(word);
        }
    }
}

// Makes it as if no library behind `handle` had ever exported the function.
static void withdraw(void *handle, const char *name)
{
    for (void *function; (function = dlsym(handle, name));) {
        const struct link_map *object = object_at(function);
        const ElfW(Sym) *symbol = NULL;
        Dl_info info;
        if (object == shim_object())
            clear_weak_references(function);
        // The dynamic linker passes over a symbol with no value.
        if (!dladdr1(function, &info, (void **)&symbol, RTLD_DL_SYMENT) || !symbol ||
            strcmp(info.dli_sname, name) != 0 || !clear(&symbol->st_value))
            return;
    }
}

static int names_layers(struct dl_phdr_info *object, size_t size, void *loader)
{
    (void)size;
    static const char variable[] = "OPENCL_LAYERS";
    if (object->dlpi_addr != ((struct link_map *)loader)->l_addr)
        return false;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD && (part->p_flags & (PF_R | PF_W)) == PF_R &&
            memmem((void *)(object->dlpi_addr + part->p_vaddr), part->p_filesz, variable,
                   sizeof variable - 1))
            return true;
    return false;
}

// By the same sign as in trace/apis/opencl.py. In glibc, a handle is its object's link_map.
static bool loader_takes_layers(void *loader)
{
    return dl_iterate_phdr(names_layers, loader);
}

enum {
#define CALL(slot, result, name, ...) INDEX_##name,
#include "opencl/signatures.def"
    CALL_COUNT
};

static const char *const NAMES[CALL_COUNT] = {
#define CALL(slot, result, name, ...) #name,
#include "opencl/signatures.def"
};

static void *loader;
static Function loaders_calls[CALL_COUNT], traced_calls[CALL_COUNT];
static _Thread_local bool starting;

static void adopt_loader(bool needed_now)
{
    if (!loader && (loader = open_loader(needed_now))) {
        void *shim = dlopen(shim_object()->l_name, RTLD_LAZY | RTLD_NOLOAD);
        for (int index = 0; index < CALL_COUNT; index++) {
            loaders_calls[index] = (Function)dlsym(loader, NAMES[index]);
            if (!loaders_calls[index] && shim)
                withdraw(shim, NAMES[index]);
        }
    }
    dlerror(); // What was looked for and not found is no error of the program's.
}

__attribute__((constructor)) static void adopt_loader_before_the_program_looks(void)
{
    adopt_loader(false);
}

static void put_layer_in_front(void)
{
    // Apart, or the clInitLayer of the user's own layer would be bound to this one's.
    void *layer = open_beside(LAYER, RTLD_LAZY | RTLD_LOCAL);
    cl_int (*start_layer)(cl_uint, const Function *, cl_uint *, const Function **) =
        layer ? dlsym(layer, "clInitLayer") : NULL;
    dlerror();
    if (!start_layer || !loaders_calls[INDEX_clGetPlatformIDs])
        return;

    static Function below[SLOTS];
#define CALL(slot, result, name, ...) below[slot] = loaders_calls[INDEX_##name];
#include "opencl/signatures.def"
    // The drivers start first, as they do under a loader that takes layers.
    cl_uint count;
    ((cl_int(*)(cl_uint, cl_platform_id *, cl_uint *))below[0])(0, NULL, &count);
    const Function *hooks;
    if (start_layer(SLOTS, below, &count, &hooks) != CL_SUCCESS)
        return;
#define CALL(slot, result, name, ...) traced_calls[INDEX_##name] = hooks[slot];
#include "opencl/signatures.def"
}

static void start(void)
{
    starting = true;
    adopt_loader(true);
    if (loader && !loader_takes_layers(loader))
        put_layer_in_front();
    starting = false;
}

static Function target(int index)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (starting) // A driver is calling OpenCL as it loads.
        return loaders_calls[index];
    pthread_once(&once, start);
    return traced_calls[index] ? traced_calls[index] : loaders_calls[index];
}

// For glmon doctor, which otherwise sees only the shim.
EXPORT const char *glmon_loader_behind_shim(void)
{
    adopt_loader(true);
    return loader ? ((struct link_map *)loader)->l_name : NULL;
}

// What each kind of call returns if the loader lacks it. Only a program that could not
// have started without the shim gets so far.
#define STATUS_REFUSAL CL_INVALID_OPERATION
#define OBJECT_REFUSAL refuse_object(argument_1)
#define POINTER_REFUSAL NULL
#define NOTHING_REFUSAL (void)0

static void *refuse_object(cl_int *error)
{
    if (error)
        *error = CL_INVALID_OPERATION;
    return NULL;
}

#define CALL(slot, result, name, ...)                                                              \
    EXPORT result##_TYPE name(EACH(PARAMETER, __VA_ARGS__))                                        \
    {                                                                                              \
        __typeof__(&name) function = (__typeof__(&name))target(INDEX_##name);                      \
        return function ? function(EACH(ARGUMENT, __VA_ARGS__)) : result##_REFUSAL;                \
    }
#include "opencl/signatures.def"
#endif
