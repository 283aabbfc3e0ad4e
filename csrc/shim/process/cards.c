/* Matching CUDA's devices with NVML's, by UUID. Ordinals and indices are only views. */
#include <stdio.h>
#include <stdlib.h>

#include "shim/process/process.h"
#include "slice/config.h"

#define USUAL_PAGE (2 * MIB)

PER_THREAD int inside_nvml;
PER_PROCESS static bool nvml_started;

/* NVML counts its initialisations, and this one is never given up. */
bool nvml_start(void)
{
    if (!LOAD(nvml_started) && driver_find(LIB_NVML, true)) {
        inside_nvml++;
        STORE(nvml_started, NVML(nvmlInit_v2, ) == NVML_SUCCESS);
        inside_nvml--;
    }
    return LOAD(nvml_started);
}

void cards_of_nvml(struct card_list *list)
{
    unsigned int count = 0;
    list->count = 0;
    if (NVML(nvmlDeviceGetCount_v2, &count) != NVML_SUCCESS)
        return;
    for (unsigned int index = 0; index < count && index < HS_INDICES; index++) {
        nvmlDevice_t device;
        if (NVML(nvmlDeviceGetHandleByIndex_v2, index, &device) == NVML_SUCCESS &&
            NVML(nvmlDeviceGetUUID, device, list->uuids[list->count], HS_UUID) == NVML_SUCCESS)
            list->numbers[list->count++] = (int)index;
    }
}

nvmlDevice_t card_in_nvml(struct card *card)
{
    nvmlDevice_t device;
    if (!LOAD(card->nvml) && nvml_start() &&
        NVML(nvmlDeviceGetHandleByUUID, card->uuid, &device) == NVML_SUCCESS)
        STORE(card->nvml, device);
    return LOAD(card->nvml);
}

static uint64_t attribute(CUdevice device, CUdevice_attribute name)
{
    int value = 0;
    return CUDA(cuDeviceGetAttribute, &value, name, device) == CUDA_SUCCESS ? (uint64_t)value : 0;
}

static uint64_t bus_address(CUdevice device)
{
    return attribute(device, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID) << 32 |
           attribute(device, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) << 16 |
           attribute(device, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID);
}

/* The index that NVML would have given: it lists cards in the bus's order. */
static int guess_number(CUdevice device, int count)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (int skipped = 0; visible && skipped < device; skipped++)
        visible = strchr(visible, ',') ? strchr(visible, ',') + 1 : NULL;
    int64_t number = 0;
    struct text entry = text_trim(text_of(visible ? visible : ""));
    if (text_take_number(&entry, &number) && number < HS_INDICES)
        return (int)number;
    int before = 0;
    for (CUdevice other = 0; other < count; other++)
        before += bus_address(other) < bus_address(device) ||
                  (bus_address(other) == bus_address(device) && other < device);
    return before;
}

static void write_uuid(char *text, const CUuuid *uuid)
{
    text += sprintf(text, "GPU");
    for (int i = 0; i < 16; i++)
        text += sprintf(text, i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x",
                        (unsigned char)uuid->bytes[i]);
}

static uint64_t page_size(CUdevice device)
{
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
    size_t size = 0;
    bool known = CUDA(cuMemGetAllocationGranularity, &size, &properties,
                      CU_MEM_ALLOC_GRANULARITY_MINIMUM) == CUDA_SUCCESS;
    return known && size >> UNIT_SHIFT && !(size & (size - 1)) ? size : USUAL_PAGE;
}

int cards_of_cuda(struct card found[HS_CARDS])
{
    int count = 0;
    if (CUDA(cuDeviceGetCount, &count) != CUDA_SUCCESS || count > HS_CARDS) {
        log_line(LOG_ERROR,
                 "the driver does not count its cards, or shows more than the %d that a slice can "
                 "use: name at most that many in CUDA_VISIBLE_DEVICES",
                 HS_CARDS);
        return -1;
    }
    for (CUdevice device = 0; device < count; device++) {
        CUuuid uuid;
        if (CUDA(cuDeviceGetUuid_v2, &uuid, device) != CUDA_SUCCESS &&
            CUDA(cuDeviceGetUuid, &uuid, device) != CUDA_SUCCESS) {
            log_line(LOG_ERROR, "the driver gives no UUID for device %d, so its limit is unknown",
                     device);
            return -1;
        }
        found[device] = (struct card){
            .device = device,
            .number = guess_number(device, count),
            .page = page_size(device),
            .threads = attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                       attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)};
        write_uuid(found[device].uuid, &uuid);
    }
    return count;
}

/* A card that is not among NVML's may be a MIG instance. */
static void find_in_nvml(struct card *card, const struct card_list *machine)
{
    char instance[HS_UUID];
    nvmlDevice_t device;
    for (int i = 0; i < machine->count; i++) {
        if (strcmp(machine->uuids[i], card->uuid) == 0) {
            card->number = machine->numbers[i];
            return;
        }
    }
    snprintf(instance, sizeof instance, "MIG%s", card->uuid + 3);
    if (NVML(nvmlDeviceGetHandleByUUID, instance, &device) == NVML_SUCCESS)
        hs_copy_text(card->uuid, instance, HS_UUID);
}

static struct card *known_card(const char *uuid)
{
    EACH_CARD (card) {
        if (strcmp(card->uuid, uuid) == 0)
            return card;
    }
    return NULL;
}

static struct card *adopt(struct card *found, const struct card_list *machine)
{
    lock(LOCK_SLICES);
    struct card *card = known_card(found->uuid);
    if (!card && shim.card_count < HS_CARDS && slices_enter(&shim.slices, machine, found)) {
        card = &shim.cards[shim.card_count];
        *card = *found;
        card->index = shim.card_count;
        card->primary.card = card;
        STORE(shim.card_count, shim.card_count + 1);
    } else if (!card && shim.card_count == HS_CARDS) {
        LOG_ONCE(LOG_ERROR, "a slice can use at most %d cards, so %s is refused", HS_CARDS,
                 found->uuid);
    }
    if (card && found->device >= 0 && !shim.by_ordinal[found->device]) {
        card->device = found->device;
        card->page = found->page;
        card->threads = found->threads;
        shim.by_ordinal[found->device] = card;
    }
    unlock(LOCK_SLICES);
    return card;
}

bool cards_adopt(struct card *found, int count, bool ask_nvml)
{
    struct card_list machine = {0};
    if (ask_nvml && nvml_start())
        cards_of_nvml(&machine);
    for (int i = 0; ask_nvml && i < count; i++)
        find_in_nvml(&found[i], &machine);
    for (int i = 0; i < count; i++, machine.count = 0)
        if (!adopt(&found[i], &machine))
            return false;
    return true;
}

struct card *card_named(const char *uuid, int likely_number)
{
    struct card *card = known_card(uuid);
    if (LIKELY(card))
        return card;
    struct card found = {.device = -1, .number = likely_number, .page = USUAL_PAGE};
    hs_copy_text(found.uuid, uuid, HS_UUID);
    return cards_adopt(&found, 1, true) ? known_card(found.uuid) : NULL;
}
