// Touching a mapped file past its end is a SIGBUS, and anyone who clears a full folder may cut a
// ring short. The program must outlive that, so the page is replaced by one of its own memory.
#pragma once

#include <stddef.h>

typedef enum { WHOLE_RING, COUNTS_VIEW, MAPPING_COUNT } Mapping;

// Any other SIGBUS goes where it would have gone.
void truncation_survive(Mapping which, void *start, size_t size);
void truncation_forget(void);
