// What the files of the CUDA tracer share. CUPTI calls it before and after each of the driver's
// calls that it follows, and later gives it records of when the timed ones ran.
#pragma once

#include "core/tracer.h"
#include "nvidia.h"

typedef struct {
#define DRIVER(name, parameters) int(*name) parameters;
#define NEWER DRIVER
#define CUPTI DRIVER
#include "functions.def"
} Functions;
INTERNAL Functions nvidia;

// libraries.c. These must be called without the lock.

// False if the driver is too old.
bool libraries_bind_driver(void);
// Finds a copy of CUPTI, subscribes to it, and notes in the ring which it is, or why there is none.
// Returns the library, or NULL.
void *libraries_subscribe(Callback callback, void **subscriber);
// Sends the calls to every other copy, that is loaded or is likely to be, to that one.
void libraries_forward_others(void);
// The copy that was chosen has turned out to be of no use.
void libraries_note_unusable(const char *why);
void libraries_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

// streams.c

// One is never freed: a new stream with the same handle takes it over. Guarded by the lock.
typedef struct Stream {
    struct Stream *chain, *next;
    void *handle, *context; // A default stream has the driver's constant for its handle.
    uintptr_t thread;       // Of a thread's own default stream; otherwise 0.
    uint32_t device;
    Lane *lane; // NULL if it has been destroyed, or cannot be traced.
    // Its commands are known by when their calls began: the latest, and the last to have ended.
    int64_t latest_ns, ended_ns;
    // The second as the latest flush began, and as the latest that is over did.
    int64_t ended_before_flush_ns, ended_at_flush_ns;
    // Every call that had returned by then is known to have ended, whichever thread made it.
    int64_t proven_ns;
    // Its latest wait for a command of another stream.
    struct Dependency {
        const struct Stream *stream;
        int64_t command_ns;
    } dependency;
    uint64_t history;  // Ten bits for each of its latest commands.
    double idle_share; // Of its commands: those that found nothing before them on the device.
    bool may_block;    // The legacy stream waits for it.
    bool is_broken;    // A kernel has faulted, and nothing more will run.
} Stream;

static inline bool is_met(struct Dependency dependency)
{
    return !dependency.stream || dependency.stream->ended_ns >= dependency.command_ns;
}

// These need the lock. The first lets go of it to ask the driver about a new stream. They give NULL
// if there is no such stream, and the second also if it has had no command.
Stream *streams_open(void *handle, void *context);
Stream *streams_find(void *handle, void *context);
Stream *streams_first(void);
bool streams_share_a_context(void);
void streams_note_command(Stream *stream, int64_t enqueued_ns);
// Something has shown that all that was enqueued up to then has ended.
void streams_note_ended(Stream *stream, int64_t enqueued_ns);
void streams_note_result(void *context, int result);
// With NULL, those of every context.
void streams_close_all(void *context);
Progress streams_look(void *stream);
// These must be called without it. The second returns once no look is under way.
bool streams_is_capturing(void *handle);
void streams_ban_looks(void);

// kernels.c

// A kernel is its name and its facts, whatever its handles. One is never freed.
typedef struct Kernel {
    struct Kernel *chain;
    uint64_t name_digest, last_context;
    RingBuild build;
    char name[];
} Kernel;

// Needs the lock, and lets go of it to ask about a new handle. `name` may be NULL. Returns NULL if
// the kernel has no name to be had.
Kernel *kernels_find(void *handle, const char *name, uint32_t device, uint32_t shared_bytes);
// Needs the lock.
void kernels_forget_handles(void);
char *kernels_name(void *kernel);
uint64_t kernels_build(void *kernel);
char *kernels_describe_build(void *kernel, const void *device, RingBuild *build);

// work.c: what a call or a graph's node has the device do.

typedef enum { TO_DEVICE, TO_HOST, ON_DEVICE, BETWEEN_DEVICES, ON_HOST, BY_POINTERS } Direction;
// The sorts of record, as bits.
enum { OF_KERNELS = 1, OF_COPIES = 2, OF_SETS = 4, OF_ALL = 7 };

typedef struct {
    uint32_t sort; // 0 for work of which CUPTI has no record.
    const char *label;
    Kernel *kernel;
    Shape shape;
    uint64_t bytes;
    bool touches_host;
    bool blocks; // Its call does.
} Work;

// These ask the driver about pointers, so must be called without the lock. A pointer may be NULL.
Work work_of_copy(Direction direction, const void *to, const void *from, uint64_t bytes);
Work work_of_sides(const CopySide *to, const CopySide *from, uint64_t bytes);
Work work_of_set(uint64_t bytes);
// Fills in what the command is, and adds it to the stream's history. Needs the lock. Returns
// whether launches are sampled, and it is a kernel in the same context as last time.
bool work_describe(const Work *work, Stream *stream, Command *command);

// timings.c: the commands whose records are awaited. These are the core's events.

typedef struct Timing Timing;

// These need the lock. The first gives NULL if there are too many. A node's record is told from
// the others of its call by its work.
Timing *timings_add(const Work *work, bool is_node, uint32_t correlation, Stream *stream,
                    int64_t enqueued_ns, uint32_t weight);
void timings_discard(Timing *timing);
// For a list of the timings of one call.
void timings_link(Timing *timing, Timing *next);
Timing *timings_next(const Timing *timing);
uint32_t timings_awaited(void);
uint64_t timings_single_commands_ever(void);
bool timings_have_call_under_way(void);
// So that a batch of records waits for the cache once, and not for each.
void timings_prefetch(const void *record);
// A record with its times on the host's clock. Unless `seen_ns` is 0, it is taken only if it lies
// between its call and that time. Returns whether it is done with.
bool timings_take(const void *record, int64_t start_ns, int64_t end_ns, int64_t seen_ns);
// The time, for a flush or a new buffer that the returns of calls will be compared with.
int64_t timings_begin_era(void);
void timings_begin_flush(void);
// The flush has left this record, of that kind, incomplete. Returns whether it is awaited.
bool timings_note_incomplete(const void *record, uint32_t kind);
// Every record of a call that had returned by `collected_ns` has been taken, and at `flushed_ns`
// so had each that had ended. If the oldest incomplete one's command had ended all the same, this
// returns when that was enqueued; otherwise 0.
int64_t timings_end_flush(int64_t flushed_ns, int64_t collected_ns);
// No more records will come.
void timings_give_up(void);
// The call has returned, so its records are in some buffer, if they ever will be. It needs no lock.
// The second takes the time that the first gives.
int64_t timings_time_of_return(void);
void timings_note_returned(Timing *timing, int64_t time_ns);
// These two must be called without it.
Progress timings_poll(void *timing, RingEvent *record, int64_t *queued);
void timings_release(void *timing);

// records.c: CUPTI's buffers, and switching its records on and off. All without the lock.

bool records_start(void);
// Those sorts are recorded until records_unwant, for the calls of every thread.
void records_want(uint32_t sorts);
void records_unwant(uint32_t sorts, bool is_wanted_again_soon);
// Before a call that is not to be timed.
void records_spare(void);
bool records_gather(bool for_last_time);
// For a thread of the program's that has just waited, in case the program ends abruptly.
void records_gather_if_affordable(void);
// Leaves CUPTI with nothing switched on, and none of the tracer's buffers.
void records_stop(void);

// callbacks.c, and the handlers that it calls.

typedef struct Hook Hook;

// A call of the program's, from CUPTI's callback before it until that after it.
typedef struct {
    const Hook *hook;
    const CallData *data;
    int detail;
    void *stream_handle; // Never NULL: a default stream has its constant.
    bool has_stream;     // The call names one, and so need not wait for it.
    void *first, *second, *third;
    // The handlers'.
    int64_t start_ns;
    Stream *stream;
    Timing *timings;
    uint32_t sorts, weight;
    bool is_repeat, was_capturing;
    Command command;
    Wait wait;
} Call;

// Either may be NULL. The second is called only if the first returns true, or is NULL.
typedef struct {
    bool (*before)(Call *call);
    void (*after)(Call *call, bool succeeded);
} Handler;

#define CALL(name, handler, ...) INTERNAL const Handler on_##handler;
#include "calls.def"

// Their details.
enum { OLD_KERNEL_NODE, KERNEL_NODE, COPY_NODE, SET_NODE, CHILD_NODE, ANY_NODE, ENABLED_NODE };
enum { DEVICE_MEMORY, MANAGED_MEMORY, POOLED_MEMORY };

void callbacks_receive(void *unused, uint32_t domain, uint32_t id, const void *data);
bool callbacks_enable(void *subscriber);
bool callbacks_are_on(void);
// From now on they do nothing.
void callbacks_stop(void);

// allocations.c

void allocations_note_context_end(void *context);

// yielding.c

// Has the tracer leave before any other user of that CUPTI gets to it. False if it cannot.
bool yielding_prepare(void *cupti, void *subscriber);
