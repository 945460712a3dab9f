// The client and the lock, which every other file may use. tracer.h declares them.
#include "tracer.h"

enum { MAX_SPINS = 10000 };

Client client;
Lock the_lock;

void lock_wait(Lock *lock)
{
    // A signal handler has interrupted the holder and called exit, whose handlers use the API. The
    // holder will never go on, so the lock passes to them.
    if (*lock == system_thread_id())
        return;
    for (int spins = 0; atomic_load_explicit(lock, memory_order_relaxed) || !lock_try(lock);)
        if (spins < MAX_SPINS)
            spins++;
        else
            system_sleep(20 * MICROSECOND);
}
