// Looks into loaded libraries, and takes symbols out of them.
#include "shim.h"

#ifdef __GLIBC__
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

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

void shim_withdraw(void *handle, const char *name)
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

// By the same sign as in ../loaders.py. In glibc, a handle is its object's link_map.
bool shim_loader_takes_layers(void *loader)
{
    return dl_iterate_phdr(names_layers, loader);
}
#endif
