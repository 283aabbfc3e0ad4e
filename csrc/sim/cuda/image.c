#include "sim/cuda/image.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"

static bool is_binary(const char *image)
{
    static const char *const magics[] = {"\177ELF", "\x50\xed\x55\xba", "\xb1\x43\x62\x46"};
    for (size_t i = 0; i < COUNT(magics); i++)
        if (strncmp(image, magics[i], 4) == 0)
            return true;
    return false;
}

CUresult read_image(const void *image, char **ptx)
{
    REQUIRE(image);
    *ptx = NULL;
    if (is_binary(image))
        return CUDA_SUCCESS;
    if (!strstr(image, ".version") && !strstr(image, ".entry"))
        return CUDA_ERROR_INVALID_IMAGE;
    *ptx = copy_memory(image, strlen(image) + 1);
    return CUDA_SUCCESS;
}

CUresult read_image_file(const char *path, char **ptx)
{
    char *text = NULL;
    size_t room = 0;
    REQUIRE(path);
    FILE *file = fopen(path, "re");
    if (!file)
        return CUDA_ERROR_FILE_NOT_FOUND;
    CUresult result =
        getdelim(&text, &room, 0, file) > 0 ? read_image(text, ptx) : CUDA_ERROR_INVALID_IMAGE;
    (void)fclose(file);
    free(text);
    return result;
}

/* The size in a declaration such as ".global .align 4 .b8 name[64];". */
static size_t declared_size(const char *at, const char *wanted)
{
    size_t element = 0;
    while (*at == '.' || isdigit((unsigned char)*at)) {
        if (*at == '.' && at[1] && strchr("bsuf", at[1]) && isdigit((unsigned char)at[2]))
            element = strtoul(at + 2, NULL, 10) / 8 % 32;
        at += strcspn(at, BLANKS);
        at += strspn(at, BLANKS);
    }
    size_t length = strcspn(at, BLANKS "[;=");
    if (wanted && (strlen(wanted) != length || strncmp(at, wanted, length) != 0))
        return 0;
    size_t count = at[length] == '[' ? strtoull(at + length + 1, NULL, 10) : 1;
    return element * (count < MAX_BYTES ? count : MAX_BYTES);
}

/* In instructions such as ld.global.u32 the word has no blank on either side. */
static size_t sum_declarations(const char *start, const char *end, const char *space,
                               const char *name)
{
    size_t bytes = 0;
    size_t length = strlen(space);
    for (const char *at = start; (at = memmem(at, end - at, space, length)); at += length)
        if ((at == start || strchr(BLANKS "{;", at[-1])) && isspace((unsigned char)at[length]) &&
            bytes < MAX_BYTES)
            bytes += declared_size(at, name);
    return bytes;
}

bool find_entry(const char *ptx, const char *name, size_t *local_bytes)
{
    size_t length = strlen(name);
    *local_bytes = 0;
    for (const char *at = ptx ? strstr(ptx, ".entry") : NULL; at; at = strstr(at, ".entry")) {
        at += strlen(".entry");
        at += strspn(at, BLANKS);
        if (strcspn(at, BLANKS "({") != length || strncmp(at, name, length) != 0)
            continue;
        const char *next = strstr(at, ".entry");
        *local_bytes = sum_declarations(at, next ? next : at + strlen(at), ".local", NULL);
        return true;
    }
    return !ptx;
}

size_t global_bytes(const char *ptx, const char *name)
{
    return ptx ? sum_declarations(ptx, ptx + strlen(ptx), ".global", name) : 0;
}
