#include "ring.h"

#include "layer.h"
#include "ring_file.h"
#include "ring_folder.h"
#include "truncation.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, FIRST_CAPACITY = 256, MAX_GROWTH = 8192, LOCK_TRIES_AT_EXIT = 200 };
#define RETRY_NS (20 * MILLISECOND)
// The part of a ring that holds its counts and their names.
#define COUNTS_SIZE offsetof(Ring, bounds)

// Counts are written through `view`, whose address never changes. While the file has room for them
// the view is the file's start: it is attached. Otherwise it is the process's own memory, which is
// copied to the file once there is room.
static struct {
    Ring *file, *view;
    bool tried, attached, has_header;
    int64_t attach_due_ns, grow_due_ns;
    // Private copies of all that the header says.
    uint64_t event_count, dropped;
    uint32_t capacity, position, name_bytes, lane_count, tally_count, facts;
    size_t lanes_backed, tallies_backed, names_backed;
} state;

static void *map_own_memory(void *address)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    void *memory = mmap(address, COUNTS_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, COUNTS_SIZE, MADV_DONTFORK);
    return memory;
}

// By words, so that a reader never meets half a count.
static void copy_words(void *to, const void *from, size_t size)
{
    typedef uint64_t __attribute__((may_alias)) Word;
    for (size_t index = 0; index * sizeof(Word) < size; index++)
        RING_STORE(((Word *)to)[index], ((const Word *)from)[index]);
}

static void copy_counts(Ring *to, const Ring *from)
{
    copy_words(to->names, from->names, state.name_bytes);
    copy_words(to->lanes, from->lanes, state.lane_count * sizeof(RingLane));
    copy_words(to->tallies, from->tallies, state.tally_count * sizeof(RingTally));
    memcpy(to->header.command_line, from->header.command_line, sizeof to->header.command_line);
    RING_STORE(to->header.name_bytes, state.name_bytes);
    RING_STORE(to->header.lane_count, state.lane_count);
    RING_STORE(to->header.tally_count, state.tally_count);
    RING_STORE(to->header.dropped, state.dropped);
    RING_STORE(to->header.pending, from->header.pending);
}

static bool back(void *area, size_t area_size, size_t *backed, size_t needed)
{
    size_t wanted = MIN(area_size, (needed / PAGE + 1) * PAGE);
    if (wanted > *backed && !ring_file_back((char *)area + *backed, wanted - *backed))
        return false;
    *backed = MAX(*backed, wanted);
    return true;
}

static bool back_counts(uint32_t lanes, uint32_t tallies, size_t name_bytes)
{
    Ring *file = state.file;
    return (state.has_header || ring_file_back(&file->header, sizeof file->header)) &&
           back(file->lanes, sizeof file->lanes, &state.lanes_backed, lanes * sizeof(RingLane)) &&
           back(file->tallies, sizeof file->tallies, &state.tallies_backed,
                tallies * sizeof(RingTally)) &&
           back(file->names, sizeof file->names, &state.names_backed, name_bytes);
}

static void attach(void)
{
    SHIELD_THREAD();
    state.attach_due_ns = now_ns() + RETRY_NS;
    if (!state.file) {
        if (!(state.file = ring_file_create(sizeof(Ring))))
            return;
        truncation_survive(WHOLE_RING, state.file, sizeof(Ring));
        state.lanes_backed = state.tallies_backed = state.names_backed = 0;
    }
    if (back_counts(state.lane_count, state.tally_count, state.name_bytes)) {
        copy_counts(state.file, state.view);
        state.attached = ring_file_map_at(state.view, COUNTS_SIZE);
        RING_STORE(state.file->header.facts, state.facts | (state.attached ? 0 : FACT_UNCOUNTED));
        copy_words(state.file->header.magic, &(RingHeader){.magic = RING_MAGIC}, 8);
        state.has_header = true;
    }
    // Even with no header, so that monitors know of a process whose counts they lack.
    if (!ring_file_publish() && !state.has_header) {
        truncation_survive(WHOLE_RING, NULL, 0);
        munmap(state.file, sizeof(Ring));
        state.file = NULL;
    }
}

static void attach_if_due(void)
{
    if (!state.attached && now_ns() >= state.attach_due_ns)
        attach();
}

static bool detach(void)
{
    RING_STORE(state.file->header.facts, state.facts | FACT_UNCOUNTED);
    if (!map_own_memory(state.view))
        return false;
    copy_counts(state.view, state.file);
    state.attached = false;
    return true;
}

// Makes sure that the view can be written, for so many of each.
static bool reserve(uint32_t lanes, uint32_t tallies, size_t name_bytes)
{
    if (lanes > MAX_LANES || tallies > MAX_TALLIES || name_bytes > MAX_NAME_BYTES)
        return false;
    if (!state.attached)
        return true;
    SHIELD_THREAD();
    return back_counts(lanes, tallies, name_bytes) || detach();
}

// In small steps, so that no call of the program's is held up for long. A ring that had to wrap
// early can only double, and only at every other lap: then its last lap's events keep their places.
static uint32_t possible_growth(void)
{
    uint32_t from = state.capacity;
    if (state.event_count == from)
        return MAX(MIN(from, MAX_GROWTH), FIRST_CAPACITY);
    return state.event_count / from % 2 ? from : 0;
}

static void grow_events(void)
{
    uint32_t from = state.capacity, growth = possible_growth();
    if (growth == 0 || from + growth > MAX_EVENTS || now_ns() < state.grow_due_ns)
        return;
    SHIELD_THREAD();
    if (!ring_folder_can_spare(growth * (sizeof(RingEvent) + sizeof(RingBounds)), from == 0) ||
        !ring_file_back(&state.file->events[from], growth * sizeof(RingEvent)) ||
        !ring_file_back(&state.file->bounds[from], growth * sizeof(RingBounds))) {
        state.grow_due_ns = now_ns() + RETRY_NS;
        ring_note(FACT_NO_ROOM);
        return;
    }
    state.capacity += growth;
    RING_STORE(state.file->header.oldest_event, state.event_count - from);
    RING_STORE(state.file->header.capacity, state.capacity);
}

static void read_command_line(RingHeader *header)
{
    int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    if (read(file, header->command_line, sizeof header->command_line) < 0)
        header->command_line[0] = '\0';
    close(file);
}

bool ring_open(void)
{
    if (state.tried)
        return state.view;
    SHIELD_THREAD();
    state.tried = true;
    if (!ring_folder_choose() || !(state.view = map_own_memory(NULL)))
        return false;
    truncation_survive(COUNTS_VIEW, state.view, COUNTS_SIZE);
    read_command_line(&state.view->header);
    attach();
    return true;
}

// Exit may have been called from a signal handler that interrupted the lock's holder.
static bool try_layer_lock(void)
{
    for (int tries = 0; tries < LOCK_TRIES_AT_EXIT; tries++) {
        if (layer_try_lock())
            return true;
        sleep_ns(20 * MICROSECOND);
    }
    return false;
}

void ring_leave(void)
{
    SHIELD_THREAD();
    if (!try_layer_lock())
        return;
    if (state.view && !state.attached)
        attach();
    ring_file_leave();
    layer_unlock();
}

void ring_forget(void)
{
    memset(&state, 0, sizeof state);
    ring_file_forget();
    truncation_forget();
}

RingLane *ring_add_lane(const RingLane *lane)
{
    Ring *ring = state.view;
    if (!reserve(state.lane_count + 1, state.tally_count, state.name_bytes))
        return NULL;
    RingLane *added = &ring->lanes[state.lane_count++];
    *added = *lane;
    RING_STORE(ring->header.lane_count, state.lane_count);
    return added;
}

RingTally *ring_add_tally(uint32_t operation, uint32_t lane)
{
    Ring *ring = state.view;
    if (!reserve(state.lane_count, state.tally_count + 1, state.name_bytes))
        return NULL;
    RingTally *added = &ring->tallies[state.tally_count++];
    *added = (RingTally){.operation = operation, .lane = lane};
    RING_STORE(ring->header.tally_count, state.tally_count);
    return added;
}

bool ring_add_name(Kind kind, const char *name)
{
    Ring *ring = state.view;
    size_t size = strlen(name) + 1, needed = state.name_bytes + 1 + size;
    if (!reserve(state.lane_count, state.tally_count, needed))
        return false;
    ring->names[state.name_bytes] = kind;
    memcpy(&ring->names[state.name_bytes + 1], name, size);
    state.name_bytes = needed;
    RING_STORE(ring->header.name_bytes, state.name_bytes);
    return true;
}

void ring_add_event(const RingEvent *event, RingBounds bounds)
{
    attach_if_due();
    if (state.attached && state.position == state.capacity)
        grow_events();
    // A reader could not name an event whose operation is only in the view.
    if (!state.attached || state.capacity == 0) {
        ring_count_drop();
        return;
    }
    if (state.position == state.capacity)
        state.position = 0;
    state.file->events[state.position] = *event;
    state.file->bounds[state.position++] = bounds;
    RING_STORE(state.file->header.event_count, ++state.event_count);
}

void ring_count_drop(void)
{
    RING_STORE(state.view->header.dropped, ++state.dropped);
}

void ring_set_pending(uint32_t count)
{
    RING_STORE(state.view->header.pending, count);
}

void ring_note(Fact fact)
{
    state.facts |= fact;
    if (state.attached)
        RING_STORE(state.file->header.facts, state.facts);
}
