// The ways in which real drivers' clocks go wrong, chosen by $FAKE_ICD_CLOCK.
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t queued, submitted, start, end;
} Stamps;

void fake_clock_choose(const char *name);
// What the device reports for a command, given the true times on the host's clock.
// Returns 0 if it writes nothing.
int fake_clock_report(Stamps *stamps);
