// The phase that a call is made in.
#pragma once

#include "tracer.h"

INTERNAL const Phases *phases_source;
INTERNAL atomic_bool phases_in_use;

// Takes the dynamic linker's lock.
void phases_prepare(void);

static inline const Phase *phases_now(void)
{
    bool in_use = atomic_load_explicit(&phases_in_use, memory_order_acquire);
    return in_use ? phases_source->now() : NULL;
}

// Its number in the ring; 0 for NULL, and where the ring has no room. Needs the lock.
uint32_t phases_number(const Phase *phase);
void phases_forget(void);
