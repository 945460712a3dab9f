// Keeps each queue's marks until they have ended, then has their weights settled.
//
// Events are polled. Completion callbacks cost more on NVIDIA and Intel, can hang PoCL 7.1, and
// never come for some failures. The best time is just after the program has waited: while a queue
// is busy, each event costs 4 us more on NVIDIA. So the watcher, and failing that the enqueue call,
// step in only for a program that does not wait soon.
#pragma once

#include "lanes.h"

// An enqueue call polls its lane when this many marks have been added since anything did.
enum { MAX_UNPOLLED = 4096 };

// These need the lock. After adding anything, see that the watcher is running.
// Takes every command that the driver has accepted, with its event if it is timed.
void pending_add(const Command *command);
// For one that joins an open sequence without pending_add.
void pending_count_command(void);
void pending_add_wait(Lane *lane, int64_t start_ns, int64_t busy_at_ns, Lateness late);
// Takes over the probe's event, unless too many are pending.
bool pending_add_probe(Lane *lane, void *event, int64_t asked_ns);
// A wait has shown that all of its commands have ended, whenever they are polled.
void pending_note_drained(Lane *lane);
// The same, from a look or a wait for many lanes, which is no mark of its own.
void pending_note_idle(Lane *lane);
// Whether a timed command could be kept.
bool pending_has_room(void);
uint64_t pending_commands_ever(void);
// The program is leaving in good order, and nothing more will be learnt of its last untimed work.
void pending_give_up(Lane *lane);

// The rest must be called without it. None waits for the device.
// `polling` is held across calls into the driver, so those that wait for it sleep until it is free.
bool pending_take_polling(Lane *lane, bool may_wait);
void pending_release_polling(Lane *lane);
// These two are for the watcher, which holds the lane's `polling`. What the program will soon wait
// for is not due.
bool pending_is_due(Lane *lane);
void pending_poll_in_background(Lane *lane, bool thorough);
bool pending_has_work(void);
void pending_forget(void);
