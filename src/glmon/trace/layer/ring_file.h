// The ring's file: $GLMON_RING_DIR/PID-CREATED_NS-TAG.ring. ../folder.py follows the same rules.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Maps a new sparse file that starts with `header`, or returns NULL. Also removes dead rings.
void *ring_file_create(const void *header, size_t header_size, size_t size);
// Gives part of the file real memory. Writing to a hole in a full file system would be a SIGBUS.
bool ring_file_back(size_t offset, size_t size);
void ring_file_leave(void);
void ring_file_forget(void);
