/* NVIDIA's libraries among those that the program has loaded. */
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim/loader/driver.h"
#include "slice/config.h"

struct search {
    uintptr_t address;
    enum caller caller;
};

static int classify(struct dl_phdr_info *library, size_t size, void *data)
{
    struct search *search = data;
    const ElfW(Phdr) *parts = library->dlpi_phdr;
    (void)size;
    for (const ElfW(Phdr) *part = parts; part < parts + library->dlpi_phnum; part++) {
        if (part->p_type != PT_LOAD ||
            search->address - library->dlpi_addr - part->p_vaddr >= part->p_memsz)
            continue;
        const char *name = basename(library->dlpi_name);
        if (strstr(name, "libnvidia-ml"))
            search->caller = CALLER_NVML;
        else if ((strstr(name, "nvidia") && !strstr(name, "opencl")) || strstr(name, "nvcuvid"))
            search->caller = CALLER_GRAPHICS;
        return 1;
    }
    return 0;
}

/* Not dladdr, whose lock is held while a constructor runs, and perhaps waits for the driver. */
enum caller caller_at(const void *address)
{
    struct search search = {(uintptr_t)address, CALLER_COMPUTE};
    dl_iterate_phdr(classify, &search);
    return search.caller;
}

/* Where the libcuda that holds this address is loaded, or NULL. */
static char *libcuda_at(void *address)
{
    Dl_info info;
    bool found = address && dladdr(address, &info) && strstr(basename(info.dli_fname), "libcuda");
    return found ? info.dli_fbase : NULL;
}

bool libcuda_is_another(void *handle, void *caller)
{
    void *init = libc_dlsym(handle, "cuInit");
    return libcuda_at(init) && !libcuda_at(caller) &&
           !(driver_find(LIB_CUDA, false) && init == (void *)real.cuInit);
}

static void rebind(char *base)
{
    const ElfW(Phdr) *part = (const void *)(base + ((const ElfW(Ehdr) *)base)->e_phoff);
    uintptr_t tags[DT_NUM] = {0};
    while (part->p_type != PT_DYNAMIC)
        part++;
    for (const ElfW(Dyn) *entry = (const void *)(base + part->p_vaddr); entry->d_tag; entry++)
        tags[entry->d_tag < DT_NUM ? entry->d_tag : DT_NULL] = entry->d_un.d_ptr;
    const ElfW(Rela) *imports = (const void *)tags[DT_JMPREL];
    const ElfW(Sym) *symbols = (const void *)tags[DT_SYMTAB];
    for (size_t i = 0; i < tags[DT_PLTRELSZ] / sizeof *imports; i++) {
        const char *name =
            (char *)tags[DT_STRTAB] + symbols[ELF64_R_SYM(imports[i].r_info)].st_name;
        void **slot = (void **)(base + imports[i].r_offset);
        void *page = (void *)((uintptr_t)slot & -(uintptr_t)getpagesize());
        bool is_ours = strcmp(name, "ioctl") == 0 || strcmp(name, "close") == 0;
        void *first = is_ours ? libc_dlsym(dlopen(NULL, RTLD_LAZY), name) : *slot;
        if (*slot != first && mprotect(page, 1, PROT_READ | PROT_WRITE) == 0)
            STORE(*slot, first);
    }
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
        rebind(base);
    STORE(latest, mark);
}
