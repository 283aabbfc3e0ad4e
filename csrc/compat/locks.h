/* Locks of an open file description came with Linux 3.15, after glibc 2.17's headers. */
#pragma once
#include <fcntl.h>

#ifndef F_OFD_GETLK
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif
