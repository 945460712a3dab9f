// Keeps each queue's marks until they have ended, then gives them to its ledger.
//
// Events are polled. Completion callbacks cost more on NVIDIA and Intel, can hang PoCL 7.1, and
// never come for some failures. The best time is just after the program has waited: while a queue
// is busy, each event costs 4 us more on NVIDIA. So the watcher, and failing that the enqueue call,
// step in only for a program that does not wait soon.
#pragma once

#include "commands.h"

// An enqueue call reaps its lane when this many marks have been added since anything did.
enum { MAX_UNREAPED = 4096 };

// These need the layer's lock.
// Takes every command that the driver has accepted, with its event if it is timed.
void reaper_add(const Command *command);
// For one that joins an open window without reaper_add.
void reaper_count_command(void);
void reaper_add_wait(Lane *lane, int64_t start_ns, int64_t busy_at_ns, int64_t starved_ns);
// Takes over the marker's event, unless too many are pending.
bool reaper_add_probe(Lane *lane, cl_event event, int64_t asked_ns);
// A wait has shown that all of its commands have ended, whenever they are reaped.
void reaper_note_drained(Lane *lane);
// Whether a timed command could be kept.
bool reaper_has_room(void);
uint64_t reaper_commands_ever(void);
// The program is leaving in good order, and nothing more will be learnt of its last untimed work.
void reaper_give_up(Lane *lane);

// The rest must be called without it. None waits for the device.
void reaper_reap(Lane *lane);
// After a wait in which this thread was not allowed to reap: has the watcher do it now, if there is
// much to lose should the program end abruptly.
void reaper_hand_over(Lane *lane, int64_t waited_ns);
// Does nothing if another thread is reaping the lane.
void reaper_reap_if_free(Lane *lane);
// Unless `now`, it leaves for a while what the program will soon wait for.
void reaper_reap_in_background(Lane *lane, bool now, bool thorough);
bool reaper_has_work(void);
void reaper_forget(void);
