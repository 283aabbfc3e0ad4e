/* /dev/nvidia-uvm, which owns the GPU's address space. Managed memory stays in host memory. */
#pragma once
#include "mock.h"

int uvm_ioctl(uint32_t file, uint32_t request, void *argument);
void *uvm_mmap(void *at, size_t length, int prot, int flags);
