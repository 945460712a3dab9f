// Names what a stretch of a queue's time could belong to. All functions need the layer's lock.
#pragma once

#include "windows.h"

// What could have held a queue up, other than its own commands.
typedef enum { NO_DOUBT, ANOTHER_QUEUE, OTHER_WORK, THE_HOST } Doubt;

// Sharing a device delays a queue all the time, with nothing amiss.
static inline bool is_commonplace(Doubt doubt)
{
    return doubt == ANOTHER_QUEUE || doubt == OTHER_WORK;
}

// The operation itself, if only one can be meant; otherwise an UNEXPLAINED operation whose name
// lists them. `also` may be NULL. Returns NULL when the ring has no room.
Tally *suspects_name(const Window *window, Tally *also, Doubt doubt, uint32_t lane);
// For time that cannot be tied to one window's commands.
Tally *suspects_any(uint32_t lane);
void suspects_forget(void);
