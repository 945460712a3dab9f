// On Intel's driver, asking about an event runs its callbacks on the asking thread, and on any
// driver releasing one can run a destructor's. The program may hold the lock that they take. So
// once it has set a callback, only the layer's own thread asks or releases.
#pragma once

#include <stdbool.h>

// Whether a thread of the program's may do so now. If it may, it must call callbacks_leave after.
bool callbacks_enter(void);
void callbacks_leave(void);
void callbacks_forget(void);
