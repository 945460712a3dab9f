// Leaves word in the ring of how the program ended, and of what it used.
#pragma once

void ending_watch(void);
