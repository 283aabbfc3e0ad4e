/* Changing what a loaded library's imports lead to. */
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim/loader/driver.h"

/* Visit each place in which a library keeps the address of another's symbol. */
static void each_import(uintptr_t base, const ElfW(Phdr) * part,
                        void (*visit)(const char *name, void **slot, void *data), void *data)
{
    uintptr_t tags[DT_NUM] = {0};
    while (part->p_type != PT_DYNAMIC)
        part++;
    for (const ElfW(Dyn) *entry = (const void *)(base + part->p_vaddr); entry->d_tag; entry++)
        tags[entry->d_tag < DT_NUM ? entry->d_tag : DT_NULL] = entry->d_un.d_ptr;
    /* The loader has made these addresses absolute, unless it could not write: as in the vDSO. */
    const ElfW(Sym) *symbols = (const void *)tags[DT_SYMTAB];
    for (int plt = 0; plt < 2 && (part->p_flags & PF_W); plt++) {
        const ElfW(Rela) *imports = (const void *)tags[plt ? DT_JMPREL : DT_RELA];
        for (size_t i = 0; i < tags[plt ? DT_PLTRELSZ : DT_RELASZ] / sizeof *imports; i++) {
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(imports[i].r_info)];
            if (symbol != symbols && symbol->st_shndx == SHN_UNDEF && !imports[i].r_addend)
                visit((char *)tags[DT_STRTAB] + symbol->st_name,
                      (void **)(base + imports[i].r_offset), data);
        }
    }
}

static void rebind(void **slot, void *function)
{
    void *page = (void *)((uintptr_t)slot & -(uintptr_t)getpagesize());
    if (function && *slot != function && mprotect(page, 1, PROT_READ | PROT_WRITE) == 0)
        STORE(*slot, function);
}

static void bind_to_us(const char *name, void **slot, void *unused)
{
    (void)unused;
    if (strcmp(name, "ioctl") == 0 || strcmp(name, "close") == 0)
        rebind(slot, libc_dlsym(dlopen(NULL, RTLD_LAZY), name));
}

static int count_loads(struct dl_phdr_info *library, size_t size, void *loads)
{
    (void)size;
    *(uint64_t *)loads = library->dlpi_adds;
    return 1;
}

/* RTLD_DEEPBIND and dlmopen bind libcuda straight to libc. The program's first look-up on the
 * handle is our first chance to mend that. */
void libcuda_rebind(void *handle)
{
    static uint64_t latest;
    uint64_t loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    uint64_t mark = (uintptr_t)handle ^ loads << 48;
    char *base = LOAD(latest) == mark ? NULL : libcuda_at(libc_dlsym(handle, "cuInit"));
    if (base)
        each_import((uintptr_t)base, (const void *)(base + ((const ElfW(Ehdr) *)base)->e_phoff),
                    bind_to_us, NULL);
    STORE(latest, mark);
}

/* The loader's counts, and the imports of libcuda's functions by the libraries that are new. */
struct links {
    uint64_t adds, subs, passed;
    size_t count;
    struct link {
        void **slot, *door;
        char name[80];
    } *list;
};

/* As of the latest binding. Only callbacks touch it, and the loader runs one at a time. */
static struct links gated;

static void note_link(const char *name, void **slot, void *data)
{
    struct links *links = data;
    struct link *list =
        is_cuda_name(name) ? realloc(links->list, (links->count + 1) * sizeof *list) : NULL;
    if (list) {
        links->list = list;
        list[links->count].slot = slot;
        hs_copy_text(list[links->count++].name, name, sizeof list->name);
    }
}

/* This and bind_links give 1 when all is bound. */
static int find_links(struct dl_phdr_info *library, size_t size, void *data)
{
    struct links *links = data;
    (void)size;
    links->adds = library->dlpi_adds;
    links->subs = library->dlpi_subs;
    if (links->adds == gated.adds && links->subs == gated.subs)
        return 1;
    if (links->passed++ >= gated.passed || links->subs != gated.subs)
        each_import(library->dlpi_addr, library->dlpi_phdr, note_link, links);
    return 0;
}

static int bind_links(struct dl_phdr_info *library, size_t size, void *data)
{
    const struct links *links = data;
    (void)size;
    if (links->adds != library->dlpi_adds || links->subs != library->dlpi_subs)
        return -1;
    for (const struct link *link = links->list; link < links->list + links->count; link++)
        rebind(link->slot, *link->slot ? link->door : NULL);
    gated = *links;
    return 1;
}

/* A fork waits for our thread, or its child would find the loader's lock taken for good. A thread
 * of the program may hold that lock already, and so must not wait for ours. */
static bool binds_all(int (*visit)(struct dl_phdr_info *, size_t, void *), struct links *links,
                      bool in_background)
{
    if (in_background)
        lock(LOCK_SLICES);
    int result = dl_iterate_phdr(visit, links);
    if (in_background)
        unlock(LOCK_SLICES);
    return result == 1;
}

/* The look-ups cannot be made inside a callback, and wait for a library that is half loaded. */
void libraries_gate(bool in_background)
{
    for (bool is_done = false; !is_done;) {
        struct links links = {0};
        is_done = binds_all(find_links, &links, in_background);
        for (size_t i = 0; i < links.count; i++)
            links.list[i].door = gate_find(links.list[i].name);
        is_done = is_done || binds_all(bind_links, &links, in_background);
        free(links.list);
    }
}
