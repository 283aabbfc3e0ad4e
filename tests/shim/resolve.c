/* Where pointers to the driver's functions lead, as "file+offset".
 *
 * resolve table NAME...   asks both resolvers for each name at every version and flag, and prints
 *                         each answer that differs from the one for the version before.
 * resolve cudart PATH     starts that libcudart, and prints the pointers that it has stored. */
#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* The first resolver ignores the last argument. */
typedef int resolver(const char *name, void **out, int version, uint64_t flags, int *status);

static void print_place(void *pointer)
{
    Dl_info info;
    if (dladdr(pointer, &info))
        printf("%s+%td\n", basename(info.dli_fname), (char *)pointer - (char *)info.dli_fbase);
    else
        printf("%p\n", pointer);
}

static void ask(resolver *resolve, int abi, const char *name, int flags)
{
    struct {
        void *pointer;
        int result, status;
    } now, before = {.result = -1};
    for (int step = 0; step < 150; step++) {
        int version = step / 10 * 1000 + step % 10 * 10;
        now.pointer = (void *)1;
        now.status = -1;
        now.result = resolve(name, &now.pointer, version, flags, &now.status);
        if (memcmp(&now, &before, sizeof now) != 0) {
            printf("v%d '%s' flags=%d from=%d result=%d status=%d ", abi, name, flags, version,
                   now.result, now.status);
            print_place(now.pointer);
        }
        before = now;
    }
}

static void print_table(void *driver, char **names)
{
    for (int abi = 1; abi <= 2; abi++) {
        resolver *first = dlsym(driver, abi == 1 ? "cuGetProcAddress" : "cuGetProcAddress_v2");
        resolver *resolve;
        first("cuGetProcAddress", (void **)&resolve, abi == 1 ? 11030 : 12000, 0, NULL);
        for (char **name = names; *name; name++)
            for (int flags = 0; flags <= 4; flags += 1 + (flags == 2))
                ask(resolve, abi, *name, flags);
    }
}

static int print_stored(struct dl_phdr_info *object, size_t size, void *path)
{
    for (int i = 0; size && strcmp(object->dlpi_name, path) == 0 && i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        void **words = (void **)((object->dlpi_addr + segment->p_vaddr) & ~(uintptr_t)7);
        size_t count =
            segment->p_type == PT_LOAD && segment->p_flags & PF_W ? segment->p_memsz / 8 : 0;
        for (Dl_info info; count; count--, words++)
            if (dladdr(*words, &info) && info.dli_saddr == *words &&
                !strncmp(info.dli_sname, "cu", 2))
                print_place(*words);
    }
    return 0;
}

int main(int count, char **arguments)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver || count < 3)
        return 1;
    if (strcmp(arguments[1], "table") == 0) {
        print_table(driver, arguments + 2);
        return 0;
    }
    int (*get_device_count)(int *) = dlsym(dlopen(arguments[2], RTLD_NOW), "cudaGetDeviceCount");
    printf("result=%d\n", get_device_count(&count));
    return dl_iterate_phdr(print_stored, arguments[2]);
}
