#include "ring.h"

#include "layer.h"
#include "ring_file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, FIRST_CAPACITY = 256, MAX_GROWTH = 8192 };

// Private copies of all that the header says.
static struct {
    Ring *ring;
    bool tried;
    uint64_t event_count, dropped;
    uint32_t capacity, position, name_bytes, lane_count, tally_count, facts;
    size_t lanes_backed, tallies_backed, names_backed;
} state;

static bool back(void *start, size_t size)
{
    if (state.facts & FACT_NO_ROOM || !ring_file_back((char *)start - (char *)state.ring, size)) {
        ring_note(FACT_NO_ROOM);
        return false;
    }
#ifdef MADV_POPULATE_WRITE
    madvise(start, size, MADV_POPULATE_WRITE); // One call is cheaper than a fault for each page.
#endif
    return true;
}

// Makes sure that the first `needed` bytes of an area can be written.
static bool reserve(void *area, size_t area_size, size_t *backed, size_t needed)
{
    if (needed <= *backed)
        return true;
    size_t wanted = MIN(area_size, MAX(2 * needed, (size_t)PAGE));
    if (needed > area_size || !back(area, wanted))
        return false;
    *backed = wanted;
    return true;
}

// In small steps, so that no call of the program's is held up for long.
static void grow_events(void)
{
    uint32_t from = state.capacity, growth = MAX(MIN(from, MAX_GROWTH), FIRST_CAPACITY);
    if (from + growth <= MAX_EVENTS &&
        back(&state.ring->events[from], growth * sizeof(RingEvent)) &&
        back(&state.ring->bounds[from], growth * sizeof(RingBounds))) {
        state.capacity += growth;
        RING_STORE(state.ring->header.capacity, state.capacity);
    }
}

bool ring_open(void)
{
    if (state.tried)
        return state.ring;
    state.tried = true;
    RingHeader header = {.magic = RING_MAGIC};
    int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        if (read(file, header.command_line, sizeof header.command_line) < 0)
            header.command_line[0] = '\0';
        close(file);
    }
    state.ring = ring_file_create(&header, sizeof header, sizeof(Ring));
    return state.ring;
}

void ring_leave(void)
{
    ring_file_leave();
}

void ring_forget(void)
{
    memset(&state, 0, sizeof state);
    ring_file_forget();
}

RingLane *ring_add_lane(const RingLane *lane)
{
    Ring *ring = state.ring;
    size_t needed = (state.lane_count + 1) * sizeof *lane;
    if (!reserve(ring->lanes, sizeof ring->lanes, &state.lanes_backed, needed))
        return NULL;
    RingLane *added = &ring->lanes[state.lane_count++];
    *added = *lane;
    RING_STORE(ring->header.lane_count, state.lane_count);
    return added;
}

RingTally *ring_add_tally(uint32_t operation, uint32_t lane)
{
    Ring *ring = state.ring;
    size_t needed = (state.tally_count + 1) * sizeof(RingTally);
    if (!reserve(ring->tallies, sizeof ring->tallies, &state.tallies_backed, needed))
        return NULL;
    RingTally *added = &ring->tallies[state.tally_count++];
    *added = (RingTally){.operation = operation, .lane = lane};
    RING_STORE(ring->header.tally_count, state.tally_count);
    return added;
}

bool ring_add_name(Kind kind, const char *name)
{
    Ring *ring = state.ring;
    size_t size = strlen(name) + 1, needed = state.name_bytes + 1 + size;
    if (!reserve(ring->names, sizeof ring->names, &state.names_backed, needed))
        return false;
    ring->names[state.name_bytes] = kind;
    memcpy(&ring->names[state.name_bytes + 1], name, size);
    state.name_bytes = needed;
    RING_STORE(ring->header.name_bytes, state.name_bytes);
    return true;
}

void ring_add_event(const RingEvent *event, RingBounds bounds)
{
    if (state.event_count == state.capacity)
        grow_events();
    if (state.capacity == 0) {
        ring_count_drop();
        return;
    }
    if (state.position == state.capacity)
        state.position = 0;
    state.ring->events[state.position] = *event;
    state.ring->bounds[state.position++] = bounds;
    RING_STORE(state.ring->header.event_count, ++state.event_count);
}

void ring_count_drop(void)
{
    RING_STORE(state.ring->header.dropped, ++state.dropped);
}

void ring_set_pending(uint32_t count)
{
    RING_STORE(state.ring->header.pending, count);
}

void ring_note(Fact fact)
{
    state.facts |= fact;
    if (state.ring)
        RING_STORE(state.ring->header.facts, state.facts);
}
