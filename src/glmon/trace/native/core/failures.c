// Counts the calls that returned an error.
#include "counters.h"
#include "lanes.h"
#include "phases.h"
#include "sites.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HEAD = 3000, MAX_LOG = 8192, LOG_BEFORE_ERROR = 1024 };

// Warnings may fill a log long before the error that failed the build.
static const char *telling_part(const char *log)
{
    const char *error = strlen(log) > MAX_LOG ? strstr(log, "error") : NULL;
    if (!error || error - log <= LOG_BEFORE_ERROR)
        return log;
    const char *line = strchr(error - LOG_BEFORE_ERROR, '\n');
    return line && line < error ? line + 1 : error - LOG_BEFORE_ERROR;
}

static Counter *add(uint64_t key, const Failure *failure, RingCounter *fields, const char *kernel)
{
    fields->site = sites_here(FOR_SAMPLE);
    tracer_unlock();
    char *options = NULL;
    char *log = failure->read_log ? failure->read_log(failure->object, &options) : NULL;
    tracer_lock();
    static char text[MAX_HEAD + MAX_LOG];
    int size = snprintf(text, sizeof text, "%.100s%c%.100s%c%.600s%c%.1900s%c%.*s", failure->call,
                        0, failure->name, 0, kernel, 0, options ? options : "", 0, MAX_LOG,
                        log ? telling_part(log) : "");
    free(log);
    free(options);
    Counter *meanwhile = counters_find(key);
    return meanwhile ? meanwhile : counters_add(key, fields, text, size);
}

static Counter *counter_for(const Failure *failure, bool in_detail)
{
    const char *kernel = in_detail && failure->kernel ? failure->kernel : "";
    RingCounter fields = {
        .type = COUNTS_FAILURE,
        .flags = (failure->probing ? COUNTER_PROBING : 0) | (in_detail ? 0 : COUNTER_TOTAL),
        .phase = in_detail ? phases_number(phases_now()) : 0,
        .code = failure->code,
    };
    uint64_t key = digest_of((uintptr_t)failure->call, &fields, sizeof fields);
    key = digest_of(key, kernel, strlen(kernel));
    Counter *known = counters_find(key);
    return known || !counters_have_room(&fields) ? known : add(key, failure, &fields, kernel);
}

void tracer_note_failure(const Failure *failure)
{
    SHIELD_THREAD();
    int64_t time_ns = system_now_ns();
    tracer_lock();
    if (lanes_host()) {
        Counter *counter = counter_for(failure, true);
        counters_count(counter ? counter : counter_for(failure, false), 1, 0, time_ns);
    }
    tracer_unlock();
}
