// The program's open ranges. A pushed one is its thread's; a started one is every thread's.
// `shown` is from names_shown. All functions need the lock.
#pragma once

#include "core/tracer.h"

void ranges_begin(void);
// These two return the range's depth among those of its domain; the second, -1 if there is none.
int ranges_push(const void *domain, const char *shown, int64_t time_ns);
int ranges_pop(const void *domain, int64_t time_ns);
// Never 0.
uint64_t ranges_start(const char *shown, int64_t time_ns);
void ranges_end(uint64_t id, int64_t time_ns);
