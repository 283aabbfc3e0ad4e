/* cuGetProcAddress, with the edge cases that real drivers were seen to have. */
#include "sim/cuda/driver.h"

#include <string.h>

static int driver_version(void)
{
    return open_machine() ? (int)machine.settings.driver_version : CUDA_VERSION;
}

/* So that a search need not compare the text of most names. */
__attribute__((constructor)) static void measure_names(void)
{
    for (struct sim_entry *entry = __start_sim_entries; entry < __stop_sim_entries; entry++)
        entry->base_length = sim_base_length(entry->name);
}

static bool is_per_thread(const struct sim_entry *entry)
{
    return strstr(entry->name, "_pt") != NULL;
}

static CUdriverProcAddressQueryResult search(const char *base, int version, bool per_thread,
                                             const struct sim_entry **out)
{
    const struct sim_entry *best[2] = {NULL, NULL};
    bool exists[2] = {false, false};
    size_t length = strlen(base);
    int newest = driver_version();
    for (const struct sim_entry *entry = __start_sim_entries; entry < __stop_sim_entries; entry++) {
        if (entry->base_length != length || memcmp(entry->name, base, length) != 0 ||
            entry->since > newest)
            continue;
        bool twin = is_per_thread(entry);
        exists[twin] = true;
        if (entry->since <= version && (!best[twin] || entry->since > best[twin]->since))
            best[twin] = entry;
    }
    *out = best[per_thread && exists[true]];
    if (*out)
        return CU_GET_PROC_ADDRESS_SUCCESS;
    return exists[false] ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                         : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

static CUresult resolve(const char *base, void **out, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status)
{
    REQUIRE(base && out && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    REQUIRE(version <= driver_version() || driver_version() < 13000);
    const struct sim_entry *entry;
    CUdriverProcAddressQueryResult found =
        search(base, version, flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, &entry);
    *out = entry ? entry->function : NULL;
    PUT_IF_WANTED(status, found);
    return CUDA_SUCCESS;
}

static CUresult resolve_v1(const char *base, void **out, int version, cuuint64_t flags)
{
    void *found;
    REQUIRE(out);
    TRY(resolve(base, &found, version, flags, NULL));
    return found ? PUT(out, found) : CUDA_ERROR_NOT_FOUND;
}

API(cuGetProcAddress, 11030, EARLY, (const char *base, void **out, int version, cuuint64_t flags),
    resolve_v1(base, out, version, flags))
API(cuGetProcAddress_v2, 12000, EARLY,
    (const char *base, void **out, int version, cuuint64_t flags,
     CUdriverProcAddressQueryResult *status),
    resolve(base, out, version, flags, status))
API(cuDriverGetVersion, 2020, EARLY, (int *out), PUT(out, driver_version()))

/* NVIDIA's private tables are not imitated, so cudart stops here. */
static CUresult no_table(struct sim_entry *entry, const void **out, const CUuuid *id)
{
    REQUIRE(out && id);
    *out = NULL;
    if (open_machine())
        sim_log_unmodelled(&machine, entry);
    return CUDA_ERROR_NOT_SUPPORTED;
}

API(cuGetExportTable, 3000, EARLY, (const void **out, const CUuuid *id),
    no_table(&entry_cuGetExportTable, out, id))
