"""The few driver structures that the probe fills in. A test holds them to cuda.h."""

from ctypes import Structure, c_char, c_int, c_size_t, c_uint, c_uint64, c_void_p

ON_DEVICE = PINNED = 1
READ_WRITE = 3
FLOAT = 0x20
FROM_HOST, FROM_ARRAY = 1, 3


class CUmemLocation(Structure):
    _fields_ = (("type", c_int), ("id", c_int))


class CUmemAllocationProp(Structure):
    _fields_ = (
        ("type", c_int),
        ("requestedHandleTypes", c_int),
        ("location", CUmemLocation),
        ("win32HandleMetaData", c_void_p),
        ("allocFlags", c_char * 8),
    )


class CUmemAccessDesc(Structure):
    _fields_ = (("location", CUmemLocation), ("flags", c_int))


class CUmemPoolProps(Structure):
    _fields_ = (
        ("allocType", c_int),
        ("handleTypes", c_int),
        ("location", CUmemLocation),
        ("win32SecurityAttributes", c_void_p),
        ("maxSize", c_size_t),
        ("usage", c_char * 56),
    )


class CUDA_ARRAY_DESCRIPTOR(Structure):
    _fields_ = (
        ("Width", c_size_t),
        ("Height", c_size_t),
        ("Format", c_int),
        ("NumChannels", c_uint),
    )


class CUDA_ARRAY3D_DESCRIPTOR(Structure):
    _fields_ = (
        ("Width", c_size_t),
        ("Height", c_size_t),
        ("Depth", c_size_t),
        ("Format", c_int),
        ("NumChannels", c_uint),
        ("Flags", c_uint),
    )


def _side(side: str, reserved: str) -> list[tuple[str, type]]:
    return [
        *((side + name, c_size_t) for name in ("XInBytes", "Y", "Z", "LOD")),
        (side + "MemoryType", c_int),
        (side + "Host", c_void_p),
        (side + "Device", c_uint64),
        (side + "Array", c_void_p),
        (reserved, c_void_p),
        (side + "Pitch", c_size_t),
        (side + "Height", c_size_t),
    ]


class CUDA_MEMCPY3D(Structure):
    _fields_ = (
        *_side("src", "reserved0"),
        *_side("dst", "reserved1"),
        *((name, c_size_t) for name in ("WidthInBytes", "Height", "Depth")),
    )
