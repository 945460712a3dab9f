// The ring: a file in shared memory for each tracer in a process. trace/ring/reader.py reads it.
//
// The file is sparse, and each area below is backed by memory only as it fills. The process holds
// a lock on it for life, which is how readers tell that it lives. It acts on nothing in it but the
// lease, which can only switch on a bounded budget, so no damage to the file can harm it, and it
// never waits for a reader. A count is stored after what it counts. Host times are system_now_ns.
//
// All functions but ring_leave and ring_forget need the lock.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RING_MAGIC "glmon\0\0\4" // The last byte is the version of this layout.

enum {
    MAX_LANES = 256,
    // Tallies are of plain operations, of variants, and of counters.
    MAX_PLAIN_TALLIES = 1 << 15,
    MAX_VARIANTS = 1 << 14,
    MAX_COUNTERS = 1 << 14,
    MAX_TALLIES = MAX_PLAIN_TALLIES + MAX_VARIANTS + MAX_COUNTERS,
    // Details are all definitions but names and devices, for which they must leave room.
    MAX_DETAIL_BYTES = 4 << 20,
    MAX_DEFINITION_BYTES = (9 << 18) + MAX_DETAIL_BYTES,
    MAX_PAUSES = 80, // What the first pages have room for: 0.4 s of the shortest.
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
    PHASE = 'p',
} Kind;

// Whether a program enqueues it, for a device to carry out.
static inline bool kind_is_command(Kind kind)
{
    return kind == KERNEL || kind == TRANSFER || kind == OTHER;
}

// FACT_UNCOUNTED is taken back if the counts were only waiting for room.
typedef enum {
    FACT_NO_ROOM = 1,
    FACT_UNCOUNTED = 2,
    FACT_FEW_DETAILS = 4, // Some calls lack their site, phase or build.
    FACT_UNCOUNTED_MEMORY = 8,
    FACT_HIGHEST_STATUS = 16, // It exited with a status of 32 ones, which `exit_status` cannot say.
} Fact;
enum {
    FLAG_FAILED = 1,
    FLAG_SUMMARY = 2,
    FLAG_INFERRED = 4,
    FLAG_WIDE = 8,
    FLAG_AFTER_UNTIMED = 16,
};
enum { TIMING_HOST = 2, WIDE_BITS = 21 };
// A lease is a host time without its lowest bits, so in ticks of 67 ms. It lasts for 3 s.
enum { LEASE_SHIFT = 26, LEASE_TICKS = 45 };

typedef struct {
    char magic[8];
    uint64_t event_count;  // Ever written. Event N is at N modulo the capacity.
    uint64_t dropped;      // Commands that were due to be timed, when too many were pending.
    uint64_t oldest_event; // Those before it were overwritten before the capacity last grew.
    uint32_t capacity;     // Only ever grows.
    uint32_t tally_count;
    uint32_t definition_bytes;
    uint32_t pending; // Commands that have not been seen to end.
    uint32_t facts;
    uint32_t lease; // When a monitor last asked for timed runs, or 0. Only monitors write it.
} RingHeader;

// What is said once is a definition: this, then its text, then its type's fields, with no padding
// between them. A reader passes over types that it does not know, and over fields after those that
// it knows, so adding either needs no new version. Each of these is numbered in turn: from 0,
// operations with variants, lanes, modules and counters; from 1, builds, phases and sites.
typedef struct {
    uint32_t size; // Of all three parts.
    uint16_t type;
    uint16_t text_size;
} RingDefinition;

typedef enum {
    DEFINES_API = 1,      // Its name.
    DEFINES_COMMAND_LINE, // The arguments, with a zero after each.
    DEFINES_OPERATION,    // Its name; its Kind, in one byte.
    DEFINES_LANE,         // Its device's name; a RingDevice.
    DEFINES_NOTE,         // See ring_add_note.
    DEFINES_VARIANT,      // No text; a RingVariant.
    DEFINES_BUILD,        // Its options; a RingBuild.
    DEFINES_PHASE,        // Its name; the number of the phase around it, in four bytes.
    DEFINES_MODULE,       // Its path; a RingModule.
    DEFINES_NATIVE_SITE,  // No text; for each frame, eight bytes of module << ADDRESS_BITS |
                          // address.
    DEFINES_PYTHON_SITE,  // As in PythonFrames; then four bytes for each line.
    DEFINES_COUNTER,      // See CounterType; a RingCounter.
} DefinitionType;

// An operation that is another's launches in one phase, or of one build, or both.
typedef struct {
    uint32_t operation, build, phase;
} RingVariant;

// What the driver does not tell is -1.
typedef struct {
    uint64_t digest;
    int64_t local_memory_bytes, private_memory_bytes, registers, spill_bytes;
    int64_t work_group_multiple, largest_work_group;
} RingBuild;

enum { ADDRESS_BITS = 48 };

typedef struct {
    uint32_t checksum; // See stack_module_checksum.
    uint32_t is_system;
} RingModule;

typedef enum {
    COUNTS_SITE,
    // Its text is the call, the error, the kernel, and a build's digest, options and log, with
    // zeros between.
    COUNTS_FAILURE,
    COUNTS_ALLOCATION, // Its text is the kind of memory.
    COUNTS_PAUSE,
} CounterType;
// A total stands in for those that found no room for their details.
enum { COUNTER_PROBING = 1, COUNTER_ESTIMATED = 2, COUNTER_TOTAL = 4 };

// What does not apply to its type is 0.
typedef struct {
    uint16_t type, flags;
    uint32_t operation, lane, phase, site;
    uint32_t earlier_operation, earlier_site;
    int32_t code;
} RingCounter;

// What is not of device memory or pauses is written as it ends, if it can be, and is 0 until then.
typedef struct {
    uint64_t device_bytes, peak_device_bytes;
    uint64_t cpu_ns, peak_memory_bytes;
    uint32_t exit_status; // Plus 1.
    uint32_t signal, crash_site;
    uint32_t pause_count; // Ever written. Pause N is at N modulo MAX_PAUSES.
} RingProgram;

typedef struct {
    int64_t start_ns, end_ns;
    uint64_t counter;
} RingPause;

// What is unknown is 0.
typedef struct {
    uint64_t cache_bytes;
    uint64_t local_memory_bytes;
    uint32_t compute_units;
    uint16_t is_cpu;
    uint16_t has_bus_address;
    uint32_t bus_address[4]; // Domain, bus, device, function.
    uint8_t uuid[16];
} RingDevice;

// Lane 0 holds the host's builds and waits; the others are queues.
typedef struct {
    int64_t running_since_ns; // 0 when nothing is running.
    int64_t oldest_ns; // When the oldest command not seen to end was enqueued; 0 if there is none.
    uint32_t running_operation;
    uint32_t oldest_operation;
} RingLane;

// A counter's has COUNTER_LANE, and the counter's number for its `operation`. Its `launches` and
// `bytes` are its number and amount, which can fall, and its last two are its first and last times.
#define COUNTER_LANE UINT32_MAX
typedef struct {
    uint64_t launches;
    uint64_t bytes;
    uint32_t operation;
    uint32_t lane;
    // Over all of its events, so that a reader that has missed some can make up for them.
    uint64_t weight;
    uint64_t total_ns;
} RingTally;

// Laid out as model.events.EVENT, so that the reader can correct it in place. `operation` has
// the place of both the operation and the variant.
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

#define NO_STAMP INT64_MIN

// What else the reader needs to put an event on the host's clock.
typedef struct {
    int64_t queued;  // On the device's clock; NO_STAMP if the API has none.
    int64_t seen_ns; // When the command was seen to have ended.
    int64_t untimed; // How many commands ran between the last event or wait and this one.
} RingBounds;

typedef struct {
    RingHeader header;
    RingLane lanes[MAX_LANES];
    RingProgram program;
    RingPause pauses[MAX_PAUSES];
    _Alignas(4096) RingTally tallies[MAX_TALLIES];
    char definitions[MAX_DEFINITION_BYTES];
    RingBounds bounds[MAX_EVENTS];
    RingEvent events[MAX_EVENTS];
} Ring;

// Stores one field so that a reader sees all of it, and all that was written before it.
#define RING_STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)

// Removes the ring's file, unless a monitor may yet want it.
void ring_leave(void);
void ring_forget(void);

// These fail, with NULL or false, when the area is full.
bool ring_add_operation(Kind kind, const char *name);
RingLane *ring_add_lane(const char *device_name, const RingDevice *device);
RingTally *ring_add_tally(uint32_t operation, uint32_t lane);
// These two note FACT_FEW_DETAILS as they fail.
bool ring_add_detail(DefinitionType type, const char *text, size_t text_size, const void *fields,
                     size_t fields_size);
RingTally *ring_add_counter(uint32_t number, const RingCounter *fields, const char *text,
                            size_t text_size);
// NULL if the process has no ring.
RingProgram *ring_program(void);

void ring_add_pause(RingPause pause);
// Makes adding so many events quick. It lets go of the lock for the slow part of any growth.
void ring_expect_events(uint32_t count);
// False if it was dropped.
bool ring_add_event(const RingEvent *event, RingBounds bounds);
void ring_count_drop(void);
void ring_set_pending(uint32_t count);
void ring_set_fact(Fact fact);
bool ring_wants_runs(int64_t time_ns);
