// The core's public header. A tracer is a library made of the core and one client, which knows an
// API. Tracers share nothing, so a process may hold several. tests/trace/native/toy_tracer.c is a
// whole client. Each one:
//
//   1. calls tracer_start, and tracer_open_queue for each queue that the program uses;
//   2. puts tracer_describe_command, _begin_command and _end_command around each enqueue call;
//   3. gives an event for each command that the core wants timed, and answers when that is polled;
//   4. puts tracer_begin_wait and tracer_end_wait around each call that waits for a queue;
//   5. tells of failed calls and of device memory, if its API has them.
//
// Devices, queues, kernels and events are the client's pointers, which the core never follows.
#pragma once

#include "phase.h"
#include "ring.h"
#include "system.h"
#include "utf8.h"

#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static inline size_t hash_address(const void *address)
{
    return (uint64_t)(uintptr_t)address * UINT64_C(0x9E3779B97F4A7C15) >> 40;
}

// Mixes bytes into a digest, which starts as 0. It is no defence against a forger.
static inline uint64_t digest_of(uint64_t digest, const void *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof digest) {
        uint64_t word = 0;
        if (size - at >= sizeof word)
            memcpy(&word, (const char *)bytes + at, sizeof word);
        else
            memcpy(&word, (const char *)bytes + at, size - at);
        digest = (digest ^ word) * UINT64_C(0x9E3779B97F4A7C15) + 1;
        digest ^= digest >> 29;
    }
    return digest;
}

// The same for sizes within a factor of two.
static inline uint64_t size_class(double work)
{
    return 64 - __builtin_clzll((uint64_t)MIN(work, 0x1p62) | 1);
}

// For what the watcher's CPU had last, or the program has since pushed out. It may be NULL.
static inline void prefetch_for_writing(const void *start, size_t size)
{
    for (uintptr_t line = (uintptr_t)start & -64; start && line < (uintptr_t)start + size;
         line += 64) {
#ifdef __x86_64__
        // Compilers give a prefetch for reading here. A CPU that lacks this one passes over it.
        __asm__("prefetchw (%0)" : : "r"(line));
#else
        __builtin_prefetch((const void *)line, 1);
#endif
    }
}

// "The lock" guards all of the core's state, and the client's. It is never held across a call into
// the driver, which may call the program back, and the program the tracer; nor across a
// cancellation point. It is held for nanoseconds, twice a command, and a mutex's dearer unlock
// would be a tenth of the cost of tracing. Waiters soon sleep, so a holder of low priority can
// always run.
INTERNAL _Atomic uintptr_t lock_holder;
void tracer_wait_for_lock(void);
// For an exit or a crash, which may have interrupted the holder.
bool tracer_try_lock_for_a_while(void);

static inline bool tracer_try_lock(void)
{
    uintptr_t nobody = 0;
    return atomic_compare_exchange_strong_explicit(&lock_holder, &nobody, system_thread_id(),
                                                   memory_order_acquire, memory_order_relaxed);
}

static inline void tracer_lock(void)
{
    if (!tracer_try_lock())
        tracer_wait_for_lock();
}

static inline void tracer_unlock(void)
{
    atomic_store_explicit(&lock_holder, 0, memory_order_release);
}

// A command is UNSTAMPED if it has ended, and its times will never be known.
typedef enum { WAITING, SUBMITTED, RUNNING, ENDED, FAILED, UNSTAMPED } Progress;

enum { FEW_MARKS = 64 };
// For the work on a batch of times, beside a thread that launches. That thread waits out each hold
// of the lock, and misses its cache after it. This many make the least of the two together.
enum { MARKS_AT_ONCE = 16 };

// What the core asks of its client. Only those for probes and looks are called with the lock.
typedef struct {
    const char *api; // As in trace/apis.
    // Optional. How the file names start of libraries whose frames are never the user's, and NULL.
    const char *const *loader_names;
    // Optional. The Python packages whose lines are never the user's, and then NULL. One that
    // starts with a slash is part of a path.
    const char *const *bindings;
    // Whether its kernels are templates: each has a long name, and is launched at many sizes. The
    // address of such a kernel must never come to mean another.
    bool has_templates;
    // Whether its stamps are on the host's clock. `queued` is then the time by which the driver had
    // the command at the latest, which tells a slow call from a stall.
    bool has_host_stamps;
    // For the core to free; or NULL.
    char *(*kernel_name)(void *kernel);
    // Optional. A digest of what the kernel was built from, or 0; and once for each name and
    // digest, what the driver tells of it. The second returns its options, for the core to free, or
    // NULL.
    uint64_t (*kernel_build)(void *kernel);
    char *(*describe_build)(void *kernel, const void *device, RingBuild *build);
    // Never waits. With ENDED it fills in the record's `start` and `end`, and `queued` if the API
    // has such a stamp. The record is otherwise the core's.
    Progress (*poll)(void *event, RingEvent *record, int64_t *queued);
    void (*release)(void *event);
    // Optional. A probe is a command that does nothing, and ends when all before it have: it tells
    // when untimed commands ended. Returns its event or NULL, and may let go of the lock meanwhile.
    bool (*can_probe)(void *queue);
    void *(*probe)(void *queue);
    // Optional, in place of probes. Asks whether the queue is RUNNING or has ENDED all its
    // commands, and gives WAITING if it cannot tell. It may let go of the lock meanwhile.
    Progress (*look)(void *queue);
    // Optional, for an API that gives its times in batches. The watcher calls it before it polls,
    // and it returns whether that is worth doing now. The program's threads poll only FEW_MARKS.
    bool (*gather)(bool for_last_time);
} Client;
INTERNAL Client client;

typedef struct Lane Lane;       // The core's side of a queue.
typedef struct Sampler Sampler; // Draws the launches to time.

typedef struct {
    const void *handle;
    char name[1024];
    RingDevice details;
} Device;

typedef struct {
    Lane *lane; // NULL if it tells nothing of any.
    uint64_t command_count;
    int64_t start_ns, asked_ns; // The program's call began, and the tracer passed it on.
    bool closes_sequence;       // Untimed commands come before it.
} Wait;

typedef struct {
    uint32_t number; // In the ring; 0 if it is unknown.
    uint32_t weight; // How many calls it stands for; 0 if this one was not drawn.
} CallSite;

typedef struct {
    const char *call, *name; // String constants. The first is recognised by its address.
    int32_t code;
    bool probing;       // Programs provoke it on purpose.
    const char *kernel; // Or NULL.
    // Optional, and asked only of the first. The log and the options of a build, each for the core
    // to free, or NULL.
    char *(*read_log)(void *object, char **options);
    void *object;
    uint64_t build; // A digest, by which each build that fails keeps its own log; or 0.
} Failure;

typedef struct {
    // The client's to fill in, by tracer_describe_command and then its sizes in `record`.
    void *queue;
    void *kernel; // Names the command if there is no label.
    Kind kind;
    const char *label; // A string constant, which is recognised by its address.
    bool blocking;
    RingEvent record;
    // Only with `has_templates`: a digest of it and the commands just before it. A template's
    // launches differ a hundredfold, but those in one place of a program's loop are alike.
    uint64_t context;
    // If it is `timed`, the client gives an `event` before it ends, for the core to release.
    bool timed;
    void *event;

    Lane *lane;
    struct Tally *tally; // NULL if it cannot be traced.
    Wait wait;
    uint64_t earlier_commands; // The lane's count as a timed command's call began.
    CallSite site;
    uint64_t repeat_era;
    double work;
    int64_t usual_ns;
} Command;

// Field by field: compilers clear a whole struct of this size with an instruction that takes 10 ns.
static inline void tracer_describe_command(Command *command, void *queue, Kind kind,
                                           const char *label, bool blocking, uint64_t bytes)
{
    command->queue = queue;
    command->kind = kind;
    command->label = label;
    command->blocking = blocking;
    command->record = (RingEvent){.bytes = bytes};
    command->timed = false;
    command->event = NULL;
    command->tally = NULL;
    command->record.enqueued_ns = system_now_ns();
}

// Comes before tracer_start, and without the lock, since it needs the dynamic linker's. A tracer
// that leaves it out has no call sites or phases, and leaves no word of how its program ended.
void tracer_prepare(void);

// These need the lock. Those that begin something may let go of it for a while.

void tracer_start(const Client *its_client);
// Whether this process has a ring. The first call makes it, in a forked child too.
bool ring_open(void);
// Tells the API's module in trace/apis of a fact, such as why there will be no kernels.
void ring_add_note(const char *text);
// NULL if it cannot be traced. A fork ends all lanes: see system_on_fork.
Lane *tracer_open_queue(void *queue, const Device *device, bool out_of_order);
// Returns whether pending_poll may follow, to release the queue's events.
bool tracer_close_queue(Lane *lane);
// Drivers reuse a released kernel's address for another kernel.
void tracer_forget_kernel(void *kernel);
// `lane` may be NULL. `wait_list` holds the program's events that the command is to wait for.
void tracer_begin_command(Command *command, Lane *lane, uint32_t wait_count,
                          void *const *wait_list);
// As tracer_begin_repeat, below.
bool tracer_begin_repeat_with_lock(Command *command);
// For commands that are enqueued by one call, and so are all timed or none. The first makes a
// sampler for the client to free, or NULL. The second says how many such calls this one stands for,
// or 0, which the third takes in place of tracer_begin_command.
Sampler *tracer_make_sampler(void);
uint32_t tracer_weigh_group(Sampler *sampler, uint32_t count, int64_t cost_ns, int64_t time_ns);
void tracer_begin_weighed_command(Command *command, Lane *lane, uint32_t weight);
void tracer_begin_wait(Wait *wait, Lane *lane, int64_t start_ns);
// Something other than a wait of its own has shown that all of the lane's commands have ended.
void tracer_note_idle(Lane *lane);
// Whether the lane has commands that are not known to have ended.
bool pending_is_busy(const Lane *lane);
// What timing one of its commands costs the program, in place of the core's guess.
void lanes_set_timing_cost(Lane *lane, int64_t cost_ns);
bool sampling_times_all(void);
// For the tracer of phases: a range that has ended, and the one that is to show as open, or NULL.
// Names must never change, since they are recognised by their addresses. `outer` is the phase in
// which the range began.
void tracer_record_range(const char *name, const Phase *outer, int64_t start_ns, int64_t end_ns,
                         uint32_t depth, uint32_t thread);
void tracer_show_range(const char *name, int64_t start_ns);

// So do these, which tell the core why a queue may stand still with no command to blame.

void lanes_note_flush(Lane *lane, int64_t time_ns);
// Its next command may wait for something other than the lane's own.
void lanes_note_dependency(Lane *lane);
// From now on its commands may overlap, though a wait still sees them out in order.
void lanes_note_overlap(Lane *lane);
// A barrier or a marker was enqueued. `event` is the program's for it, or NULL.
void lanes_note_barrier(Lane *lane, uint32_t wait_count, void *const *wait_list, void *event);
// A user event is one that the program itself ends.
void lanes_note_user_event(void *event);
void stalls_note_user_event_end(int64_t time_ns);
// The lane whose latest command has that event of the program's, or NULL; and the lane's one queue.
Lane *lanes_ending_with(const void *event, void **queue);

// These must be called without the lock.

// Counts the command if the driver has `taken` it. `programs_event` may be NULL.
void tracer_end_command(Command *command, bool taken, void *programs_event);
// An optional short way for a kernel with no events: if this is true, it stands for
// tracer_begin_command, and tracer_end_repeat for tracer_end_command. The command must have the
// `context` of that kernel's last.
bool tracer_begin_repeat(Command *command);
void tracer_end_repeat(Command *command, bool taken);
// Whether a wait that ends then could be taken for a stall.
bool tracer_may_show_stall(const Wait *wait, int64_t end_ns);
// It is `telling` if it succeeded, and waited for nothing but its lane. A wait `for_all` of the
// lane's commands is sure to have seen out an out-of-order queue; another may be for any lane's.
void tracer_end_wait(Wait *wait, const char *label, bool telling, bool for_all, int64_t end_ns);
// Returns the start.
int64_t tracer_begin_build(const char *label);
void tracer_end_build(const char *label, int64_t start_ns, bool failed);
// In place of tracer_end_build, for a call that turned out to compile nothing.
void tracer_cancel_build(void);
void tracer_note_failure(const Failure *failure);
// Device memory, by its handle or address; these pass over NULL and what they do not know. `kind`
// is a word, such as "buffer". A view has no bytes of its own, and keeps its owner's. Tell of a
// release before the driver, which may give the address to another thread at once. That returns the
// bytes of the allocation, or of the view's owner. A `group` is released together; 0 is none.
void tracer_note_allocation(const void *handle, const char *kind, uint64_t bytes);
void tracer_note_group(const void *handle, uint16_t group);
void tracer_note_view(const void *handle, const void *owner);
void tracer_note_retain(const void *handle);
uint64_t tracer_note_release(const void *handle);
void tracer_note_group_release(uint16_t group);
// Polls the lane's events now. Unless it `may_wait`, not if another thread is doing so.
void pending_poll(Lane *lane, bool may_wait);
// From now on, no thread of the program's is used to poll or release an event.
void pending_leave_to_watcher(void);
// Polls for the last time, before the driver shuts down. Exit does so by itself.
void watcher_stop(void);
