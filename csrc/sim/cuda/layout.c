#include "sim/cuda/layout.h"

enum { TILE_BYTES = 64, LEAST_TILE_ROWS = 8, MOST_TILE_ROWS = 128 };

struct format {
    unsigned char bits; /* a texel's; a channel's if `plain` */
    bool plain, compressed;
};

#define PLAIN(name, bits) [CU_AD_FORMAT_##name] = {bits, true, false}
#define PACKED(name, bits) [CU_AD_FORMAT_##name] = {bits, false, false}
#define BLOCKS(name, bits) [CU_AD_FORMAT_##name] = {bits, false, true}
#define NORMAL(kind)                                                                               \
    PACKED(kind##_INT8X1, 8), PACKED(kind##_INT8X2, 16), PACKED(kind##_INT8X4, 32),                \
        PACKED(kind##_INT16X1, 16), PACKED(kind##_INT16X2, 32), PACKED(kind##_INT16X4, 64)
#define VIDEO(kind)                                                                                \
    PACKED(UINT8_##kind##_420, 12), PACKED(UINT8_##kind##_422, 16),                                \
        PACKED(UINT8_##kind##_444, 24), PACKED(UINT16_##kind##_420, 24),                           \
        PACKED(UINT16_##kind##_422, 32), PACKED(UINT16_##kind##_444, 48)

// clang-format off
static const struct format formats[] = {
    PLAIN(UNSIGNED_INT8, 8), PLAIN(UNSIGNED_INT16, 16), PLAIN(UNSIGNED_INT32, 32),
    PLAIN(SIGNED_INT8, 8), PLAIN(SIGNED_INT16, 16), PLAIN(SIGNED_INT32, 32),
    PLAIN(HALF, 16), PLAIN(FLOAT, 32),
    NORMAL(UNORM), NORMAL(SNORM), PACKED(UNORM_INT_101010_2, 32),
    BLOCKS(BC1_UNORM, 4), BLOCKS(BC1_UNORM_SRGB, 4), BLOCKS(BC4_UNORM, 4), BLOCKS(BC4_SNORM, 4),
    BLOCKS(BC2_UNORM, 8), BLOCKS(BC2_UNORM_SRGB, 8), BLOCKS(BC3_UNORM, 8),
    BLOCKS(BC3_UNORM_SRGB, 8), BLOCKS(BC5_UNORM, 8), BLOCKS(BC5_SNORM, 8), BLOCKS(BC6H_UF16, 8),
    BLOCKS(BC6H_SF16, 8), BLOCKS(BC7_UNORM, 8), BLOCKS(BC7_UNORM_SRGB, 8),
    PACKED(NV12, 12), PACKED(P010, 24), PACKED(P016, 24), PACKED(NV16, 16), PACKED(P210, 32),
    PACKED(P216, 32), PACKED(YUY2, 16), PACKED(Y210, 32), PACKED(Y216, 32), PACKED(AYUV, 32),
    PACKED(Y410, 32), PACKED(Y416, 64), PACKED(Y444_PLANAR8, 24), PACKED(Y444_PLANAR10, 48),
    PACKED(YUV444_8bit_SemiPlanar, 24), PACKED(YUV444_16bit_SemiPlanar, 48),
    PACKED(UINT8_PACKED_422, 16), PACKED(UINT8_PACKED_444, 32), VIDEO(SEMIPLANAR), VIDEO(PLANAR),
};
// clang-format on

static bool has_layers(const CUDA_ARRAY3D_DESCRIPTOR *in)
{
    return in->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
}

CUresult check_descriptor(const CUDA_ARRAY3D_DESCRIPTOR *in)
{
    REQUIRE(in && (size_t)in->Format < COUNT(formats) && formats[in->Format].bits);
    REQUIRE(in->NumChannels - 1 < 4 && (in->NumChannels != 3 || !formats[in->Format].plain));
    REQUIRE(in->Width - 1 < 131072 && in->Height <= 65536);
    if (has_layers(in))
        REQUIRE(in->Depth - 1 < (in->Flags & CUDA_ARRAY3D_CUBEMAP ? 2046 * 6 : 2048));
    else if (in->Depth)
        REQUIRE(in->Width <= 16384 && in->Height - 1 < 16384 && in->Depth <= 16384);
    if (in->Flags & CUDA_ARRAY3D_CUBEMAP)
        REQUIRE(in->Width == in->Height && in->Depth % 6 == 0 &&
                (in->Depth == 6 || in->Flags & CUDA_ARRAY3D_LAYERED));
    return CUDA_SUCCESS;
}

unsigned planes_of(const CUDA_ARRAY3D_DESCRIPTOR *in)
{
    switch (in->Format) {
    case CU_AD_FORMAT_NV12:
    case CU_AD_FORMAT_P010 ... CU_AD_FORMAT_P216:
    case CU_AD_FORMAT_YUV444_8bit_SemiPlanar ... CU_AD_FORMAT_YUV444_16bit_SemiPlanar:
    case CU_AD_FORMAT_UINT8_SEMIPLANAR_420 ... CU_AD_FORMAT_UINT16_SEMIPLANAR_444:
        return 2;
    case CU_AD_FORMAT_Y444_PLANAR8 ... CU_AD_FORMAT_Y444_PLANAR10:
    case CU_AD_FORMAT_UINT8_PLANAR_420 ... CU_AD_FORMAT_UINT16_PLANAR_444:
        return 3;
    default:
        return 0;
    }
}

unsigned most_levels(const CUDA_ARRAY3D_DESCRIPTOR *in)
{
    return 64 - __builtin_clzll(in->Width | in->Height | (has_layers(in) ? 0 : in->Depth));
}

static size_t shrink(size_t extent, unsigned level)
{
    return extent >> level ? extent >> level : extent != 0;
}

CUDA_ARRAY3D_DESCRIPTOR level_of(CUDA_ARRAY3D_DESCRIPTOR descriptor, unsigned level)
{
    descriptor.Width = shrink(descriptor.Width, level);
    descriptor.Height = shrink(descriptor.Height, level);
    if (!has_layers(&descriptor))
        descriptor.Depth = shrink(descriptor.Depth, level);
    return descriptor;
}

struct layout layout_of(const CUDA_ARRAY3D_DESCRIPTOR *in)
{
    const struct format *format = &formats[in->Format];
    size_t side = format->compressed ? 4 : 1;
    size_t bits = format->bits * (format->plain ? in->NumChannels : side * side);
    struct layout layout = {((in->Width + side - 1) / side * bits + 7) / 8,
                            (in->Height + !in->Height + side - 1) / side, in->Depth + !in->Depth,
                            0};
    int64_t tile_rows = in->Height ? LEAST_TILE_ROWS : 1;
    while (tile_rows < (int64_t)layout.rows && tile_rows < MOST_TILE_ROWS)
        tile_rows *= 2;
    layout.bytes = sim_round_up((int64_t)layout.row_bytes, TILE_BYTES) *
                   sim_round_up((int64_t)layout.rows, tile_rows) * layout.slices;
    return layout;
}
