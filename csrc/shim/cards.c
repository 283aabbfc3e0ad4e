/* Matching CUDA's devices with NVML's, by UUID. Ordinals and indices are only views. */
#include <stdio.h>
#include <stdlib.h>

#include "shim/shim.h"
#include "slice/config.h"

#define USUAL_PAGE (2 * MIB)

PER_THREAD int inside_nvml;
PER_PROCESS static bool nvml_started;

/* NVML counts its initialisations, and this one is never given up. */
bool nvml_start(void)
{
    if (!LOAD(nvml_started) && driver_find(LIB_NVML, true)) {
        inside_nvml++;
        STORE(nvml_started, real.nvmlInit_v2 && real.nvmlInit_v2() == NVML_SUCCESS);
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
    for (unsigned int index = 0; index < count && index < HS_CARDS; index++) {
        nvmlDevice_t device;
        if (NVML(nvmlDeviceGetHandleByIndex_v2, index, &device) == NVML_SUCCESS &&
            NVML(nvmlDeviceGetUUID, device, list->uuids[list->count], HS_UUID) == NVML_SUCCESS)
            list->numbers[list->count++] = (int)index;
    }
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
static int guess_number(CUdevice device)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (int skipped = 0; visible && skipped < device; skipped++)
        visible = strchr(visible, ',') ? strchr(visible, ',') + 1 : NULL;
    int64_t number = 0;
    struct text entry = text_trim(text_of(visible ? visible : ""));
    if (text_take_number(&entry, &number) && number < HS_CARDS)
        return (int)number;
    int before = 0;
    for (CUdevice other = 0; other < shim.card_count; other++)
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

static void find_in_nvml(struct card *card, const struct card_list *list)
{
    for (int i = 0; i < list->count; i++) {
        if (strcmp(list->uuids[i], card->uuid) == 0) {
            card->number = list->numbers[i];
            (void)NVML(nvmlDeviceGetHandleByIndex_v2, (unsigned)card->number, &card->nvml);
            return;
        }
    }
    char instance[HS_UUID];
    snprintf(instance, sizeof instance, "MIG%s", card->uuid + 3);
    if (NVML(nvmlDeviceGetHandleByUUID, instance, &card->nvml) == NVML_SUCCESS)
        hs_copy_text(card->uuid, instance, HS_UUID);
    else
        card->nvml = NULL;
    card->number = guess_number(card->device);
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

static int describe(struct card *card, const struct card_list *list)
{
    CUuuid uuid;
    if (CUDA(cuDeviceGetUuid_v2, &uuid, card->device) != CUDA_SUCCESS &&
        CUDA(cuDeviceGetUuid, &uuid, card->device) != CUDA_SUCCESS) {
        log_line(LOG_ERROR, "the driver gives no UUID for device %d, so its limit is unknown",
                 card->device);
        return -1;
    }
    write_uuid(card->uuid, &uuid);
    find_in_nvml(card, list);
    card->page = page_size(card->device);
    card->threads = attribute(card->device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                    attribute(card->device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    card->primary.card = card;
    return 0;
}

int cards_find(void)
{
    int count = 0;
    if (CUDA(cuDeviceGetCount, &count) != CUDA_SUCCESS || count > HS_CARDS) {
        log_line(LOG_ERROR,
                 "the driver does not count its cards, or has more than %d: name at most that many "
                 "in CUDA_VISIBLE_DEVICES",
                 HS_CARDS);
        return -1;
    }
    struct card_list list = {0};
    if (nvml_start())
        cards_of_nvml(&list);
    free(shim.cards);
    shim.cards = calloc(HS_CARDS, sizeof *shim.cards);
    shim.card_count = shim.cards ? count : 0;
    EACH_CARD (card) {
        card->device = (CUdevice)(card - shim.cards);
        if (describe(card, &list) != 0)
            return -1;
    }
    return shim.cards ? 0 : -1;
}
