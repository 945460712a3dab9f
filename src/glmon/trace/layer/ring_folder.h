// The folder of rings, $GLMON_RING_DIR. ../claims.py describes the claims and the reserve in it.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// False if no folder is named. The others use the one that was named then.
bool ring_folder_choose(void);
// Returns a descriptor, or -1. No descriptor is kept: a program may close them all.
int ring_folder_open(bool may_make);

// Whether that much can be taken and still leave room for other programs' counts. A ring's
// first events may take more of that room than later ones.
bool ring_folder_can_spare(size_t size, bool for_first_events);
// Frees the room that monitors hold back for a full folder. False if there was none.
bool ring_folder_spend_reserve(int folder);

// While no monitor is at work, the programs remove rings.
void ring_folder_remove_dead(int folder);
void ring_folder_remove_unclaimed(int folder, const char *ring_name);
