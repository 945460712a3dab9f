// Puts a command's stamps on the host's clock, well enough to find a stall. The reader does the
// exact work, and copes with the clocks that are refused here: see ../clocks.py.
#pragma once

#include "ring.h"

typedef struct {
    int64_t offset_ns, known_at_ns;
    uint32_t distrust; // How many more commands must fit before any is believed.
} DeviceClock;

typedef struct {
    int64_t asked_ns, start_ns, end_ns;
} Times;

// False if the stamps cannot be believed.
bool stamps_place(DeviceClock *clock, const RingEvent *record, RingBounds bounds, Times *times);
