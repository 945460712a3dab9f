// A libcupti.so for the fake driver, of the release whose headers it is built with.
//
// A record goes into the client's buffer at the launch, marked as incomplete. A flush completes in
// place those that have ended, and hands over the buffers that have no other.
//
//   FAKE_CUPTI_REFUSAL     what cuptiSubscribe returns
//   FAKE_CUPTI_DROP_EVERY  one record in so many is never written
//   FAKE_CUPTI_STUCK_AT    that record gets no stamps, and it and all after it wait for a forced
//   flush FAKE_CUPTI_IN_ORDER    no record is completed before an earlier one of its buffer
//   FAKE_CUPTI_DELAY_US    a copy's record is written this long after it was decided on
//   FAKE_CUPTI_STEP_MS     the clock steps by this, FAKE_CUPTI_STEP_AFTER_MS after attaching
#include "attachment.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#if CUDA_VERSION >= 13000
typedef CUpti_ActivityKernel10 KernelRecord;
#define HAS_BUFFER_FOR_EACH_THREAD true
#else
typedef CUpti_ActivityKernel9 KernelRecord;
#define HAS_BUFFER_FOR_EACH_THREAD false
#endif
#define INCOMPLETE 0x80000000u
#define CALL_COUNT CUPTI_DRIVER_TRACE_CBID_SIZE

typedef struct {
    uint32_t *kind;  // The start of the record; NULL once it is complete.
    uint8_t *stamps; // Its start, and then its end.
    int64_t start_ns, end_ns;
    size_t slot;
    bool needs_force;
    // The ends of later launches of its graph that have no records, and write over this one's.
    int64_t *later_ends;
    size_t later_count;
} Entry;

typedef struct Buffer {
    struct Buffer *next;
    pthread_t thread;
    uint8_t *bytes;
    size_t size, used, most_records, count, completed, first_incomplete;
    bool is_full;
    Entry *entries;
} Buffer;

// The first guards the buffers, and the second keeps their deliveries in order.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, delivering = PTHREAD_MUTEX_INITIALIZER;
static Buffer *buffers;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static size_t dropped;
static bool are_buffers_zeroed;
// Where the device puts stamps. A graph's node goes on using its slot, whoever has it now.
static Entry *slots[1 + 25000];

static const ExportTable *driver;
static CUptiResult attachment;
static int64_t epoch_ns, step_ns, step_at_ns;
static long drop_every, stuck_at, copy_delay_us;
static bool is_stuck, keeps_order;

static _Atomic CUpti_CallbackFunc subscriber;
static void *_Atomic subscribers_data;
static _Atomic CUpti_TimestampCallbackFunc clients_clock;
static atomic_bool calls[CALL_COUNT], resources[CUPTI_CBID_RESOURCE_SIZE];
static atomic_bool kinds[CUPTI_ACTIVITY_KIND_COUNT];

static uint64_t stamp_of(int64_t time_ns)
{
    CUpti_TimestampCallbackFunc clock = clients_clock;
    if (clock)
        return clock() - (now_ns() - time_ns);
    return epoch_ns + time_ns + (time_ns >= step_at_ns ? step_ns : 0);
}

static atomic_bool *switch_of(CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API && id < CALL_COUNT)
        return &calls[id];
    return domain == CUPTI_CB_DOMAIN_RESOURCE && id < CUPTI_CBID_RESOURCE_SIZE ? &resources[id]
                                                                               : NULL;
}

static bool wants(CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    atomic_bool *is_on = switch_of(domain, id);
    return is_on && atomic_load_explicit(is_on, memory_order_acquire);
}

static void call_back(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data)
{
    CUpti_CallbackFunc callback = subscriber;
    if (callback)
        callback(subscribers_data, domain, id, data);
}

static size_t size_of(CUpti_ActivityKind kind)
{
    return kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? sizeof(KernelRecord)
           : kind == CUPTI_ACTIVITY_KIND_MEMCPY          ? sizeof(CUpti_ActivityMemcpy6)
           : kind == CUPTI_ACTIVITY_KIND_MEMCPY2         ? sizeof(CUpti_ActivityMemcpyPtoP4)
           : kind == CUPTI_ACTIVITY_KIND_MEMSET          ? sizeof(CUpti_ActivityMemset4)
                                                         : 0;
}

static Buffer *buffer_with_room(size_t size)
{
    Buffer **link = &buffers;
    for (Buffer *each; (each = *link); link = &each->next) {
        if (each->is_full || (HAS_BUFFER_FOR_EACH_THREAD && each->thread != pthread_self()))
            continue;
        if (each->used + size <= each->size &&
            (!each->most_records || each->count < each->most_records))
            return each;
        each->is_full = true;
    }
    Buffer fresh = {.thread = pthread_self()};
    if (request)
        request(&fresh.bytes, &fresh.size, &fresh.most_records);
    if (!fresh.bytes || fresh.size < size)
        return NULL;
    if (!are_buffers_zeroed)
        memset(fresh.bytes, 0, fresh.size);
    if (*fresh.bytes || memcmp(fresh.bytes, fresh.bytes + 1, fresh.size - 1))
        abort();
    fresh.entries = malloc(fresh.size / sizeof(CUpti_ActivityMemset4) * sizeof(Entry));
    return *link = memcpy(malloc(sizeof fresh), &fresh, sizeof fresh);
}

// Writes all but its kind, and returns where its stamps are.
static size_t write_record(uint8_t *to, const Work *work)
{
#define WRITE(type, ...)                                                                           \
    {                                                                                              \
        type record = {.deviceId = work->device,                                                   \
                       .contextId = work->context,                                                 \
                       .streamId = work->stream,                                                   \
                       .correlationId = work->correlation,                                         \
                       .graphId = work->graph,                                                     \
                       .graphNodeId = work->node,                                                  \
                       __VA_ARGS__};                                                               \
        size_t skipped = sizeof record.kind;                                                       \
        memcpy(to + skipped, (uint8_t *)&record + skipped, sizeof record - skipped);               \
        return offsetof(type, start);                                                              \
    }
    if (work->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
        WRITE(CUpti_ActivityMemcpy6, .copyKind = work->direction, .bytes = work->bytes,
              .copyCount = work->copies)
    if (work->kind == CUPTI_ACTIVITY_KIND_MEMCPY2)
        WRITE(CUpti_ActivityMemcpyPtoP4, .copyKind = work->direction, .bytes = work->bytes)
    if (work->kind == CUPTI_ACTIVITY_KIND_MEMSET)
        WRITE(CUpti_ActivityMemset4, .bytes = work->bytes)
    WRITE(KernelRecord, .name = work->name, .registersPerThread = work->registers,
          .gridX = work->grid[0], .gridY = work->grid[1], .gridZ = work->grid[2],
          .blockX = work->block[0], .blockY = work->block[1], .blockZ = work->block[2],
          .staticSharedMemory = work->static_shared, .dynamicSharedMemory = work->dynamic_shared,
          .localMemoryPerThread = work->local)
}

// 0 if all are in use.
static size_t take_slot(Entry *entry)
{
    static size_t last;
    last = last % (sizeof slots / sizeof *slots - 1) + 1;
    if (slots[last])
        return 0;
    slots[last] = entry;
    return last;
}

// Returns its slot, or 0.
static uint64_t add_record(const Work *work)
{
    static long serial;
    is_stuck |= ++serial == stuck_at;
    bool is_dropped = drop_every && serial % drop_every == 0;
    Buffer *buffer = is_dropped ? NULL : buffer_with_room(size_of(work->kind));
    if (!buffer) {
        dropped++;
        return 0;
    }
    uint8_t *record = buffer->bytes + buffer->used;
    buffer->used += size_of(work->kind);
    buffer->entries[buffer->count] =
        (Entry){.kind = (uint32_t *)record,
                .stamps = record + write_record(record, work),
                .start_ns = work->start_ns,
                .end_ns = serial == stuck_at ? INT64_MAX : work->end_ns,
                .needs_force = is_stuck};
    __atomic_store_n((uint32_t *)record, work->kind | INCOMPLETE, __ATOMIC_RELEASE);
    Entry *entry = &buffer->entries[buffer->count++];
    return entry->slot = take_slot(entry);
}

static void write_over(Entry *entry, int64_t end_ns)
{
    if (entry) {
        entry->later_ends = realloc(entry->later_ends, (entry->later_count + 1) * sizeof end_ns);
        entry->later_ends[entry->later_count++] = end_ns;
    }
}

static void record(const Work *work, uint64_t *last_record)
{
    bool is_wanted = kinds[work->kind];
    if (!is_wanted && !(last_record && *last_record))
        return;
    if (is_wanted && copy_delay_us && work->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
        usleep(copy_delay_us);
    pthread_mutex_lock(&lock);
    if (is_wanted)
        *(last_record ?: &(uint64_t){0}) = add_record(work);
    else
        write_over(slots[*last_record], work->end_ns);
    pthread_mutex_unlock(&lock);
}

static void complete_records(Buffer *buffer, bool is_forced)
{
    int64_t time_ns = now_ns();
    bool has_faulted = driver->has_faulted();
    for (size_t index = buffer->first_incomplete; index < buffer->count; index++) {
        Entry *entry = &buffer->entries[index];
        bool has_ended = !has_faulted && entry->end_ns <= time_ns;
        bool is_held_up = entry->needs_force || (keeps_order && index > buffer->first_incomplete);
        if (entry->kind && ((has_ended && !is_held_up) || is_forced)) {
            for (size_t later = 0; later < entry->later_count; later++)
                if (entry->later_ends[later] <= time_ns)
                    entry->end_ns = entry->later_ends[later];
            uint64_t start = stamp_of(entry->start_ns);
            uint64_t stamps[] = {start, start + (entry->end_ns - entry->start_ns)};
            if (has_ended)
                memcpy(entry->stamps, stamps, sizeof stamps);
            __atomic_fetch_and(entry->kind, ~INCOMPLETE, __ATOMIC_RELEASE);
            free(entry->later_ends);
            entry->kind = NULL;
            slots[entry->slot] = NULL;
            buffer->completed++;
        }
        buffer->first_incomplete += !entry->kind && index == buffer->first_incomplete;
    }
}

static void flush(bool is_forced, bool only_full)
{
    Buffer *ready = NULL, **last = &ready;
    pthread_mutex_lock(&delivering);
    pthread_mutex_lock(&lock);
    for (Buffer **link = &buffers, *each; (each = *link);) {
        bool is_due = each->is_full || !only_full;
        if (is_due)
            complete_records(each, is_forced);
        if (is_due && each->completed == each->count) {
            *link = each->next;
            *last = each;
            *(last = &each->next) = NULL;
        } else {
            link = &each->next;
        }
    }
    is_stuck &= !is_forced;
    // Whoever asked for them, they go to the client that registered last.
    CUpti_BuffersCallbackCompleteFunc deliver = complete;
    pthread_mutex_unlock(&lock);
    for (Buffer *each; (each = ready); free(each)) {
        ready = each->next;
        deliver(NULL, 0, each->bytes, each->size, each->used);
        free(each->entries);
    }
    pthread_mutex_unlock(&delivering);
}

static void *deliver_full_buffers(void *unused)
{
    while (usleep(7000), true)
        flush(false, true);
    return unused;
}

static void attach_once(void)
{
    static const Tool tool = {wants, call_back, record};
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(cuGetExportTable) *get = library ? dlsym(library, "cuGetExportTable") : NULL;
    epoch_ns = clock_ns(CLOCK_REALTIME) - now_ns();
    step_ns = option("FAKE_CUPTI_STEP_MS", 0) * 1000000;
    step_at_ns = now_ns() + option("FAKE_CUPTI_STEP_AFTER_MS", 0) * 1000000;
    drop_every = option("FAKE_CUPTI_DROP_EVERY", 0);
    stuck_at = option("FAKE_CUPTI_STUCK_AT", 0);
    keeps_order = option("FAKE_CUPTI_IN_ORDER", 0);
    copy_delay_us = option("FAKE_CUPTI_DELAY_US", 0);
    pthread_t worker;
    if (!get || get((const void **)&driver, NULL) || driver->version / 1000 < CUDA_VERSION / 1000)
        attachment = CUPTI_ERROR_NOT_INITIALIZED;
    else if (!driver->attach(&tool))
        attachment = CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    else if (pthread_create(&worker, NULL, deliver_full_buffers, NULL) == 0)
        pthread_detach(worker);
}

static CUptiResult attach(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, attach_once);
    return attachment;
}

EXPORTED CUptiResult cuptiGetVersion(uint32_t *version)
{
    *version = CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiGetResultString(CUptiResult result, const char **text)
{
#define NAMED(code) result == code ? #code:
    *text = NAMED(CUPTI_SUCCESS) NAMED(CUPTI_ERROR_NOT_INITIALIZED)
        NAMED(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES)
            NAMED(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) NULL;
    return *text ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

static char call_names[CALL_COUNT][80];

// Only NVIDIA's header has the whole list.
static void read_call_names(void)
{
    FILE *header = fopen(CUPTI_HEADERS "/cupti_driver_cbid.h", "re");
    char line[256], name[sizeof *call_names];
    for (unsigned id; fgets(line, sizeof line, header);)
        if (sscanf(line, " CUPTI_DRIVER_TRACE_CBID_%79s = %u", name, &id) == 2 && id < CALL_COUNT)
            strcpy(call_names[id], name);
    fclose(header);
}

EXPORTED CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id,
                                          const char **name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_call_names);
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API || id >= CALL_COUNT)
        return CUPTI_ERROR_INVALID_PARAMETER;
    *name = call_names[id];
    return CUPTI_SUCCESS;
}

static CUptiResult subscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback,
                             void *data)
{
    CUptiResult failure = (CUptiResult)option("FAKE_CUPTI_REFUSAL", 0) ?: attach();
    if (failure)
        return failure;
    if (!atomic_compare_exchange_strong(&subscriber, &(CUpti_CallbackFunc){NULL}, callback))
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    subscribers_data = data;
    *handle = (CUpti_SubscriberHandle)&subscriber;
    return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback,
                                    void *data)
{
    return subscribe(handle, callback, data);
}

#if CUDA_VERSION >= 13000
EXPORTED CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback,
                                       void *data, CUpti_SubscriberParams *details)
{
    (void)details;
    return subscribe(handle, callback, data);
}
#endif

static bool is_subscribed(CUpti_SubscriberHandle handle)
{
    return handle == (CUpti_SubscriberHandle)&subscriber && subscriber;
}

static void switch_domain(CUpti_CallbackDomain domain, bool is_on)
{
    for (CUpti_CallbackId id = 0; switch_of(domain, id); id++)
        *switch_of(domain, id) = is_on;
}

static void unsubscribe(void)
{
    switch_domain(CUPTI_CB_DOMAIN_DRIVER_API, false);
    switch_domain(CUPTI_CB_DOMAIN_RESOURCE, false);
    subscriber = NULL;
}

// It does not wait for callbacks that are under way.
EXPORTED CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle)
{
    if (!is_subscribed(handle))
        return CUPTI_ERROR_INVALID_PARAMETER;
    unsubscribe();
    return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle,
                                         CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    if (!is_subscribed(handle) || !switch_of(domain, id))
        return CUPTI_ERROR_INVALID_PARAMETER;
    *switch_of(domain, id) = enable;
    return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle,
                                       CUpti_CallbackDomain domain)
{
    if (!is_subscribed(handle))
        return CUPTI_ERROR_INVALID_PARAMETER;
    switch_domain(domain, enable);
    return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiFinalize(void)
{
    unsubscribe();
    for (int kind = 0; kind < CUPTI_ACTIVITY_KIND_COUNT; kind++)
        kinds[kind] = false;
    return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiGetTimestamp(uint64_t *stamp)
{
    attach();
    *stamp = stamp_of(now_ns());
    return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock)
{
    clients_clock = clock;
    return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *device)
{
    if (!attach())
        driver->identify(context, device, &(uint32_t){0});
    return attachment;
}

EXPORTED CUptiResult cuptiGetContextId(CUcontext context, uint32_t *id)
{
    if (!context)
        return CUPTI_ERROR_INVALID_CONTEXT;
    if (!attach())
        driver->identify(context, &(uint32_t){0}, id);
    return attachment;
}

EXPORTED CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc requested,
                                                    CUpti_BuffersCallbackCompleteFunc completed)
{
    if (!requested || !completed)
        return CUPTI_ERROR_INVALID_PARAMETER;
    pthread_mutex_lock(&lock);
    request = requested;
    complete = completed;
    pthread_mutex_unlock(&lock);
    return attach();
}

EXPORTED CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size,
                                               void *value)
{
    if (!size || !value)
        return CUPTI_ERROR_INVALID_PARAMETER;
    pthread_mutex_lock(&lock);
    if (attribute == CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER)
        are_buffers_zeroed = *(uint8_t *)value;
    pthread_mutex_unlock(&lock);
    return attach();
}

static CUptiResult switch_kind(CUpti_ActivityKind kind, bool is_on)
{
    if (kind >= CUPTI_ACTIVITY_KIND_COUNT)
        return CUPTI_ERROR_INVALID_KIND;
    if (!attach())
        kinds[kind] = is_on;
    return attachment;
}

EXPORTED CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
    return switch_kind(kind, true);
}

EXPORTED CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind)
{
    return switch_kind(kind, false);
}

EXPORTED CUptiResult cuptiActivityFlushAll(uint32_t flags)
{
    flush(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED, false);
    return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream,
                                                       size_t *count)
{
    (void)context, (void)stream;
    pthread_mutex_lock(&lock);
    *count = dropped;
    dropped = 0;
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

static uint32_t kind_at(const void *record)
{
    return __atomic_load_n((const uint32_t *)record, __ATOMIC_ACQUIRE);
}

EXPORTED CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid,
                                                CUpti_Activity **record)
{
    if (*record && !size_of(kind_at(*record)))
        return CUPTI_ERROR_INVALID_KIND;
    uint8_t *next = *record ? (uint8_t *)*record + size_of(kind_at(*record)) : buffer;
    if (next >= buffer + valid)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    if (!size_of(kind_at(next)))
        return CUPTI_ERROR_INVALID_KIND;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}
