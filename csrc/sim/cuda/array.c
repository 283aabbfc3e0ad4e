/* Arrays and mipmaps. Sparse and deferred ones get their memory from cuMemCreate. */
#include "sim/cuda/layout.h"
#include "sim/cuda/memory.h"
#include "sim/cuda/work.h"

enum { TILE = 64 << 10, MOST_LEVELS = 18 };

/* A mipmap is one too; its levels are arrays with no memory of their own. */
struct CUarray_st {
    struct object object;
    CUDA_ARRAY3D_DESCRIPTOR descriptor;
    size_t bytes;
    struct allocation *memory;
    struct store store;
    struct link bindings, children;
    bool is_level;
    unsigned level_count;
    CUarray levels[MOST_LEVELS];
};

static void drop_array(void *self)
{
    CUarray array = self;
    destroy_all(&array->children);
    drop_bindings(&array->bindings, 0, UINT64_MAX);
    store_release(&array->store);
    if (array->memory)
        heap_free(array->memory);
    drop_handle(array);
}

static CUarray new_array(enum type type, const CUDA_ARRAY3D_DESCRIPTOR *in, struct link *owner)
{
    CUarray array = new_handle(type, sizeof *array, owner, drop_array);
    struct layout layout = layout_of(in);
    array->descriptor = *in;
    array->store.size = layout.row_bytes * layout.rows * layout.slices;
    return array;
}

static CUresult create(CUarray *out, enum type type, const CUDA_ARRAY3D_DESCRIPTOR *in,
                       unsigned levels, bool pays)
{
    CUcontext context = current()->base;
    struct allocation *memory = NULL;
    size_t bytes = 0;
    REQUIRE(out);
    TRY(check_descriptor(in));
    levels = sim_max(1, sim_min(levels, most_levels(in)));
    for (unsigned i = 0; i < levels; i++) {
        CUDA_ARRAY3D_DESCRIPTOR level = level_of(*in, i);
        bytes += layout_of(&level).bytes;
    }
    if (pays && !(in->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)))
        TRY(heap_allocate(&context->arrays, bytes, INTERNAL, &memory));
    *out = new_array(type, in, &context->objects);
    (*out)->memory = memory;
    (*out)->bytes = bytes;
    (*out)->level_count = levels;
    return CUDA_SUCCESS;
}

CUresult create_mipmap(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *in, unsigned levels,
                       bool pays)
{
    return create((CUarray *)out, A_MIPMAP, in, levels, pays);
}

struct store *array_contents(CUarray array, size_t *row_bytes, size_t *rows)
{
    if (!find_handle(array, AN_ARRAY))
        return NULL;
    struct layout layout = layout_of(&array->descriptor);
    *row_bytes = layout.row_bytes;
    *rows = layout.rows;
    return &array->store;
}

static CUresult destroy(CUarray array)
{
    REQUIRE(!array->is_level);
    drop_array(array);
    return CUDA_SUCCESS;
}

static CUresult get_level(CUarray *out, CUarray mipmap, unsigned level)
{
    REQUIRE(level < mipmap->level_count);
    if (!mipmap->levels[level]) {
        CUDA_ARRAY3D_DESCRIPTOR descriptor = level_of(mipmap->descriptor, level);
        mipmap->levels[level] = new_array(AN_ARRAY, &descriptor, &mipmap->children);
        mipmap->levels[level]->is_level = true;
    }
    return PUT(out, mipmap->levels[level]);
}

/* A plane is described as one channel of the whole array's extent. */
static CUresult get_plane(CUarray *out, CUarray array, unsigned plane)
{
    CUDA_ARRAY3D_DESCRIPTOR descriptor = array->descriptor;
    REQUIRE(plane < planes_of(&descriptor));
    if (!array->levels[plane]) {
        descriptor.Format = CU_AD_FORMAT_UNSIGNED_INT8;
        descriptor.NumChannels = 1;
        array->levels[plane] = new_array(AN_ARRAY, &descriptor, &array->children);
        array->levels[plane]->is_level = true;
    }
    return PUT(out, array->levels[plane]);
}

static CUresult requirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *out, CUarray array, CUdevice device)
{
    int card;
    TRY(card_of(device, &card));
    REQUIRE(array->descriptor.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING);
    size_t size = sim_round_up((int64_t)array->bytes, TILE);
    return PUT(out, ((CUDA_ARRAY_MEMORY_REQUIREMENTS){.size = size, .alignment = TILE}));
}

static CUresult sparse_properties(CUDA_ARRAY_SPARSE_PROPERTIES *out, CUarray array)
{
    CUDA_ARRAY3D_DESCRIPTOR strip = array->descriptor;
    REQUIRE(strip.Flags & CUDA_ARRAY3D_SPARSE);
    strip.Width = 128;
    unsigned height = TILE / layout_of(&strip).row_bytes;
    return PUT(out, ((CUDA_ARRAY_SPARSE_PROPERTIES){.tileExtent = {128, height, 1},
                                                    .miptailFirstLevel = array->level_count}));
}

/* A mapping is known by where it starts. */
static uint64_t place_of(const CUarrayMapInfo *in)
{
    if (in->subresourceType == CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL)
        return (uint64_t)1 << 62 | (uint64_t)in->subresource.miptail.layer << 44 |
               in->subresource.miptail.offset;
    __auto_type at = in->subresource.sparseLevel;
    return (uint64_t)at.level << 51 | (uint64_t)(at.layer + at.offsetZ) << 34 |
           (uint64_t)at.offsetY << 17 | at.offsetX;
}

static CUresult map_one(const CUarrayMapInfo *in)
{
    CUarray array = find_handle(in->resource.array,
                                in->resourceType == CU_RESOURCE_TYPE_ARRAY ? AN_ARRAY : A_MIPMAP);
    if (!array)
        return CUDA_ERROR_INVALID_HANDLE;
    unsigned flags = array->descriptor.Flags;
    bool maps = in->memOperationType == CU_MEM_OPERATION_TYPE_MAP;
    struct physical *physical = maps ? find_physical(in->memHandle.memHandle) : NULL;
    REQUIRE(flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING));
    REQUIRE(!maps ||
            (physical && physical->properties.allocFlags.usage & CU_MEM_CREATE_USAGE_TILE_POOL));
    bool sparse = flags & CUDA_ARRAY3D_SPARSE;
    REQUIRE(!maps || fits(in->offset, sparse ? TILE : array->bytes, physical->store.size));
    uint64_t place = sparse ? place_of(in) : 0;
    drop_bindings(&array->bindings, place, 1);
    if (maps)
        add_binding(&array->bindings, physical, place);
    return CUDA_SUCCESS;
}

static CUresult map_all(const CUarrayMapInfo *list, unsigned count, CUstream stream)
{
    REQUIRE(list);
    TRY(use_live_stream(&stream));
    for (unsigned i = 0; i < count; i++)
        TRY(map_one(&list[i]));
    return CUDA_SUCCESS;
}

#define CREATE(depth, flags)                                                                       \
    (in ? create(out, AN_ARRAY,                                                                    \
                 &(CUDA_ARRAY3D_DESCRIPTOR){in->Width, in->Height, depth, in->Format,              \
                                            in->NumChannels, flags},                               \
                 1, true)                                                                          \
        : CUDA_ERROR_INVALID_VALUE)

API(cuArrayCreate, 2000, CONTEXT | UNSAFE, (CUarray * out, const CUDA_ARRAY_DESCRIPTOR_v1 *in),
    IF_32_BIT_WORKS(CREATE(0, 0)))
API(cuArrayCreate_v2, 3020, CONTEXT | UNSAFE, (CUarray * out, const CUDA_ARRAY_DESCRIPTOR *in),
    CREATE(0, 0))
API(cuArray3DCreate, 2000, CONTEXT | UNSAFE, (CUarray * out, const CUDA_ARRAY3D_DESCRIPTOR_v1 *in),
    IF_32_BIT_WORKS(CREATE(in->Depth, in->Flags)))
API(cuArray3DCreate_v2, 3020, CONTEXT | UNSAFE, (CUarray * out, const CUDA_ARRAY3D_DESCRIPTOR *in),
    create(out, AN_ARRAY, in, 1, true))
API(cuMipmappedArrayCreate, 5000, CONTEXT | UNSAFE,
    (CUmipmappedArray * out, const CUDA_ARRAY3D_DESCRIPTOR *in, unsigned levels),
    create_mipmap(out, in, levels, true))
STREAM_API(cuMemMapArrayAsync, 11010, INIT,
           (CUarrayMapInfo * list, unsigned count, CUstream stream),
           map_all(list, count, S(stream)))

#define ON_ARRAY(...) (find_handle(array, AN_ARRAY) ? (__VA_ARGS__) : CUDA_ERROR_INVALID_HANDLE)
#define ON_MIPMAP(...) (find_handle(mipmap, A_MIPMAP) ? (__VA_ARGS__) : CUDA_ERROR_INVALID_HANDLE)

API(cuArrayDestroy, 2000, UNSAFE, (CUarray array), ON_ARRAY(destroy(array)))
API(cuArrayGetDescriptor_v2, 3020, INIT, (CUDA_ARRAY_DESCRIPTOR * out, CUarray array),
    ON_ARRAY(PUT(out, ((CUDA_ARRAY_DESCRIPTOR){array->descriptor.Width, array->descriptor.Height,
                                               array->descriptor.Format,
                                               array->descriptor.NumChannels}))))
API(cuArray3DGetDescriptor_v2, 3020, INIT, (CUDA_ARRAY3D_DESCRIPTOR * out, CUarray array),
    ON_ARRAY(PUT(out, array->descriptor)))
API(cuArrayGetMemoryRequirements, 11060, INIT,
    (CUDA_ARRAY_MEMORY_REQUIREMENTS * out, CUarray array, CUdevice device),
    ON_ARRAY(requirements(out, array, device)))
API(cuArrayGetPlane, 11020, INIT, (CUarray * out, CUarray array, unsigned plane),
    ON_ARRAY(get_plane(out, array, plane)))
API(cuArrayGetSparseProperties, 11010, INIT, (CUDA_ARRAY_SPARSE_PROPERTIES * out, CUarray array),
    ON_ARRAY(sparse_properties(out, array)))
API(cuMipmappedArrayDestroy, 5000, UNSAFE, (CUmipmappedArray mipmap),
    ON_MIPMAP(destroy((CUarray)mipmap)))
API(cuMipmappedArrayGetLevel, 5000, INIT, (CUarray * out, CUmipmappedArray mipmap, unsigned level),
    ON_MIPMAP(get_level(out, (CUarray)mipmap, level)))
API(cuMipmappedArrayGetMemoryRequirements, 11060, INIT,
    (CUDA_ARRAY_MEMORY_REQUIREMENTS * out, CUmipmappedArray mipmap, CUdevice device),
    ON_MIPMAP(requirements(out, (CUarray)mipmap, device)))
API(cuMipmappedArrayGetSparseProperties, 11010, INIT,
    (CUDA_ARRAY_SPARSE_PROPERTIES * out, CUmipmappedArray mipmap),
    ON_MIPMAP(sparse_properties(out, (CUarray)mipmap)))
