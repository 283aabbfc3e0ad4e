/* Controls about a card's memory, and about one memory object. */
#include "rm/controls.h"

static void fill_fb_info(uint32_t gpu, NV2080_CTRL_FB_INFO *list, size_t count)
{
    reap();
    const uint32_t values[] = {
        [NV2080_CTRL_FB_INFO_INDEX_HEAP_FREE] = memory_free_on(gpu) / KIB,
        [NV2080_CTRL_FB_INFO_INDEX_RAM_SIZE] = CARD_BYTES / KIB,
        [NV2080_CTRL_FB_INFO_INDEX_TOTAL_RAM_SIZE] = CARD_BYTES / KIB,
        [NV2080_CTRL_FB_INFO_INDEX_USABLE_RAM_SIZE] = CARD_HEAP / KIB,
        [NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE] = CARD_HEAP / KIB,
        [NV2080_CTRL_FB_INFO_INDEX_BAR1_SIZE] = BAR1_BYTES / KIB,
        [NV2080_CTRL_FB_INFO_INDEX_BAR1_AVAIL_SIZE] = BAR1_BYTES / KIB,
        [NV2080_CTRL_FB_INFO_INDEX_BUS_WIDTH] = 192,
        [NV2080_CTRL_FB_INFO_INDEX_RAM_TYPE] = NV2080_CTRL_FB_INFO_RAM_TYPE_GDDR6,
        [NV2080_CTRL_FB_INFO_INDEX_PARTITION_COUNT] = 3,
        [NV2080_CTRL_FB_INFO_INDEX_FBP_COUNT] = 3,
        [NV2080_CTRL_FB_INFO_INDEX_FBP_MASK] = 7,
        [NV2080_CTRL_FB_INFO_INDEX_L2CACHE_SIZE] = 2304 * KIB,
        [NV2080_CTRL_FB_INFO_INDEX_LTC_COUNT] = 6,
        [NV2080_CTRL_FB_INFO_INDEX_LTS_COUNT] = 18,
    };
    fill_info(list, count, values, COUNT(values));
}

static void fb_info(struct call *call)
{
    NV2080_CTRL_FB_GET_INFO_PARAMS *p = call->parameters;
    fill_fb_info(call->object->gpu, p->fbInfoList, p->fbInfoListSize);
}

static void fb_info_v2(struct call *call)
{
    NV2080_CTRL_FB_GET_INFO_V2_PARAMS *p = call->parameters;
    fill_fb_info(call->object->gpu, p->fbInfoList, MIN(p->fbInfoListSize, COUNT(p->fbInfoList)));
}

static uint32_t address_space_of(const struct object *object)
{
    if (object->class == NV01_MEMORY_LOCAL_USER)
        return NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE_VIDMEM;
    return is_doorbell(object->class) ? NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE_REGMEM
                                      : NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE_SYSMEM;
}

static void address_space(struct call *call)
{
    NV0000_CTRL_CLIENT_GET_ADDR_SPACE_TYPE_PARAMS *p = call->parameters;
    const struct object *object = object_find(call->object->client, p->hObject);
    if (object)
        p->addrSpaceType = address_space_of(object);
    else
        call->status = NV_ERR_OBJECT_NOT_FOUND;
}

static bool has_huge_pages(const struct object *object)
{
    return state->memories[object->memory].size % (2 * MIB) == 0;
}

static void surface_info(struct call *call)
{
    NV0041_CTRL_GET_SURFACE_INFO_PARAMS *p = call->parameters;
    const struct object *object = call->object;
    uint32_t page = has_huge_pages(object) ? NVOS32_ATTR_PAGE_SIZE_HUGE : NVOS32_ATTR_PAGE_SIZE_4KB;
    const uint32_t values[] = {
        [NV0041_CTRL_SURFACE_INFO_INDEX_PHYS_SIZE] =
            state->memories[object->memory].size / (4 * KIB),
        [NV0041_CTRL_SURFACE_INFO_INDEX_PHYS_ATTR] = REF_NUM(NVOS32_ATTR_PAGE_SIZE, page),
        [NV0041_CTRL_SURFACE_INFO_INDEX_ADDR_SPACE_TYPE] = address_space_of(object),
    };
    fill_info(p->surfaceInfoList, p->surfaceInfoListSize, values, COUNT(values));
}

static void page_size(struct call *call)
{
    NV0041_CTRL_GET_MEM_PAGE_SIZE_PARAMS *p = call->parameters;
    p->pageSize = has_huge_pages(call->object) ? 2 * MIB : 4 * KIB;
}

const struct control memory_controls[] = {
    HANDLE(NV2080_CTRL_CMD_FB_GET_INFO, NV2080_CTRL_FB_GET_INFO_PARAMS, fb_info),
    HANDLE(NV2080_CTRL_CMD_FB_GET_INFO_V2, NV2080_CTRL_FB_GET_INFO_V2_PARAMS, fb_info_v2),
    ANSWER(NV0080_CTRL_CMD_FB_GET_CAPS_V2, NV0080_CTRL_FB_GET_CAPS_V2_PARAMS,
           .capsTbl = {0x0b, 0x81, 0x12}),
    HANDLE(NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE,
           NV0000_CTRL_CLIENT_GET_ADDR_SPACE_TYPE_PARAMS, address_space),
    HANDLE(NV0041_CTRL_CMD_GET_SURFACE_INFO, NV0041_CTRL_GET_SURFACE_INFO_PARAMS, surface_info),
    HANDLE(NV0041_CTRL_CMD_GET_MEM_PAGE_SIZE, NV0041_CTRL_GET_MEM_PAGE_SIZE_PARAMS, page_size),
    ACCEPT(NV0041_CTRL_CMD_SET_TAG),
    END_OF_CONTROLS,
};
