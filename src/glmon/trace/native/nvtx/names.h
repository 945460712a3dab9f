// The names of ranges, and the phases that they nest into. Both are bounded, and never change or
// move once they are made. All functions need the lock.
#pragma once

#include "core/tracer.h"

enum { MAX_NAME = 200 };

typedef struct Name Name;

// Never NULL: past the limits, several texts share one.
Name *names_find(const char *text);
// What a range of that name is called. NULL if `name` is not one of these.
const char *names_shown(const void *name);
// The phase of a range with that shown name in `outer`, which may be NULL.
const Phase *names_within(const Phase *outer, const char *shown);
