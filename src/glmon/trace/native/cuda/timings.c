#include "client.h"

// A command that started this soon after its call began had nothing to wait for.
#define PROMPT_START_NS (100 * MICROSECOND)
// CUPTI fits the device's clock to the host's, to well within this.
#define CLOCK_TOLERANCE_NS MILLISECOND
enum { MAX_TIMINGS = (1 << 17) + 4096, BUCKETS = 1 << 14, BUCKETS_AHEAD = 8 };

struct Timing {
    // In its bucket. The first's `previous` is the last.
    Timing *next, *previous;
    Timing *next_of_call;
    uint64_t key, bytes;
    uint32_t weight;
    Stream *stream;
    struct Dependency dependency;
    int64_t enqueued_ns;
    _Atomic int64_t returned_ns; // 0 until then.
    int64_t start_ns, end_ns;    // 0 until its record has come.
    // It has its record, and is no longer listed, so the lock is not needed to read or release it.
    atomic_bool is_whole;
    bool is_node, is_listed, blocks;
};

// The system gives the pool memory only as it is used.
static Timing pool[MAX_TIMINGS], *spare, *buckets[BUCKETS];
// Spares that were released without the lock. It is apart from all that a launch touches.
static _Alignas(64) struct {
    _Atomic(Timing *) first;
    char padding[56];
} released;
static uint32_t pool_used, awaited_count;
static uint64_t single_commands_ever;
static int64_t flushed_at_ns, collected_to_ns;
static _Atomic int64_t era_ns = 1;
static const Timing *oldest_incomplete; // Only while a flush has the lock.
static bool has_given_up;

// `detail` tells the nodes of one graph launch apart, and is 0 for a call of one command.
static uint64_t key_of(uint32_t correlation, uint64_t detail)
{
    // Successive calls then have their buckets side by side.
    return detail ? digest_of(0, (uint64_t[]){correlation, detail}, 2 * sizeof detail)
                  : correlation;
}

static uint64_t kernel_detail(uint64_t name_digest, const uint32_t grid[3])
{
    return digest_of(name_digest, grid, 3 * sizeof *grid);
}

// At the end, since nodes that are alike come in their order.
static void list(Timing *timing)
{
    Timing **first = &buckets[timing->key % BUCKETS];
    timing->previous = *first ? (*first)->previous : timing;
    *(*first ? &timing->previous->next : first) = timing;
    (*first)->previous = timing;
    timing->is_listed = true;
}

static void unlist(Timing *timing)
{
    Timing **first = &buckets[timing->key % BUCKETS];
    if (!timing->is_listed)
        return;
    (timing->next ? timing->next : *first)->previous = timing->previous;
    *(timing == *first ? first : &timing->previous->next) = timing->next;
    timing->is_listed = false;
}

Timing *timings_add(const Work *work, bool is_node, uint32_t correlation, Stream *stream,
                    int64_t enqueued_ns, uint32_t weight)
{
    Timing *timing = spare ? spare : atomic_exchange(&released.first, NULL);
    if (timing)
        spare = timing->next;
    else if (pool_used < MAX_TIMINGS)
        timing = &pool[pool_used++];
    else
        return NULL;
    prefetch_for_writing(spare, sizeof *spare);
    prefetch_for_writing(&buckets[(correlation + BUCKETS_AHEAD) % BUCKETS], 1);
    uint64_t detail = !is_node       ? 0
                      : work->kernel ? kernel_detail(work->kernel->name_digest, work->shape.grid)
                                     : work->sort;
    // Field by field, as in tracer_describe_command.
    timing->next = timing->next_of_call = NULL;
    timing->key = key_of(correlation, detail);
    timing->bytes = work->bytes;
    timing->weight = weight;
    timing->stream = stream;
    timing->dependency = stream->dependency;
    timing->enqueued_ns = enqueued_ns;
    timings_note_returned(timing, 0);
    timing->start_ns = timing->end_ns = 0;
    atomic_store_explicit(&timing->is_whole, false, memory_order_relaxed);
    timing->is_node = is_node;
    timing->blocks = work->blocks;
    list(timing);
    awaited_count++;
    single_commands_ever += !is_node;
    return timing;
}

void timings_discard(Timing *timing)
{
    unlist(timing);
    awaited_count -= !timing->end_ns;
    timing->next = spare;
    spare = timing;
}

void timings_link(Timing *timing, Timing *next)
{
    timing->next_of_call = next;
}

Timing *timings_next(const Timing *timing)
{
    return timing->next_of_call;
}

int64_t timings_begin_era(void)
{
    return era_ns = system_now_ns();
}

// With no untimed commands, no stall is to be told from a slow call. All that matters then is which
// flushes and buffers came before, and the clock would be 1% of a launch.
int64_t timings_time_of_return(void)
{
    return sampling_times_all() ? era_ns : system_now_ns();
}

void timings_note_returned(Timing *timing, int64_t time_ns)
{
    atomic_store_explicit(&timing->returned_ns, time_ns, memory_order_relaxed);
}

bool timings_have_call_under_way(void)
{
    for (size_t index = 0; index < BUCKETS; index++)
        for (const Timing *timing = buckets[index]; timing; timing = timing->next)
            if (!timing->returned_ns)
                return true;
    return false;
}

uint32_t timings_awaited(void)
{
    return awaited_count;
}

uint64_t timings_single_commands_ever(void)
{
    return single_commands_ever;
}

// `bytes` is 0 where any will do.
static Timing *find(uint32_t correlation, uint64_t detail, uint64_t bytes)
{
    uint64_t key = key_of(correlation, detail);
    Timing *timing = buckets[key % BUCKETS];
    while (timing && (timing->key != key || (bytes && timing->bytes != bytes)))
        timing = timing->next;
    return timing;
}

void timings_prefetch(const void *record)
{
    const KernelRecord *kernel = record;
    if (kernel->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
        prefetch_for_writing(buckets[kernel->correlation % BUCKETS], sizeof(Timing));
}

static Timing *find_kernel(const KernelRecord *record)
{
    Timing *found = find(record->correlation, 0, 0);
    if (found || !record->name)
        return found;
    uint64_t name_digest = digest_of(0, record->name, strlen(record->name));
    found = find(record->correlation, kernel_detail(name_digest, record->grid), 0);
    // In a graph, the driver has kernels of its own for small copies and sets.
    if (!found && !strncmp(record->name, "memcpy", strlen("memcpy")))
        return find(record->correlation, OF_COPIES, 0);
    if (!found && !strncmp(record->name, "memset", strlen("memset")))
        return find(record->correlation, OF_SETS, 0);
    return found ? found : find(record->correlation, OF_KERNELS, 0); // One with no name to be had.
}

static Timing *find_transfer(const TransferRecord *record, uint32_t kind)
{
    uint32_t correlation =
        kind == CUPTI_ACTIVITY_KIND_MEMCPY2 ? record->peer_correlation : record->correlation;
    uint32_t sort = kind == CUPTI_ACTIVITY_KIND_MEMSET ? OF_SETS : OF_COPIES;
    Timing *found = find(correlation, 0, 0);
    return found ? found : find(correlation, sort, record->bytes);
}

static Timing *find_for(const void *record, uint32_t kind)
{
    return kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? find_kernel(record)
                                                         : find_transfer(record, kind);
}

static void learn_idleness(const Timing *timing)
{
    enum { MEMORY = 512 };
    bool was_idle = timing->start_ns - timing->enqueued_ns < PROMPT_START_NS;
    double *share = &timing->stream->idle_share;
    *share += (was_idle - *share) * MIN(timing->weight, MEMORY / 16) / MEMORY;
}

bool timings_take(const void *record, int64_t start_ns, int64_t end_ns, int64_t seen_ns)
{
    uint32_t kind = ((const KernelRecord *)record)->kind;
    Timing *timing = find_for(record, kind);
    if (!timing)
        return true;
    if (seen_ns && (start_ns < timing->enqueued_ns - CLOCK_TOLERANCE_NS ||
                    end_ns > seen_ns + CLOCK_TOLERANCE_NS))
        return false;
    // One copy can have several records: in a batch, or between devices by way of the host.
    awaited_count -= !timing->end_ns;
    timing->start_ns = timing->end_ns ? MIN(timing->start_ns, start_ns) : start_ns;
    timing->end_ns = timing->end_ns ? MAX(timing->end_ns, end_ns) : end_ns;
    streams_note_ended(timing->stream, timing->enqueued_ns - timing->is_node);
    if (!timing->is_node)
        learn_idleness(timing);
    if (timing->is_node || kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        unlist(timing);
        atomic_store_explicit(&timing->is_whole, true, memory_order_release);
    }
    return true;
}

void timings_begin_flush(void)
{
    for (Stream *stream = streams_first(); stream; stream = stream->next)
        stream->ended_before_flush_ns = stream->ended_ns;
}

bool timings_note_incomplete(const void *record, uint32_t kind)
{
    const Timing *timing = find_for(record, kind);
    if (timing && (!oldest_incomplete || timing->enqueued_ns < oldest_incomplete->enqueued_ns))
        oldest_incomplete = timing;
    return timing;
}

int64_t timings_end_flush(int64_t flushed_ns, int64_t collected_ns)
{
    for (Stream *stream = streams_first(); stream; stream = stream->next)
        stream->ended_at_flush_ns = stream->ended_before_flush_ns;
    flushed_at_ns = flushed_ns;
    collected_to_ns = MAX(collected_to_ns, collected_ns);
    const Timing *oldest = oldest_incomplete;
    oldest_incomplete = NULL;
    bool has_ended = oldest && oldest->returned_ns &&
                     oldest->stream->proven_ns >= MAX(oldest->enqueued_ns, oldest->returned_ns);
    return has_ended ? oldest->enqueued_ns : 0;
}

void timings_give_up(void)
{
    has_given_up = true;
}

static Progress progress_of(Timing *timing)
{
    const Stream *stream = timing->stream;
    if (timing->end_ns)
        return ENDED;
    if (stream->is_broken || has_given_up)
        return has_given_up ? UNSTAMPED : FAILED;
    if (stream->ended_ns >= timing->enqueued_ns) {
        bool is_lost = stream->ended_at_flush_ns >= timing->enqueued_ns &&
                       timing->returned_ns < collected_to_ns;
        return is_lost ? UNSTAMPED : WAITING;
    }
    // Nothing says that a command has started: only that it had not ended at the last flush.
    return timing->returned_ns < flushed_at_ns && is_met(timing->dependency) ? SUBMITTED : WAITING;
}

Progress timings_poll(void *event, RingEvent *record, int64_t *queued)
{
    Timing *timing = event;
    bool is_whole = atomic_load_explicit(&timing->is_whole, memory_order_acquire);
    if (!is_whole)
        tracer_lock();
    Progress progress = is_whole ? ENDED : progress_of(timing);
    record->start = timing->start_ns;
    record->end = timing->end_ns;
    *queued = MIN(timing->blocks ? timing->enqueued_ns : timing->returned_ns, timing->start_ns);
    if (!is_whole)
        tracer_unlock();
    return progress;
}

void timings_release(void *event)
{
    Timing *timing = event;
    if (atomic_load_explicit(&timing->is_whole, memory_order_acquire)) {
        timing->next = NULL;
        while (!atomic_compare_exchange_weak(&released.first, &timing->next, timing))
            continue;
        return;
    }
    tracer_lock();
    timings_discard(timing);
    tracer_unlock();
}
