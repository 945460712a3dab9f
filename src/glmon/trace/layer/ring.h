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

typedef enum {
    KERNEL = 'k',
    TRANSFER = 't',
    OTHER = 'o',
    BUILD = 'b',
    WAIT = 'w',
    UNEXPLAINED = 'u',
} Kind;
// FACT_UNCOUNTED is taken back if the counts were only waiting for room.
typedef enum { FACT_NO_PLATFORM = 1, FACT_NO_ROOM = 2, FACT_UNCOUNTED = 4 } Fact;
enum { TIMING_HOST = 2, FLAG_FAILED = 1, FLAG_SUMMARY = 2, FLAG_INFERRED = 4, FLAG_WIDE = 8 };
enum { WIDE_BITS = 21 };

typedef struct {
    char magic[8];
    uint64_t event_count; // Ever written. Event N is at N modulo the capacity.
    uint64_t dropped;     // Commands that were due to be timed, when too many were pending.
    uint32_t capacity;    // Only ever grows.
    uint32_t name_bytes;
    uint32_t lane_count;
    uint32_t tally_count;
    uint32_t pending; // Commands that have not been seen to end.
    uint32_t facts;
    uint64_t oldest_event; // Those before it were overwritten before the capacity last grew.
    char command_line[4040];
} RingHeader;

// Lane 0 holds the host's builds and waits; the others are command queues.
typedef struct {
    int64_t running_since_ns; // 0 when nothing is running.
    int64_t oldest_ns; // When the oldest command not seen to end was enqueued; 0 if there is none.
    uint32_t running_operation;
    uint32_t oldest_operation;
    uint32_t unused;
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
    // Over all of its events, so that a reader that has missed some can make up for them.
    uint64_t weight;
    uint64_t total_ns;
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

// A kernel moves no bytes, so that field holds the upper bits of any size that needs them.
static inline void ring_event_set_global(RingEvent *event, unsigned axis, uint64_t size)
{
    event->global[axis] = size;
    if (size >> 32) {
        event->flags |= FLAG_WIDE;
        event->bytes |= (size >> 32 & ((1 << WIDE_BITS) - 1)) << axis * WIDE_BITS;
    }
}

static inline uint64_t ring_event_bytes(const RingEvent *event)
{
    return event->flags & FLAG_WIDE ? 0 : event->bytes;
}

// What a command's time grows with: its bytes or its work items.
static inline double ring_event_work(const RingEvent *event)
{
    if (ring_event_bytes(event))
        return event->bytes;
    double items = 1;
    if (!event->bytes) {
        for (unsigned axis = 0; axis < 3; axis++)
            items *= event->global[axis] ? event->global[axis] : 1;
        return items;
    }
    for (unsigned axis = 0; axis < 3; axis++) {
        int64_t upper = event->bytes >> axis * WIDE_BITS & ((1 << WIDE_BITS) - 1);
        int64_t size = upper << 32 | event->global[axis];
        items *= size ? size : 1;
    }
    return items;
}

// What else the reader needs to put an event on the host's clock.
typedef struct {
    int64_t queued;  // On the device's clock.
    int64_t seen_ns; // When the command was seen to have ended.
    int64_t untimed; // How many commands ran between the last event or wait and this one.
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
