/* What we read of the interface that NVIDIA's open kernel modules publish, from driver 535 on.
 * Each comment gives NVIDIA's name, by which a test checks the line against their headers. */
#pragma once
#include <stdint.h>

enum {
    RM_MAGIC = 'F',    /* NV_IOCTL_MAGIC */
    RM_FREE = 0x29,    /* NV_ESC_RM_FREE */
    RM_CONTROL = 0x2a, /* NV_ESC_RM_CONTROL */
    RM_ALLOC = 0x2b,   /* NV_ESC_RM_ALLOC */
    RM_DUP = 0x34,     /* NV_ESC_RM_DUP_OBJECT */
    RM_HEAP = 0x4a,    /* NV_ESC_RM_VID_HEAP_CONTROL */
    RM_VERSION = 0xd2, /* NV_ESC_CHECK_VERSION_STR */
    RM_WRAPPED = 0xd3, /* NV_ESC_IOCTL_XFER_CMD */

    VERSION_QUERY = '2',     /* NV_RM_API_VERSION_CMD_QUERY */
    STATUS_NO_MEMORY = 0x51, /* NV_ERR_NO_MEMORY */

    CLASS_VIDEO_MEMORY = 0x40, /* NV01_MEMORY_LOCAL_USER */
    CLASS_CLIENT = 0x41,       /* NV01_ROOT_CLIENT */
    CLASS_DEVICE = 0x80,       /* NV01_DEVICE_0 */
    CLASS_SUBDEVICE = 0x2080,  /* NV20_SUBDEVICE_0 */
    CLASS_CHANNELS = 0xa06c,   /* KEPLER_CHANNEL_GROUP_A */

    HEAP_SIZED = 2,         /* NVOS32_FUNCTION_ALLOC_SIZE */
    HEAP_FREE = 3,          /* NVOS32_FUNCTION_FREE */
    HEAP_TILED = 6,         /* NVOS32_FUNCTION_ALLOC_TILED_PITCH_HEIGHT */
    HEAP_RANGED = 14,       /* NVOS32_FUNCTION_ALLOC_SIZE_RANGE */
    HEAP_LAST = 27,         /* NVOS32_FUNCTION_ALLOC_OS_DESCRIPTOR */
    FLAG_VIRTUAL = 0x80000, /* NVOS32_ALLOC_FLAGS_VIRTUAL */
    LOCATION_SHIFT = 25,    /* DRF_SHIFT(NVOS32_ATTR_LOCATION) */
    LOCATION_VIDEO = 0,     /* NVOS32_ATTR_LOCATION_VIDMEM */
    PAGE_KIND_SHIFT = 23,   /* DRF_SHIFT(NVOS32_ATTR_PAGE_SIZE) */
    PAGE_DEFAULT = 0,       /* NVOS32_ATTR_PAGE_SIZE_DEFAULT */
    PAGE_HUGE = 3,          /* NVOS32_ATTR_PAGE_SIZE_HUGE */
    SCATTERED = 0x18000000, /* DRF_DEF(OS32, _ATTR, _PHYSICALITY, _ALLOW_NONCONTIGUOUS) */

    EXPORT_ONE = 0x3d05,       /* NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD */
    IMPORT_ONE = 0x3d06,       /* NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD */
    EXPORT_MANY = 0x3d0b,      /* NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD */
    IMPORT_MANY = 0x3d0c,      /* NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD */
    GET_SURFACE = 0x410110,    /* NV0041_CTRL_CMD_GET_SURFACE_INFO */
    GET_UUID = 0x2080014a,     /* NV2080_CTRL_CMD_GPU_GET_GID_INFO */
    GET_PIDS = 0x2080018d,     /* NV2080_CTRL_CMD_GPU_GET_PIDS */
    GET_PID_USE = 0x2080018e,  /* NV2080_CTRL_CMD_GPU_GET_PID_INFO */
    GET_SIZES_V1 = 0x20801301, /* NV2080_CTRL_CMD_FB_GET_INFO */
    GET_SIZES = 0x20801303,    /* NV2080_CTRL_CMD_FB_GET_INFO_V2 */

    SURFACE_PAGES = 7,   /* NV0041_CTRL_SURFACE_INFO_INDEX_PHYS_SIZE */
    SURFACE_PAGE = 4096, /* NV0041_CTRL_SURFACE_INFO_PHYS_SIZE_SCALE_FACTOR */
    SURFACE_SPACE = 9,   /* NV0041_CTRL_SURFACE_INFO_INDEX_ADDR_SPACE_TYPE */
    SPACE_VIDEO = 2,     /* NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE_VIDMEM */
    SIZE_RAM = 0x07,     /* NV2080_CTRL_FB_INFO_INDEX_RAM_SIZE */
    SIZE_TOTAL = 0x08,   /* NV2080_CTRL_FB_INFO_INDEX_TOTAL_RAM_SIZE */
    SIZE_HEAP = 0x09,    /* NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE */
    SIZE_FREE = 0x16,    /* NV2080_CTRL_FB_INFO_INDEX_HEAP_FREE */
    SIZE_USABLE = 0x20,  /* NV2080_CTRL_FB_INFO_INDEX_USABLE_RAM_SIZE */
};

/* ---- Requests */

struct rm_version {   /* nv_ioctl_rm_api_version_t */
    uint32_t command; /* cmd */
    uint32_t unused;
    char text[64]; /* versionString */
};

struct rm_wrapped {  /* nv_ioctl_xfer_t */
    uint32_t number; /* cmd */
    uint32_t size;   /* size */
    void *call;      /* ptr */
};

struct rm_alloc {     /* NVOS21_PARAMETERS */
    uint32_t client;  /* hRoot */
    uint32_t parent;  /* hObjectParent */
    uint32_t handle;  /* hObjectNew */
    uint32_t class;   /* hClass */
    void *parameters; /* pAllocParms */
    uint32_t size;    /* paramsSize */
    uint32_t status;  /* status */
};

struct rm_alloc_long { /* NVOS64_PARAMETERS */
    uint32_t client;   /* hRoot */
    uint32_t parent;   /* hObjectParent */
    uint32_t handle;   /* hObjectNew */
    uint32_t class;    /* hClass */
    void *parameters;  /* pAllocParms */
    void *unused;
    uint32_t size; /* paramsSize */
    uint32_t unused_flags;
    uint32_t status; /* status */
};

struct rm_heap {       /* NVOS32_PARAMETERS */
    uint32_t client;   /* hRoot */
    uint32_t parent;   /* hObjectParent */
    uint32_t function; /* function */
    uint32_t unused[2];
    uint32_t status; /* status */
    uint32_t unused_totals[5];
    uint32_t handle; /* data.AllocSize.hMemory */
    uint32_t unused_type;
    uint32_t flags;            /* data.AllocSize.flags */
    uint32_t attributes;       /* data.AllocSize.attr */
    uint32_t pitch;            /* data.AllocTiledPitchHeight.pitch */
    uint32_t tiled_attributes; /* data.AllocTiledPitchHeight.attr */
    uint32_t unused_format[3];
    uint64_t ranged_size; /* data.AllocSizeRange.size */
    uint64_t size;        /* data.AllocSize.size */
    uint64_t unused_rest[11];
};

struct rm_free {     /* NVOS00_PARAMETERS */
    uint32_t client; /* hRoot */
    uint32_t unused;
    uint32_t handle; /* hObjectOld */
    uint32_t status; /* status */
};

struct rm_dup {             /* NVOS55_PARAMETERS */
    uint32_t client;        /* hClient */
    uint32_t parent;        /* hParent */
    uint32_t handle;        /* hObject */
    uint32_t source_client; /* hClientSrc */
    uint32_t source;        /* hObjectSrc */
    uint32_t unused;
    uint32_t status; /* status */
};

struct rm_control {   /* NVOS54_PARAMETERS */
    uint32_t client;  /* hClient */
    uint32_t handle;  /* hObject */
    uint32_t command; /* cmd */
    uint32_t unused;
    void *parameters; /* params */
    uint32_t size;    /* paramsSize */
    uint32_t status;  /* status */
};

/* ---- Parameters. These three are only the start of NVIDIA's, which grow at the end. */

struct device_start {  /* NV0080_ALLOC_PARAMETERS */
    uint32_t instance; /* deviceId */
};

struct memory_start { /* NV_MEMORY_ALLOCATION_PARAMS */
    uint32_t owner;   /* owner */
    uint32_t unused[5];
    uint32_t attributes; /* attr */
    uint32_t unused_format[9];
    uint64_t size; /* size */
};

struct info {       /* NV2080_CTRL_FB_INFO */
    uint32_t index; /* index */
    uint32_t value; /* data */
};

struct sizes_start {      /* NV2080_CTRL_FB_GET_INFO_V2_PARAMS */
    uint32_t count;       /* fbInfoListSize */
    struct info first[1]; /* fbInfoList[0] */
};

struct sizes_v1 {      /* NV2080_CTRL_FB_GET_INFO_PARAMS */
    uint32_t count;    /* fbInfoListSize */
    struct info *list; /* fbInfoList */
};

struct surface {       /* NV0041_CTRL_GET_SURFACE_INFO_PARAMS */
    uint32_t count;    /* surfaceInfoListSize */
    struct info *list; /* surfaceInfoList */
};

struct uuid { /* NV2080_CTRL_GPU_GET_GID_INFO_PARAMS */
    uint32_t unused[3];
    char text[256]; /* data */
};

struct pids {           /* NV2080_CTRL_GPU_GET_PIDS_PARAMS */
    uint32_t by_guest;  /* idType */
    uint32_t class;     /* id */
    uint32_t count;     /* pidTblCount */
    uint32_t list[950]; /* pidTbl */
};

struct pid_use {  /* NV2080_CTRL_GPU_PID_INFO */
    uint32_t pid; /* pid */
    uint32_t unused;
    uint32_t status;   /* result */
    uint64_t unshared; /* data.vidMemUsage.memPrivate */
    uint64_t lent;     /* data.vidMemUsage.memSharedOwned */
    uint64_t borrowed; /* data.vidMemUsage.memSharedDuped */
    uint64_t unused_rest[4];
};

struct pid_uses {             /* NV2080_CTRL_GPU_GET_PID_INFO_PARAMS */
    uint32_t count;           /* pidInfoListCount */
    struct pid_use list[200]; /* pidInfoList */
};

struct export_one { /* NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS */
    uint32_t unused[3];
    uint32_t handle; /* object.data.rmObject.hObject */
    int32_t fd;      /* fd */
    uint32_t unused_flags;
};

struct import_one { /* NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS */
    int32_t fd;     /* fd */
    uint32_t unused[2];
    uint32_t parent; /* object.data.rmObject.hParent */
    uint32_t handle; /* object.data.rmObject.hObject */
};

struct export_many { /* NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS */
    int32_t fd;      /* fd */
    uint32_t unused[18];
    uint32_t handles[512]; /* objects */
    uint16_t count;        /* numObjects */
    uint16_t first;        /* index */
};

struct import_many {       /* NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS */
    int32_t fd;            /* fd */
    uint32_t parent;       /* hParent */
    uint32_t handles[128]; /* objects */
    uint8_t unused[128];
    uint16_t count; /* numObjects */
    uint16_t first; /* index */
};
