// The ring's file: $GLMON_RING_DIR/PID-CREATED_NS-TAG.ring. ../folder.py reads such names.
//
// These make system calls that are cancellation points, and change errno.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Makes an empty file, which needs no room, and maps `size` bytes of it. NULL if it cannot.
void *ring_file_create(size_t size);
// Gives it the name that readers look for. False if it has no name any more.
bool ring_file_publish(void);
// Gives part of the file real memory, without which it cannot be written.
bool ring_file_back(void *start, size_t size);
// Puts the first `size` bytes of the file at `address` too, in place of what was there.
bool ring_file_map_at(void *address, size_t size);
// Removes the file, unless a monitor may yet want it.
void ring_file_leave(void);
void ring_file_forget(void);
