// The program's command queues, by handle. All functions but queues_forget need the layer's lock.
#pragma once

#include "lanes.h"

enum { MAX_PROPERTIES = 32 };

// Kept by profiling.c.
typedef struct {
    bool forced;          // The layer turned profiling on, and the program did not ask for it.
    uint32_t list_length; // Of the program's own list, with its closing zero; 0 if it gave none.
    cl_ulong list[MAX_PROPERTIES];
    bool switchable, switching, off, wanted_off, has_user, has_many_users;
    pthread_t user;
} Profiling;

// An entry outlives its queue, because the queue's events do. It is never freed: a new queue at
// the same address takes it over.
typedef struct Queue {
    struct Queue *chain;
    cl_command_queue handle;
    Lane *lane; // NULL if the queue has been released, or cannot be traced.
    uint32_t references;
    // While the watcher is using the handle, the last release is left for it to make.
    bool borrowed, released_meanwhile;
    Profiling profiling;
} Queue;

Queue *queues_find(cl_command_queue handle);
// These two give the queue a lane, and let go of the lock while they ask the driver about it.
void queues_add(cl_command_queue handle, const Profiling *profiling);
Queue *queues_get(cl_command_queue handle);
void queues_forget(void);
