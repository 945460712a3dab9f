// CUPTI puts a record in a buffer as a command is enqueued, and fills in its times at a flush after
// it has ended. It hands a buffer over only once all of its records are complete, so a long kernel
// would hide the earlier ones in its buffer, and could not be told from them. So the complete
// records of the buffers that it still holds are read too. Later ones wait for that kernel.
//
// A launch may never get its times, as when its graph is changed while it waits on a shared GPU.
// CUPTI then completes no later record either, until it is forced to give them all up.
#include "client.h"

#include <stdlib.h>

// A flush takes 0.1 ms, and 0.3 us for each record.
#define FLUSH_EVERY_NS (40 * MILLISECOND)
#define FLUSH_IN_FLOOD_NS (250 * MILLISECOND)
// Forcing costs the commands in flight their times, so a late record is given this long.
#define STUCK_NS (250 * MILLISECOND)
#define CLOCK_STEP_NS (100 * MICROSECOND)
// For the flushes that the program's own threads make: a share of their time, saved up to a limit.
#define FLUSH_BUDGET 0.002
#define MAX_FLUSH_CREDIT_NS (3 * MILLISECOND)
// The top bit of a record's kind, until it is complete.
#define INCOMPLETE UINT32_C(0x80000000)
enum { BUFFER_BYTES = 128 << 10, MAX_SPARE_BUFFERS = 16, RECORD_ALIGNMENT = 8 };

typedef struct Buffer {
    struct Buffer *next;
    int64_t given_ns;
    size_t first_unread;
    uint8_t is_taken[BUFFER_BYTES / RECORD_ALIGNMENT / 8]; // A bit for each place.
    _Alignas(RECORD_ALIGNMENT) uint8_t bytes[BUFFER_BYTES];
} Buffer;

static struct {
    uint32_t kind, sort;
    size_t record_size; // In this version of CUPTI; 0 if that is unknown.
} kinds[] = {
    {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, OF_KERNELS, 0},
    {CUPTI_ACTIVITY_KIND_MEMCPY, OF_COPIES, 0},
    {CUPTI_ACTIVITY_KIND_MEMCPY2, OF_COPIES, 0},
    {CUPTI_ACTIVITY_KIND_MEMSET, OF_SETS, 0},
};

// Guarded by the lock. `given` is what CUPTI holds, the newest first.
static Buffer *given, *spare;
static uint32_t spare_count;
static int64_t clock_offset_ns, earlier_offset_ns, flushed_ns;
static int64_t filled_ns; // When it last handed over a full one.

// Each is held across calls into CUPTI.
static atomic_bool switching, flushing;
// Guarded by `switching`, and the last by both.
static uint32_t wanters[COUNT(kinds)];
static atomic_uint sorts_on;
static bool has_stopped;

static void acquire(atomic_bool *flag)
{
    while (atomic_exchange_explicit(flag, true, memory_order_acquire))
        system_sleep(MICROSECOND);
}

static void release(atomic_bool *flag)
{
    atomic_store_explicit(flag, false, memory_order_release);
}

// Needs `switching`.
static void switch_to(uint32_t sorts)
{
    uint32_t changes = sorts ^ sorts_on;
    for (size_t index = 0; index < COUNT(kinds); index++)
        if (changes & kinds[index].sort)
            (sorts & kinds[index].sort ? nvidia.cuptiActivityEnable
                                       : nvidia.cuptiActivityDisable)(kinds[index].kind);
    sorts_on = sorts;
}

// Returns the sorts that are then wanted.
static uint32_t count_wanters(uint32_t sorts, int change)
{
    uint32_t wanted = 0;
    for (size_t index = 0; index < COUNT(kinds); index++) {
        wanters[index] += sorts & kinds[index].sort ? change : 0;
        wanted |= wanters[index] ? kinds[index].sort : 0;
    }
    return has_stopped ? 0 : wanted;
}

// Under `all` the first want of a sort stands for good, which spares each launch two locks.
void records_want(uint32_t sorts)
{
    if (sampling_times_all() && !(sorts & ~sorts_on))
        return;
    acquire(&switching);
    uint32_t lacking = count_wanters(sorts, 1) & ~sorts_on;
    if (lacking)
        switch_to(sorts_on | lacking);
    release(&switching);
}

void records_unwant(uint32_t sorts, bool is_wanted_again_soon)
{
    if (sampling_times_all())
        return;
    acquire(&switching);
    uint32_t wanted = count_wanters(sorts, -1);
    if (!is_wanted_again_soon)
        switch_to(wanted);
    release(&switching);
}

void records_spare(void)
{
    if (!atomic_load_explicit(&sorts_on, memory_order_relaxed))
        return;
    acquire(&switching);
    switch_to(count_wanters(0, 0));
    release(&switching);
}

// Old versions of CUPTI crash if they are given none.
static void give_buffer(uint8_t **bytes, size_t *size, size_t *most_records)
{
    tracer_lock();
    int64_t time_ns = timings_begin_era();
    Buffer *buffer = spare;
    if (buffer) {
        spare = buffer->next;
        spare_count--;
    }
    tracer_unlock();
    buffer = buffer ? buffer : calloc(1, sizeof *buffer);
    *bytes = buffer ? buffer->bytes : NULL;
    *size = buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
    if (!buffer)
        return;
    tracer_lock();
    buffer->given_ns = time_ns;
    buffer->next = given;
    given = buffer;
    tracer_unlock();
}

static size_t size_of_kind(uint32_t kind)
{
    for (size_t index = 0; index < COUNT(kinds); index++)
        if (kinds[index].kind == kind)
            return kinds[index].record_size;
    return 0;
}

static bool is_ours(uint32_t kind)
{
    for (size_t index = 0; index < COUNT(kinds); index++)
        if (kinds[index].kind == kind)
            return true;
    return false;
}

static bool take_with(const KernelRecord *record, int64_t offset_ns, int64_t seen_ns)
{
    return timings_take(record, record->start + offset_ns, record->end + offset_ns, seen_ns);
}

// Returns whether it is done with. Needs the lock.
static bool take(Buffer *buffer, size_t at, int64_t seen_ns, bool is_final)
{
    uint8_t *flags = &buffer->is_taken[at / RECORD_ALIGNMENT / 8];
    uint8_t flag = 1 << at / RECORD_ALIGNMENT % 8;
    // Every sort has its times at the same place.
    const KernelRecord *record = (const KernelRecord *)&buffer->bytes[at];
    // It may have been stamped before the clock was last set.
    if (!(*flags & flag) && record->start && record->start <= record->end &&
        (take_with(record, clock_offset_ns, seen_ns) ||
         take_with(record, earlier_offset_ns, seen_ns) ||
         (is_final && take_with(record, clock_offset_ns, 0))))
        *flags |= flag;
    return *flags & flag;
}

static void recycle(Buffer *buffer, size_t filled)
{
    tracer_lock();
    Buffer **link = &given;
    while (*link != buffer)
        link = &(*link)->next;
    *link = buffer->next;
    bool is_kept = spare_count < MAX_SPARE_BUFFERS;
    spare_count += is_kept;
    tracer_unlock();
    if (!is_kept) {
        free(buffer);
        return;
    }
    buffer->first_unread = 0;
    memset(buffer->is_taken, 0, filled / RECORD_ALIGNMENT / 8 + (filled < BUFFER_BYTES));
    memset(buffer->bytes, 0, filled);
    tracer_lock();
    buffer->next = spare;
    spare = buffer;
    tracer_unlock();
}

static void receive_buffer(void *context, uint32_t stream, uint8_t *bytes, size_t size,
                           size_t filled)
{
    (void)context, (void)stream, (void)size;
    tracer_lock();
    Buffer *buffer = given;
    while (buffer && buffer->bytes != bytes)
        buffer = buffer->next;
    tracer_unlock();
    if (!buffer)
        return;
    int64_t seen_ns = system_now_ns();
    size_t places[MARKS_AT_ONCE], count = 0;
    void *record = NULL;
    for (bool has_more = true; has_more;) {
        has_more = !nvidia.cuptiActivityGetNextRecord(bytes, filled, &record);
        if (has_more && is_ours(*(const uint32_t *)record)) {
            __builtin_prefetch(&((const KernelRecord *)record)->correlation);
            places[count++] = (uint8_t *)record - bytes;
        }
        if (has_more && count < COUNT(places))
            continue;
        tracer_lock();
        for (size_t index = 0; index < count; index++)
            timings_prefetch(&bytes[places[index]]);
        for (size_t index = 0; index < count; index++)
            take(buffer, places[index], seen_ns, true);
        tracer_unlock();
        count = 0;
    }
    tracer_lock();
    filled_ns = filled > BUFFER_BYTES - BUFFER_BYTES / 16 ? seen_ns : filled_ns;
    tracer_unlock();
    recycle(buffer, MIN(filled, BUFFER_BYTES));
}

// Needs the lock.
static void read_held(Buffer *buffer)
{
    int64_t seen_ns = system_now_ns();
    bool has_told = false;
    for (size_t at = buffer->first_unread; at + sizeof(uint32_t) <= BUFFER_BYTES;) {
        uint32_t kind = __atomic_load_n((uint32_t *)&buffer->bytes[at], __ATOMIC_ACQUIRE);
        size_t size = size_of_kind(kind & ~INCOMPLETE);
        if (!size || at + size > BUFFER_BYTES)
            return;
        if (kind & INCOMPLETE && !has_told)
            has_told = timings_note_incomplete(&buffer->bytes[at], kind & ~INCOMPLETE);
        bool is_done = !(kind & INCOMPLETE) && take(buffer, at, seen_ns, false);
        buffer->first_unread += is_done && buffer->first_unread == at ? size : 0;
        at += size;
    }
}

// It changes only when CUPTI's clock has been set, so that no delay here moves a record.
static void follow_clock(void)
{
    uint64_t stamp = 0;
    int64_t before_ns = system_now_ns();
    bool is_read = nvidia.cuptiGetTimestamp(&stamp) == CUPTI_SUCCESS;
    int64_t least_ns = before_ns - stamp, most_ns = system_now_ns() - stamp;
    tracer_lock();
    bool has_moved =
        clock_offset_ns < least_ns - CLOCK_STEP_NS || clock_offset_ns > most_ns + CLOCK_STEP_NS;
    if (is_read && has_moved)
        earlier_offset_ns = clock_offset_ns;
    if (is_read && (has_moved || most_ns - least_ns < MICROSECOND))
        clock_offset_ns =
            has_moved ? least_ns / 2 + most_ns / 2 : MAX(least_ns, MIN(clock_offset_ns, most_ns));
    tracer_unlock();
}

// Returns whether CUPTI is stuck. Needs `flushing`.
static bool flush(uint32_t flags)
{
    static int64_t late_command_ns, late_since_ns;
    follow_clock();
    tracer_lock();
    int64_t time_ns = timings_begin_era(), collected_ns = time_ns;
    timings_begin_flush();
    tracer_unlock();
    nvidia.cuptiActivityFlushAll(flags);
    tracer_lock();
    for (Buffer *buffer = given; buffer; buffer = buffer->next) {
        read_held(buffer);
        collected_ns = MIN(collected_ns, buffer->given_ns);
    }
    int64_t late_ns = timings_end_flush(flushed_ns = time_ns, collected_ns);
    tracer_unlock();
    late_since_ns = late_ns == late_command_ns ? late_since_ns : time_ns;
    late_command_ns = late_ns;
    return late_ns && time_ns - late_since_ns >= STUCK_NS;
}

static void collect(bool for_last_time)
{
    SHIELD_THREAD();
    acquire(&flushing);
    bool is_stuck = !has_stopped && flush(0);
    tracer_lock();
    bool leaves_some = for_last_time && !has_stopped && timings_awaited();
    tracer_unlock();
    if (is_stuck || leaves_some)
        flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    release(&flushing);
}

bool records_gather(bool for_last_time)
{
    int64_t time_ns = system_now_ns();
    tracer_lock();
    // In a flood CUPTI hands over full buffers by itself, and a flush would only hold launches up.
    bool is_flowing = time_ns - filled_ns < FLUSH_EVERY_NS / 2;
    int64_t every_ns = is_flowing ? FLUSH_IN_FLOOD_NS : FLUSH_EVERY_NS;
    bool is_due = timings_awaited() && (for_last_time || time_ns - flushed_ns >= every_ns);
    tracer_unlock();
    if (is_due)
        collect(for_last_time);
    return is_due || is_flowing;
}

void records_gather_if_affordable(void)
{
    static int64_t paid_off_ns; // When all that has been spent will have been earned.
    int64_t start_ns = system_now_ns();
    tracer_lock();
    // A flush visits every context, and another's may be held by a thread that waits for this one.
    bool can_afford = streams_share_a_context() &&
                      (paid_off_ns - start_ns) * FLUSH_BUDGET < MAX_FLUSH_CREDIT_NS &&
                      timings_awaited() && timings_awaited() <= FEW_MARKS;
    tracer_unlock();
    if (!can_afford)
        return;
    collect(false);
    int64_t cost_ns = system_now_ns() - start_ns;
    tracer_lock();
    paid_off_ns = MAX(paid_off_ns, start_ns) + cost_ns / FLUSH_BUDGET;
    tracer_unlock();
}

// CUPTI steps from one record to the next by their kind alone.
static size_t measure(uint32_t kind)
{
    _Alignas(RECORD_ALIGNMENT) uint32_t words[512];
    for (size_t index = 0; index < COUNT(words); index++)
        words[index] = kind;
    void *record = NULL;
    for (int step = 0; step < 2; step++)
        if (nvidia.cuptiActivityGetNextRecord((uint8_t *)words, sizeof words, &record))
            return 0;
    size_t size = (char *)record - (char *)words;
    return size % RECORD_ALIGNMENT || size < sizeof(TransferRecord) ? 0 : size;
}

// Otherwise CUPTI clears each buffer again, on a thread that launches.
static void promise_zeroed_buffers(uint8_t are_zeroed)
{
    nvidia.cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER,
                                     &(size_t){sizeof are_zeroed}, &are_zeroed);
}

bool records_start(void)
{
    for (size_t index = 0; index < COUNT(kinds); index++)
        kinds[index].record_size = measure(kinds[index].kind);
    follow_clock();
    if (nvidia.cuptiActivityRegisterCallbacks(give_buffer, receive_buffer) != CUPTI_SUCCESS)
        return false;
    promise_zeroed_buffers(true);
    return true;
}

// A timed call that another thread is in may yet get a record, which would go to the next user of
// CUPTI. The wait is bounded, since that call may be blocked behind a long kernel.
static void outlast_timed_calls(void)
{
    for (int64_t until_ns = system_now_ns() + SECOND / 4; system_now_ns() < until_ns;) {
        tracer_lock();
        bool is_any = timings_have_call_under_way();
        tracer_unlock();
        // A graph's launch that is to be thrown away has no timings.
        acquire(&switching);
        for (size_t index = 0; index < COUNT(kinds) && !sampling_times_all(); index++)
            is_any |= wanters[index] != 0;
        release(&switching);
        if (!is_any)
            return;
        system_sleep(100 * MICROSECOND);
    }
}

void records_stop(void)
{
    acquire(&flushing);
    acquire(&switching);
    has_stopped = true;
    switch_to(0);
    release(&switching);
    outlast_timed_calls();
    nvidia.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    promise_zeroed_buffers(false);
    release(&flushing);
    tracer_lock();
    timings_give_up();
    tracer_unlock();
}
