// One command's way through an enqueue call, and the host's own builds and waits.
#pragma once

#include "lanes.h"
#include "operations.h"
#include "waits.h"

typedef struct {
    uint64_t era;
    double work;
    int64_t usual_ns;
} RepeatTerms;

typedef struct {
    // The hook fills in these.
    cl_kernel kernel; // Names the command if there is no label.
    Kind kind;
    const char *label;
    bool blocking;
    RingEvent record;

    cl_command_queue queue;
    Lane *lane;
    Tally *tally;
    bool timed;
    cl_event event;
    cl_event *programs_event;
    Wait wait;
    RepeatTerms repeat;
} Command;

// Field by field: compilers clear a whole struct of this size with an instruction that takes 10 ns.
static inline void commands_describe(Command *command, Kind kind, const char *label, bool blocking,
                                     uint64_t bytes)
{
    command->kind = kind;
    command->label = label;
    command->blocking = blocking;
    command->record = (RingEvent){.bytes = bytes};
    command->tally = NULL;
    command->event = NULL;
}

// Returns where the driver is to put the command's event: `event`, unless the command is to be
// timed and the program wants none.
cl_event *commands_begin(Command *command, cl_command_queue handle, EVENT_PARAMETERS);
// Counts the command if the driver took it. Returns `status`.
cl_int commands_end(Command *command, cl_int status);

// Records something that the host has been doing since `start_ns`. Needs the layer's lock.
void commands_record_host(Kind kind, const char *label, int64_t start_ns, int64_t end_ns,
                          bool failed);
