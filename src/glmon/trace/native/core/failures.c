// Counts the calls that returned an error.
#include "counters.h"
#include "lanes.h"
#include "phases.h"
#include "sites.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HEAD = 3000, MAX_LOG = 8192, LOG_BEFORE_ERROR = 1024 };
// Further builds that fail are counted together, with the log of the first of them.
enum { MAX_BUILDS = 32 };

static uint32_t build_count;

// Warnings may fill a log long before the error that failed the build.
static const char *telling_part(const char *log)
{
    const char *error = strlen(log) > MAX_LOG ? strstr(log, "error") : NULL;
    if (!error || error - log <= LOG_BEFORE_ERROR)
        return log;
    const char *line = strchr(error - LOG_BEFORE_ERROR, '\n');
    return line && line < error ? line + 1 : error - LOG_BEFORE_ERROR;
}

static Counter *add(uint64_t key, const Failure *failure, RingCounter *fields)
{
    fields->site = sites_here(FOR_SAMPLE);
    tracer_unlock();
    char *options = NULL;
    char *log = failure->read_log ? failure->read_log(failure->object, &options) : NULL;
    tracer_lock();
    static char text[MAX_HEAD + MAX_LOG];
    int size = snprintf(text, sizeof text, "%.100s%c%.100s%c%.600s%c%.*" PRIx64 "%c%.1900s%c%.*s",
                        failure->call, 0, failure->name, 0, failure->kernel ? failure->kernel : "",
                        0, failure->build ? 16 : 0, failure->build, 0, options ? options : "", 0,
                        MAX_LOG, log ? telling_part(log) : "");
    free(log);
    free(options);
    Counter *meanwhile = counters_find(key);
    return meanwhile ? meanwhile : counters_add(key, fields, text, size);
}

static Counter *counter_for(const Failure *failure, uint16_t flags, bool may_add)
{
    RingCounter fields = {
        .type = COUNTS_FAILURE,
        .flags = flags | (failure->probing ? COUNTER_PROBING : 0),
        .phase = flags & COUNTER_TOTAL ? 0 : phases_number(phases_now()),
        .code = failure->code,
    };
    uint64_t key = digest_of((uintptr_t)failure->call + failure->build, &fields, sizeof fields);
    key = failure->kernel ? digest_of(key, failure->kernel, strlen(failure->kernel)) : key;
    Counter *known = counters_find(key);
    if (known || !may_add || !counters_have_room(&fields))
        return known;
    build_count += failure->build != 0;
    return add(key, failure, &fields);
}

// In as much detail as there is room for.
static Counter *best_counter(Failure failure)
{
    Counter *counter = counter_for(&failure, 0, !failure.build || build_count < MAX_BUILDS);
    if (!counter && failure.build) {
        failure.build = 0;
        counter = counter_for(&failure, 0, true);
    }
    failure.kernel = NULL;
    return counter ? counter : counter_for(&failure, COUNTER_TOTAL, true);
}

void tracer_note_failure(const Failure *failure)
{
    SHIELD_THREAD();
    int64_t time_ns = system_now_ns();
    tracer_lock();
    if (lanes_host())
        counters_count(best_counter(*failure), 1, 0, time_ns);
    tracer_unlock();
}
