/* The many spellings of a copy and of a memset. */
#include "sim/cuda/memory.h"
#include "sim/cuda/work.h"

static CUresult finish(CUstream stream, const struct work *work, bool blocks)
{
    if (blocks)
        TRY(use_live_stream(&stream));
    TRY(submit(stream, work));
    if (blocks)
        wait_for(tail_of(stream));
    return CUDA_SUCCESS;
}

#define ANY(pointer) ((struct place){.address = (uintptr_t)(pointer)})
#define DEVICE(pointer) ((struct place){.address = (pointer), .on_device = true})
#define ARRAY(handle, start) ((struct place){.array = (handle), .offset = (start)})

static CUresult copy(struct place to, struct place from, size_t size, CUstream stream, bool blocks)
{
    const struct work work = {CU_GRAPH_NODE_TYPE_MEMCPY, .copy = {to, from, size, 1, 1, 0}};
    return finish(stream, &work, blocks);
}

/* The blocking form and the asynchronous one. */
#define COPY_API(name, async_name, version, to, from, ...)                                         \
    BLOCKING_API(name, version, CONTEXT, (__VA_ARGS__, size_t size),                               \
                 copy(to, from, size, default_stream, true))                                       \
    STREAM_API(async_name, version, INIT, (__VA_ARGS__, size_t size, CUstream stream),             \
               copy(to, from, size, S(stream), false))

COPY_API(cuMemcpy, cuMemcpyAsync, 4000, ANY(to), ANY(from), CUdeviceptr to, CUdeviceptr from)
COPY_API(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, 3020, DEVICE(to), ANY(from), CUdeviceptr to,
         const void *from)
COPY_API(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, 3020, ANY(to), DEVICE(from), void *to,
         CUdeviceptr from)
COPY_API(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, 3020, DEVICE(to), DEVICE(from), CUdeviceptr to,
         CUdeviceptr from)
COPY_API(cuMemcpyHtoA_v2, cuMemcpyHtoAAsync_v2, 3020, ARRAY(to, offset), ANY(from), CUarray to,
         size_t offset, const void *from)
COPY_API(cuMemcpyAtoH_v2, cuMemcpyAtoHAsync_v2, 3020, ANY(to), ARRAY(from, offset), void *to,
         CUarray from, size_t offset)
COPY_API(cuMemcpyPeer, cuMemcpyPeerAsync, 4000, DEVICE(to), DEVICE(from), CUdeviceptr to,
         CUcontext target __attribute__((unused)), CUdeviceptr from,
         CUcontext source __attribute__((unused)))

static CUresult describe_place(struct place *place, CUmemorytype type, const void *host,
                               CUdeviceptr device, CUarray array, const size_t at[3])
{
    REQUIRE(type >= CU_MEMORYTYPE_HOST && type <= CU_MEMORYTYPE_UNIFIED);
    if (type == CU_MEMORYTYPE_ARRAY) {
        REQUIRE(array_contents(array, &place->pitch, &place->rows));
        place->array = array;
    }
    place->address = type == CU_MEMORYTYPE_HOST ? (uintptr_t)host : device;
    place->on_device = type == CU_MEMORYTYPE_DEVICE;
    place->offset = (at[2] * place->rows + at[1]) * place->pitch + at[0];
    return CUDA_SUCCESS;
}

CUresult describe_copy(struct work *work, const CUDA_MEMCPY3D *in)
{
    REQUIRE(in);
    struct place to = {.pitch = in->dstPitch, .rows = in->dstHeight};
    struct place from = {.pitch = in->srcPitch, .rows = in->srcHeight};
    TRY(describe_place(&to, in->dstMemoryType, in->dstHost, in->dstDevice, in->dstArray,
                       (size_t[]){in->dstXInBytes, in->dstY, in->dstZ}));
    TRY(describe_place(&from, in->srcMemoryType, in->srcHost, in->srcDevice, in->srcArray,
                       (size_t[]){in->srcXInBytes, in->srcY, in->srcZ}));
    REQUIRE(in->Height <= 1 || (in->WidthInBytes <= to.pitch && in->WidthInBytes <= from.pitch));
    *work = (struct work){CU_GRAPH_NODE_TYPE_MEMCPY,
                          .copy = {to, from, in->WidthInBytes, in->Height, in->Depth, 0}};
    return CUDA_SUCCESS;
}

static CUresult copy_3d(const CUDA_MEMCPY3D *in, CUstream stream, bool blocks)
{
    struct work work;
    TRY(describe_copy(&work, in));
    return finish(stream, &work, blocks);
}

#define SAME(field) .field = in->field
#define SAME_SIDE(side)                                                                            \
    SAME(side##XInBytes), SAME(side##Y), SAME(side##MemoryType), SAME(side##Host),                 \
        SAME(side##Device), SAME(side##Array), SAME(side##Pitch)

static CUresult copy_2d(const CUDA_MEMCPY2D *in, CUstream stream, bool blocks)
{
    REQUIRE(in);
    const CUDA_MEMCPY3D deep = {SAME_SIDE(src), SAME_SIDE(dst), SAME(WidthInBytes), SAME(Height),
                                .Depth = 1};
    return copy_3d(&deep, stream, blocks);
}

BLOCKING_API(cuMemcpy2D_v2, 3020, CONTEXT, (const CUDA_MEMCPY2D *in),
             copy_2d(in, default_stream, true))
BLOCKING_API(cuMemcpy2DUnaligned_v2, 3020, CONTEXT, (const CUDA_MEMCPY2D *in),
             copy_2d(in, default_stream, true))
BLOCKING_API(cuMemcpy3D_v2, 3020, CONTEXT, (const CUDA_MEMCPY3D *in),
             copy_3d(in, default_stream, true))
STREAM_API(cuMemcpy2DAsync_v2, 3020, INIT, (const CUDA_MEMCPY2D *in, CUstream stream),
           copy_2d(in, S(stream), false))
STREAM_API(cuMemcpy3DAsync_v2, 3020, INIT, (const CUDA_MEMCPY3D *in, CUstream stream),
           copy_3d(in, S(stream), false))

CUresult describe_fill(struct work *work, const CUDA_MEMSET_NODE_PARAMS *in)
{
    REQUIRE(in && (in->elementSize == 1 || in->elementSize == 2 || in->elementSize == 4));
    REQUIRE(in->dst % in->elementSize == 0 && in->width <= MAX_BYTES);
    REQUIRE(in->height <= 1 || in->width * in->elementSize <= in->pitch);
    uint32_t word = in->value;
    if (in->elementSize < 4)
        word = in->elementSize == 1 ? (word & 0xff) * 0x01010101 : (word & 0xffff) * 0x00010001;
    *work = (struct work){CU_GRAPH_NODE_TYPE_MEMSET,
                          .copy = {.to = {in->dst, .pitch = in->pitch, .on_device = true},
                                   .width = in->width * in->elementSize,
                                   .height = in->height,
                                   .depth = 1,
                                   .word = word}};
    return CUDA_SUCCESS;
}

/* Even the forms without a stream return before the card has done them. */
static CUresult fill(CUdeviceptr to, size_t pitch, unsigned value, unsigned element, size_t width,
                     size_t height, CUstream stream)
{
    struct work work;
    TRY(describe_fill(&work, &(CUDA_MEMSET_NODE_PARAMS){to, pitch, value, element, width, height}));
    return submit(stream, &work);
}

#define FILL_API(bits, type)                                                                       \
    BLOCKING_API(cuMemsetD##bits##_v2, 3020, CONTEXT, (CUdeviceptr to, type value, size_t count),  \
                 fill(to, 0, value, sizeof value, count, 1, default_stream))                       \
    STREAM_API(cuMemsetD##bits##Async, 3020, INIT,                                                 \
               (CUdeviceptr to, type value, size_t count, CUstream stream),                        \
               fill(to, 0, value, sizeof value, count, 1, S(stream)))                              \
    BLOCKING_API(cuMemsetD2D##bits##_v2, 3020, CONTEXT,                                            \
                 (CUdeviceptr to, size_t pitch, type value, size_t width, size_t height),          \
                 fill(to, pitch, value, sizeof value, width, height, default_stream))              \
    STREAM_API(                                                                                    \
        cuMemsetD2D##bits##Async, 3020, INIT,                                                      \
        (CUdeviceptr to, size_t pitch, type value, size_t width, size_t height, CUstream stream),  \
        fill(to, pitch, value, sizeof value, width, height, S(stream)))

FILL_API(8, unsigned char)
FILL_API(16, unsigned short)
FILL_API(32, unsigned)
