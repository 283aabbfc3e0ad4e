/* NVIDIA's libraries among those that the program has loaded. */
#include <dlfcn.h>
#include <link.h>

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

char *libcuda_at(void *address)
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
