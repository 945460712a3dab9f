// All that a tracer needs of the operating system. The files named for a system implement it; the
// rest of the core uses only standard C.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Each system's header gives these:
//
// EXPORT        For an entry point.
// INTERNAL      For a variable that files share, which is then reached without an indirection.
// HOT           For one that each launch touches. A driver leaves the caches cold, so these lie
//               side by side.
// LIBRARY_FILE  The file of one of glmon's libraries, as in trace/compiler.py.
// EXIT_STATUS_MASK
//     The bits of an exit status that the system keeps.
// LARGE_ARRAY(Type, name, count), system_reserve_memory(size)
//     A static array, and zeroed memory or NULL. They take memory only as they are used.
// system_commit(start, size)
//     Makes the next part of one of those usable, in order from its start. False if it cannot.
// system_is_alone()
//     Whether an exit has ended all other threads, wherever they were. Nothing may wait for one.
// system_before_threads_end(run)
//     Runs it at an exit, before that and before a driver shuts down, where that can be done.
// system_renew_on_crash()
//     Once, when a driver is up, which may have taken the place of system_on_crash's handler.
// system_variable(name), system_ring_folder()
//     NULL if there is none. They need the lock, and the text lasts until the next call.
// system_use_slashes(path)
//     Makes each separator a slash.
// system_installs_module(path), system_installs_python_file(path)
//     Whether it is a system's or an interpreter's own, by a convention that Unix does not have.
#ifdef _WIN32
#include "system_windows.h"
#else
#include "system_linux.h"
#endif

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

// Time and threads. These are no cancellation points, and the sleeps leave errno alone.

// The clock of all host times: boot_ns in model/clock.py.
int64_t system_now_ns(void);
// Both are for less than a second. The second ends early at system_wake.
void system_sleep(int64_t nanoseconds);
void system_sleep_while(atomic_uint *word, unsigned value, int64_t most_ns);
void system_wake(atomic_uint *word);
// Never 0.
uintptr_t system_thread_id(void);
bool system_is_main_thread(void);
// Whether this is one of the threads on which PyTorch runs a backward pass, while the thread that
// asked for it waits. They are taken to work for the main thread.
bool system_is_backward_thread(void);
// Nothing joins the thread, and it takes none of the program's signals.
bool system_start_thread(void (*run)(void));

// What the calls below must leave as it was. They change errno, and many are cancellation points,
// where the thread could be ended with the lock held.
typedef struct {
    int error;
    int other; // Whether it can be cancelled; on Windows, its last error.
} ThreadState;
ThreadState system_save_thread_state(void);
void system_restore_thread_state(const ThreadState *saved);
// Until the end of the block.
#define SHIELD_THREAD()                                                                            \
    __attribute__((cleanup(system_restore_thread_state))) ThreadState saved =                      \
        system_save_thread_state()

// The process.

int system_process_id(void);
// Reads the process's own memory, which may be unmapped. Returns how much there was.
size_t system_read_memory(const void *address, void *bytes, size_t size);
// Its arguments, each followed by a zero, cut to `room`. Returns their size.
size_t system_command_line(char *text, size_t room);
// Of a thread so far: for how long it could have run but had no CPU, how often it has had to get
// one, and how many of those turns followed a sleep.
typedef struct {
    int64_t total_ns, turns, sleeps;
} Starvation;
// This thread's. What is unknown is left unchanged.
void system_read_starvation(Starvation *starvation);
void system_on_fork(void (*in_child)(void));
// Keeps the library that holds the address loaded, whoever closes it.
void system_pin_library(const void *address);
// These two take the dynamic linker's lock, and give NULL for what is not there. The second loads a
// library from the folder of this one.
void *system_find_symbol(const char *name);
void *system_find_symbol_beside(const char *library, const char *name);

// ending_*.c. The two figures are of this process alone, 0 if unknown, and safe in a handler.

uint64_t system_cpu_ns(void);
uint64_t system_peak_memory_bytes(void);
// Not where the C library keeps the status to itself.
void system_on_exit(void (*note)(int status));
// For the signals of a crash that nothing handles yet, or on Windows the code of an exception that
// nothing has handled. The process then dies as it would have.
// `interrupted` is the thread's context, or NULL.
void system_on_crash(void (*note)(int signal, const void *interrupted));

// Files. A handle is negative if it could not be opened; a call that is given one then fails.

typedef intptr_t Handle;
void system_close(const Handle *handle);
#define CLOSED_AFTER_BLOCK __attribute__((cleanup(system_close)))

// Only one that is this user's, and that nobody else can write.
Handle system_open_folder(const char *path, bool may_make);
// Each name and a zero, then another zero, for the caller to free; or NULL.
char *system_list_folder(const char *path);
// False if its file system states no limit.
bool system_folder_space(const char *path, uint64_t *total_bytes, uint64_t *free_bytes);
bool system_exists(Handle folder, const char *name);
// These two are safe in a signal handler. The second looks for a name that starts with `stem` and a
// hyphen, in any case, and ends in `suffix`; in a very large folder, only among the first.
bool system_folder_has(const char *path, const char *name);
bool system_folder_has_like(const char *path, const char *stem, const char *suffix);
bool system_rename(Handle folder, const char *from, const char *to);
bool system_remove(Handle folder, const char *name);
// Whether its time of modification is that near to now, on a clock that stops during a suspend.
bool system_is_recent(Handle folder, const char *name, int64_t within_ns);
// Makes an empty file, and maps `size` bytes of it. It is locked for as long as that mapping lasts.
void *system_create_locked(Handle folder, const char *name, size_t size, bool *no_room);
bool system_is_unlocked(Handle folder, const char *name);
Handle system_open_file(Handle folder, const char *name);
// Whether the file has that size, or with `may_resize` has been given it. That takes no room.
bool system_has_size(Handle file, size_t size, bool may_resize);
bool system_allocate(Handle file, size_t offset, size_t size, bool *no_room);

// Memory. No child inherits a mapping, and one at a given `address` replaces what was there.

void *system_map_file(void *address, size_t size, Handle file);
void *system_map_own_memory(void *address, size_t size);
void system_unmap(void *address, size_t size);
// Makes part of a mapped file ready to be written. False where writing would be a fault.
bool system_populate(void *start, size_t size);
// Anyone who clears a full folder may cut a mapped file short. The program must outlive that, so a
// page of this range that has gone is replaced by one of its own memory. A size of 0 ends that.
typedef enum { WHOLE_RING, COUNTS_VIEW, GUARD_COUNT } Guard;
void system_guard(Guard which, void *start, size_t size);
