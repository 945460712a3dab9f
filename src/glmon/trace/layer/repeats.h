// The short way through for most of a flood: an untimed launch just like that kernel's last.
//
// A real driver leaves the caches cold after each call, so a launch costs by the code and data that
// it touches. The long way takes 300 ns on NVIDIA's, 3% of a launch.
#pragma once

#include "commands.h"

// These need the layer's lock. Call the first when an untimed launch has been added to its window.
void repeats_allow(const Command *command, cl_command_queue queue, int64_t until_ns);
// Call when a window closes, or a handle or a lane changes its meaning.
void repeats_forbid(void);

// As commands_begin and commands_end, for a launch with no events. False if it is no repeat.
bool repeats_begin(Command *command, cl_command_queue queue);
cl_int repeats_end(Command *command, cl_int status);
