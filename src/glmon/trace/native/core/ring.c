// Writes the ring, and makes, grows and removes its file.
//
// The file is $GLMON_RING_DIR/PID-CREATED_NS-TAG.ring. trace/folder.py reads such names.
// No handle is kept between calls: a Unix program may close them all.
#include "tracer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// As in trace/claims.py.
#define CLAIM_LASTS_NS (120 * SECOND)
#define TAGGED_GRACE_NS (60 * SECOND)
#define RESERVE "reserve"
// The folder's file system is the program's too: PyTorch passes its batches through /dev/shm.
enum { SPARE_SHARE = 8, MAX_SPARE_BYTES = 64 << 20, SPARE_FROM_FIRST_EVENTS = 512 << 10 };
enum { PAGE = 4096, FIRST_EVENTS = 256, MAX_GROWTH = 8192 };
// One page, since the rings of short programs pile up whenever a monitor falls behind.
enum { FIRST_CAPACITY = PAGE / sizeof(RingEvent) };
enum { MAX_FOLDER = 4096, MAX_COMMAND_LINE = 4040, MAX_DEVICE_NAME = 184, MAX_NAME_TRIES = 4 };
#define RETRY_NS (20 * MILLISECOND)
// The part of a ring that holds its counts and their definitions.
#define COUNTS_SIZE offsetof(Ring, bounds)

typedef enum { NO_CLAIM, LAPSED_CLAIMS, STANDING_CLAIM } Claims;

// Counts are written through `view`, whose address never changes. While the file has room for them
// the view is the file's start: it is attached. Otherwise it is the process's own memory, which is
// copied to the file once there is room.
static struct {
    Ring *file, *view;
    bool tried, attached, has_size, has_header;
    int64_t attach_due_ns, grow_due_ns;
    // Private copies of all that the header says.
    uint64_t event_count, dropped;
    uint32_t capacity, position, definition_bytes, lane_count, tally_count, pause_count, facts;
    size_t tallies_backed, definitions_backed, detail_bytes;
    char folder[MAX_FOLDER], draft_name[128], ring_name[128];
    const char *name; // One of those two.
} state;

static bool has_suffix(const char *name, const char *suffix)
{
    const char *dot = strchr(name, '.');
    return dot && strcmp(dot, suffix) == 0;
}

static Claims survey_claims(Handle folder, bool remove_lapsed)
{
    char *names = system_list_folder(state.folder);
    Claims found = names ? NO_CLAIM : STANDING_CLAIM;
    for (char *name = names; found != STANDING_CLAIM && *name; name += strlen(name) + 1) {
        if (!has_suffix(name, ".claim"))
            continue;
        found = system_is_recent(folder, name, CLAIM_LASTS_NS) ? STANDING_CLAIM : LAPSED_CLAIMS;
        if (found == LAPSED_CLAIMS && remove_lapsed)
            system_remove(folder, name);
    }
    free(names);
    return found;
}

// The monitor of `glmon run` may start after its program has ended, and a draft is not yet locked.
static bool is_ring_past_grace(const char *name)
{
    long long created_ns;
    int tag_at = 0;
    if (sscanf(name, "%*u-%lld-%n", &created_ns, &tag_at) != 1 || !tag_at || created_ns < 0 ||
        !(has_suffix(name, ".ring") || has_suffix(name, ".new")))
        return false;
    return strcmp(name + tag_at, ".ring") == 0 ||
           llabs(system_now_ns() - created_ns) >= TAGGED_GRACE_NS;
}

// While no monitor is at work, the programs remove rings.
static void remove_dead_rings(Handle folder)
{
    char *names =
        survey_claims(folder, false) == STANDING_CLAIM ? NULL : system_list_folder(state.folder);
    if (!names)
        return;
    system_remove(folder, RESERVE); // A killed monitor's.
    bool unclaimed = false;
    for (char *name = names; *name; name += strlen(name) + 1) {
        if (!is_ring_past_grace(name) || !system_is_unlocked(folder, name))
            continue;
        // A claim goes before what it claimed, which is how its monitor learns of the loss.
        if (!unclaimed && survey_claims(folder, true) == STANDING_CLAIM)
            break;
        unclaimed = true;
        system_remove(folder, name);
    }
    free(names);
}

static Ring *create_draft(Handle folder, long long created_ns)
{
    const char *tag = system_variable("GLMON_RUN_TAG");
    char stem[100];
    snprintf(stem, sizeof stem, "%d-%lld-%.64s", system_process_id(), created_ns, tag ? tag : "");
    sprintf(state.draft_name, "%s.new", stem);
    sprintf(state.ring_name, "%s.ring", stem);
    state.name = state.draft_name;
    state.has_size = false;
    bool no_room;
    Ring *memory = system_create_locked(folder, state.name, sizeof(Ring), &no_room);
    if (no_room)
        system_remove(folder, RESERVE);
    if (!memory || !system_exists(folder, state.ring_name))
        return memory;
    system_remove(folder, state.name);
    system_unmap(memory, sizeof(Ring));
    return NULL;
}

// Makes an empty file, which needs no room, and maps a Ring of it. NULL if it cannot.
static Ring *create_file(void)
{
    CLOSED_AFTER_BLOCK Handle folder = system_open_folder(state.folder, true);
    if (folder < 0)
        return NULL;
    remove_dead_rings(folder);
    // On a coarse clock, another tracer in this process may have taken the same time for its name.
    Ring *memory = NULL;
    for (int tries = 0; !memory && tries < MAX_NAME_TRIES; tries++)
        memory = create_draft(folder, system_now_ns() + tries);
    return memory;
}

// Gives it the name that readers look for. False if it has no name any more.
static bool publish(void)
{
    CLOSED_AFTER_BLOCK Handle folder = system_open_folder(state.folder, false);
    if (state.name == state.draft_name && system_rename(folder, state.name, state.ring_name))
        state.name = state.ring_name;
    return system_exists(folder, state.name);
}

// Whether that much can be taken and still leave room for other programs' counts. A ring's
// first events may take more of that room than later ones.
static bool can_spare(size_t size, bool for_first_events)
{
    uint64_t total, available, most = for_first_events ? SPARE_FROM_FIRST_EVENTS : MAX_SPARE_BYTES;
    return !system_folder_space(state.folder, &total, &available) ||
           available >= size + MIN(total / SPARE_SHARE, most);
}

// Gives part of the file real memory, without which it cannot be written.
static bool allocate(void *start, size_t size)
{
    CLOSED_AFTER_BLOCK Handle folder = system_open_folder(state.folder, false);
    CLOSED_AFTER_BLOCK Handle opened = system_open_file(folder, state.name);
    // The file may have lost its name, or the program be out of handles, while readers go on.
    if (opened < 0)
        return system_populate(start, size);
    // One that was cut short stays so, or a reader would take the zeros in it for counts.
    if (!system_has_size(opened, sizeof(Ring), !state.has_size))
        return false;
    state.has_size = true;
    size_t offset = (char *)start - (char *)state.file;
    bool no_room, backed = system_allocate(opened, offset, size, &no_room);
    if (no_room && system_remove(folder, RESERVE))
        backed = system_allocate(opened, offset, size, &no_room);
    if (backed)
        system_populate(start, size);
    return backed;
}

// Puts the first `size` bytes of the file at `address` too, in place of what was there.
static bool map_start_at(void *address, size_t size)
{
    CLOSED_AFTER_BLOCK Handle folder = system_open_folder(state.folder, false);
    CLOSED_AFTER_BLOCK Handle opened = system_open_file(folder, state.name);
    return opened >= 0 && system_map_file(address, size, opened);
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
    copy_words(to->definitions, from->definitions, state.definition_bytes);
    copy_words(to->lanes, from->lanes, state.lane_count * sizeof(RingLane));
    copy_words(to->pauses, from->pauses, sizeof to->pauses);
    copy_words(&to->program, &from->program, sizeof to->program);
    copy_words(to->tallies, from->tallies, state.tally_count * sizeof(RingTally));
    RING_STORE(to->header.definition_bytes, state.definition_bytes);
    RING_STORE(to->header.tally_count, state.tally_count);
    RING_STORE(to->header.dropped, state.dropped);
    RING_STORE(to->header.pending, from->header.pending);
}

static bool back(void *area, size_t area_size, size_t *backed, size_t needed)
{
    size_t wanted = MIN(area_size, (needed / PAGE + 1) * PAGE);
    if (wanted > *backed && !allocate((char *)area + *backed, wanted - *backed))
        return false;
    *backed = MAX(*backed, wanted);
    return true;
}

static bool back_counts(uint32_t tallies, size_t definition_bytes)
{
    Ring *file = state.file;
    return (state.has_header || allocate(file, offsetof(Ring, tallies))) &&
           back(file->tallies, sizeof file->tallies, &state.tallies_backed,
                tallies * sizeof(RingTally)) &&
           back(file->definitions, sizeof file->definitions, &state.definitions_backed,
                definition_bytes);
}

static void attach(void)
{
    SHIELD_THREAD();
    state.attach_due_ns = system_now_ns() + RETRY_NS;
    if (!state.file) {
        if (!(state.file = create_file()))
            return;
        system_guard(WHOLE_RING, state.file, sizeof(Ring));
        state.tallies_backed = state.definitions_backed = 0;
    }
    if (back_counts(state.tally_count, state.definition_bytes)) {
        copy_counts(state.file, state.view);
        state.attached = map_start_at(state.view, COUNTS_SIZE);
        RING_STORE(state.file->header.facts, state.facts | (state.attached ? 0 : FACT_UNCOUNTED));
        copy_words(state.file->header.magic, &(RingHeader){.magic = RING_MAGIC}, 8);
        state.has_header = true;
    }
    // Even with no header, so that monitors know of a process whose counts they lack.
    if (!publish() && !state.has_header) {
        system_guard(WHOLE_RING, NULL, 0);
        system_unmap(state.file, sizeof(Ring));
        state.file = NULL;
    }
}

static bool detach(void)
{
    RING_STORE(state.file->header.facts, state.facts | FACT_UNCOUNTED);
    if (!system_map_own_memory(state.view, COUNTS_SIZE))
        return false;
    copy_counts(state.view, state.file);
    state.attached = false;
    return true;
}

// Makes sure that the view can be written, for so many of each.
static bool reserve(uint32_t tallies, size_t definition_bytes)
{
    if (tallies > MAX_TALLIES || definition_bytes > MAX_DEFINITION_BYTES)
        return false;
    if (!state.attached)
        return true;
    SHIELD_THREAD();
    return back_counts(tallies, definition_bytes) || detach();
}

static bool define(DefinitionType type, const char *text, size_t text_size, const void *fields,
                   size_t fields_size)
{
    RingDefinition head = {.type = type, .text_size = MIN(text_size, UINT16_MAX)};
    head.size = sizeof head + head.text_size + fields_size;
    if (!reserve(state.tally_count, state.definition_bytes + head.size))
        return false;
    char *end = &state.view->definitions[state.definition_bytes];
    memcpy(end, &head, sizeof head);
    memcpy(end + sizeof head, text, head.text_size);
    if (fields)
        memcpy(end + sizeof head + head.text_size, fields, fields_size);
    RING_STORE(state.view->header.definition_bytes, state.definition_bytes += head.size);
    return true;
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
    if (growth == 0 || from + growth > MAX_EVENTS || system_now_ns() < state.grow_due_ns)
        return;
    SHIELD_THREAD();
    if (!can_spare(growth * (sizeof(RingEvent) + sizeof(RingBounds)), from < FIRST_EVENTS) ||
        !allocate(&state.file->events[from], growth * sizeof(RingEvent)) ||
        !allocate(&state.file->bounds[from], growth * sizeof(RingBounds))) {
        state.grow_due_ns = system_now_ns() + RETRY_NS;
        ring_set_fact(FACT_NO_ROOM);
        return;
    }
    state.capacity += growth;
    RING_STORE(state.file->header.oldest_event, state.event_count - from);
    RING_STORE(state.file->header.capacity, state.capacity);
}

bool ring_open(void)
{
    if (state.tried)
        return state.view;
    SHIELD_THREAD();
    state.tried = true;
    const char *folder = system_ring_folder();
    if (!folder || !(state.view = system_map_own_memory(NULL, COUNTS_SIZE)))
        return false;
    snprintf(state.folder, sizeof state.folder, "%s", folder);
    system_guard(COUNTS_VIEW, state.view, COUNTS_SIZE);
    char words[MAX_COMMAND_LINE];
    define(DEFINES_API, client.api, strlen(client.api), NULL, 0);
    define(DEFINES_COMMAND_LINE, words, system_command_line(words, sizeof words), NULL, 0);
    attach();
    return true;
}

void ring_leave(void)
{
    SHIELD_THREAD();
    if (!tracer_try_lock_for_a_while())
        return;
    if (state.view && !state.attached)
        attach();
    CLOSED_AFTER_BLOCK Handle folder = state.file ? system_open_folder(state.folder, false) : -1;
    if (folder >= 0 && is_ring_past_grace(state.name) && survey_claims(folder, false) == NO_CLAIM)
        system_remove(folder, state.name);
    tracer_unlock();
}

void ring_forget(void)
{
    memset(&state, 0, sizeof state);
    system_guard(WHOLE_RING, NULL, 0);
    system_guard(COUNTS_VIEW, NULL, 0);
}

void ring_add_note(const char *text)
{
    if (state.view)
        define(DEFINES_NOTE, text, strlen(text), NULL, 0);
}

bool ring_add_operation(Kind kind, const char *name)
{
    return define(DEFINES_OPERATION, name, strlen(name), &(uint8_t){kind}, 1);
}

RingLane *ring_add_lane(const char *device_name, const RingDevice *device)
{
    size_t name_size = MIN(strlen(device_name), MAX_DEVICE_NAME);
    if (state.lane_count == MAX_LANES ||
        !define(DEFINES_LANE, device_name, name_size, device, sizeof *device))
        return NULL;
    return &state.view->lanes[state.lane_count++];
}

RingTally *ring_add_tally(uint32_t operation, uint32_t lane)
{
    Ring *ring = state.view;
    if (!reserve(state.tally_count + 1, state.definition_bytes))
        return NULL;
    RingTally *added = &ring->tallies[state.tally_count++];
    *added = (RingTally){.operation = operation, .lane = lane};
    RING_STORE(ring->header.tally_count, state.tally_count);
    return added;
}

bool ring_add_detail(DefinitionType type, const char *text, size_t text_size, const void *fields,
                     size_t fields_size)
{
    // Each counter that stands in for others must still find room.
    enum { KEPT_FOR_TOTALS = 256 << 10 };
    bool is_total = type == DEFINES_COUNTER && ((const RingCounter *)fields)->flags & COUNTER_TOTAL;
    size_t total = state.detail_bytes + sizeof(RingDefinition) + text_size + fields_size;
    if (total > MAX_DETAIL_BYTES - (is_total ? 0 : KEPT_FOR_TOTALS) ||
        !define(type, text, text_size, fields, fields_size)) {
        ring_set_fact(FACT_FEW_DETAILS);
        return false;
    }
    state.detail_bytes = total;
    return true;
}

RingTally *ring_add_counter(uint32_t number, const RingCounter *fields, const char *text,
                            size_t text_size)
{
    // Once it is defined it has its number, so its tally must be sure of a place.
    bool defined = reserve(state.tally_count + 1, state.definition_bytes) &&
                   ring_add_detail(DEFINES_COUNTER, text, text_size, fields, sizeof *fields);
    return defined ? ring_add_tally(number, COUNTER_LANE) : NULL;
}

RingProgram *ring_program(void)
{
    return state.view ? &state.view->program : NULL;
}

void ring_add_pause(RingPause pause)
{
    state.view->pauses[state.pause_count % MAX_PAUSES] = pause;
    RING_STORE(state.view->program.pause_count, ++state.pause_count);
}

void ring_expect_events(uint32_t count)
{
    uint32_t from = state.capacity, ahead = state.position + count;
    if (state.attached && ahead + count <= from) { // For the batch after these.
        prefetch_for_writing(&state.file->events[ahead], count * sizeof(RingEvent));
        prefetch_for_writing(&state.file->bounds[ahead], count * sizeof(RingBounds));
    }
    bool will_fill = state.event_count <= from && from < state.event_count + count;
    if (!will_fill || !state.attached || from < MAX_GROWTH || from + MAX_GROWTH > MAX_EVENTS)
        return;
    SHIELD_THREAD();
    Ring *file = state.file;
    if (!can_spare(MAX_GROWTH * (sizeof(RingEvent) + sizeof(RingBounds)), false))
        return;
    tracer_unlock();
    system_populate(&file->events[from], MAX_GROWTH * sizeof(RingEvent));
    system_populate(&file->bounds[from], MAX_GROWTH * sizeof(RingBounds));
    tracer_lock();
}

bool ring_add_event(const RingEvent *event, RingBounds bounds)
{
    if (!state.attached && system_now_ns() >= state.attach_due_ns)
        attach();
    if (state.attached && state.position == state.capacity)
        grow_events();
    // A reader could not name an event whose operation is only in the view.
    if (!state.attached || state.capacity == 0) {
        ring_count_drop();
        return false;
    }
    if (state.position == state.capacity)
        state.position = 0;
    state.file->events[state.position] = *event;
    state.file->bounds[state.position++] = bounds;
    RING_STORE(state.file->header.event_count, ++state.event_count);
    return true;
}

void ring_count_drop(void)
{
    RING_STORE(state.view->header.dropped, ++state.dropped);
}

void ring_set_pending(uint32_t count)
{
    RING_STORE(state.view->header.pending, count);
}

bool ring_wants_runs(int64_t time_ns)
{
    uint32_t lease = __atomic_load_n(&state.view->header.lease, __ATOMIC_RELAXED);
    return lease && (uint32_t)((time_ns >> LEASE_SHIFT) - lease) < LEASE_TICKS;
}

void ring_set_fact(Fact fact)
{
    state.facts |= fact;
    if (state.attached)
        RING_STORE(state.file->header.facts, state.facts);
}
