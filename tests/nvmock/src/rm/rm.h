/* The resource manager, behind /dev/nvidiactl and /dev/nvidia0. */
#pragma once
#include "state/state.h"

#include <nv-unix-nvos-params-wrappers.h>

#define PCI_VENDOR_ID 0x10de
#define PCI_DEVICE_ID 0x2531
#define PCI_BUS(gpu) (7 + (gpu))
#define GPU_ID(gpu) (PCI_BUS(gpu) << 8)
#define BUS_OF(id) ((id) >> 8)
#define GPU_OF(id) (BUS_OF(id) - PCI_BUS(0))
#define REGISTERS_ADDRESS 0xc0000000ul
#define REGISTERS_BYTES (16 * MIB)
#define BAR1_ADDRESS 0x3800000000ul
#define BAR1_BYTES (256 * MIB)

/* ioctls.c: gives an errno, or 0 */
int rm_ioctl(uint32_t file, uint32_t number, size_t size, void *argument);

/* classes.c */
bool is_doorbell(uint32_t class);
NV_STATUS rm_place(struct object *model, uint32_t client, uint32_t parent, NvHandle *handle,
                   uint32_t class);
NV_STATUS rm_allocate(uint32_t file, NVOS21_PARAMETERS *call);
NV_STATUS rm_duplicate(const struct object *source, uint32_t client, uint32_t parent,
                       NvHandle *handle);

/* heap.c */
NV_STATUS rm_back(struct object *model, uint32_t flags, NvU32 *attr, NvU64 *size, NvU64 *offset);
NV_STATUS rm_allocate_memory(nv_ioctl_nvos02_parameters_with_fd *call);
NV_STATUS rm_heap_control(NVOS32_PARAMETERS *call);
NV_STATUS rm_map_memory(nv_ioctl_nvos33_parameters_with_fd *call);
void rm_publish(void);

/* controls.c */
NV_STATUS rm_control(const NVOS54_PARAMETERS *request);
