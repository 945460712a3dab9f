// The ring: one file in shared memory for each traced process. ../ring.py reads it.
//
// The file is sparse, and each area below is backed by memory only as it fills. The process holds
// an flock on it for life, which is how readers tell that it lives. It acts on nothing in it, so
// no damage to the file can mislead it, and it never waits for a reader. A count is stored after
// what it counts. Host times are CLOCK_BOOTTIME.
//
// All functions but ring_leave and ring_forget need the layer's lock.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define RING_MAGIC "glmon\0\0\2" // The last byte is the version of this layout.

enum {
    MAX_LANES = 256,
    MAX_TALLIES = 1 << 15,
    MAX_NAME_BYTES = 1 << 21,
    MAX_EVENTS = 1 << 18,
    MAX_WEIGHT = 4096,
};

typedef enum { KERNEL = 'k', TRANSFER = 't', OTHER = 'o', BUILD = 'b', WAIT = 'w' } Kind;
// FACT_UNCOUNTED is taken back if the counts were only waiting for room.
typedef enum { FACT_NO_PLATFORM = 1, FACT_NO_ROOM = 2, FACT_UNCOUNTED = 4 } Fact;
enum { TIMING_HOST = 2, FLAG_FAILED = 1 };

typedef struct {
    char magic[8];
    uint64_t event_count; // Ever written. Event N is at N modulo the capacity.
    uint64_t dropped;     // Commands that were due to be timed, when too many were pending.
    uint32_t capacity;    // Only ever grows.
    uint32_t name_bytes;
    uint32_t lane_count;
    uint32_t tally_count;
    uint32_t pending; // Timed commands that have not ended.
    uint32_t facts;
    uint64_t oldest_event; // Those before it were overwritten before the capacity last grew.
    char command_line[4040];
} RingHeader;

// Lane 0 holds the host's builds and waits; the others are command queues.
typedef struct {
    int64_t running_since_ns; // 0 when nothing is running.
    uint32_t running_operation;
    uint32_t compute_units;
    uint64_t cache_bytes;
    uint64_t local_memory_bytes;
    uint32_t is_cpu;
    uint32_t has_bus_address;
    uint32_t bus_address[4]; // Domain, bus, device, function.
    uint8_t uuid[16];
    char device_name[184];
} RingLane;

typedef struct {
    uint64_t launches;
    uint64_t bytes;
    uint32_t operation;
    uint32_t lane;
} RingTally;

// Laid out as model.events.EVENT, so that the reader can correct it in place.
typedef struct {
    int64_t start; // On the device's clock, as the driver gave them; in lane 0, on the host's.
    int64_t end;
    int64_t enqueued_ns; // Just before the enqueue call.
    uint64_t bytes;
    uint32_t global[3];
    uint16_t local[3];
    uint8_t timing; // TIMING_HOST where the driver's stamps are known to be useless.
    uint8_t flags;
    uint32_t operation;
    uint32_t lane;
    uint32_t weight;
} RingEvent;

// What else the reader needs to put an event on the host's clock.
typedef struct {
    int64_t queued;  // On the device's clock.
    int64_t seen_ns; // When the command was seen to have ended.
} RingBounds;

typedef struct {
    RingHeader header;
    RingLane lanes[MAX_LANES];
    RingTally tallies[MAX_TALLIES];
    char names[MAX_NAME_BYTES]; // For each operation in turn: its Kind, its name, a zero.
    RingBounds bounds[MAX_EVENTS];
    RingEvent events[MAX_EVENTS];
} Ring;

// Stores one field so that a reader sees all of it, and all that was written before it.
#define RING_STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)

// Whether this process has a ring. The first call makes it.
bool ring_open(void);
// Removes the ring's file, unless a monitor may yet want it.
void ring_leave(void);
void ring_forget(void);

// These fail, with NULL or false, when the area is full.
RingLane *ring_add_lane(const RingLane *lane);
RingTally *ring_add_tally(uint32_t operation, uint32_t lane);
bool ring_add_name(Kind kind, const char *name);

void ring_add_event(const RingEvent *event, RingBounds bounds);
void ring_count_drop(void);
void ring_set_pending(uint32_t count);
void ring_note(Fact fact);
