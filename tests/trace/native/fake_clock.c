#include "fake_clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// clang-format off
#define MODES(X) X(steady) X(unix_epoch) X(top_bit) X(fast) X(slow) X(outside_call) X(from_zero) \
    X(wraps) X(steps) X(microseconds) X(ticks) X(picoseconds) X(placeholders) X(frozen) X(zeros) \
    X(backwards) X(unwritten) X(zero_start) X(sometimes_garbage)
// clang-format on
#define AS_VALUE(name) name,
#define AS_TEXT(name) #name,

static enum { MODES(AS_VALUE) } mode;

void fake_clock_choose(const char *name)
{
    static const char *const names[] = {MODES(AS_TEXT)};
    for (mode = 0; name && strcmp(name, names[mode]) != 0; mode++) {
        if (mode + 1 == sizeof names / sizeof *names) {
            fprintf(stderr, "no such clock: %s\n", name);
            abort();
        }
    }
}

static uint64_t convert(uint64_t ns)
{
    const uint64_t period = 70000000;
    switch (mode) {
    case unix_epoch:
        return ns + UINT64_C(1798000000000000000);
    case top_bit:
        return ns + (UINT64_C(1) << 63);
    case fast:
        return ns + ns / 2500;
    case slow:
        return ns - ns / 2500;
    case wraps:
        return ns % period + 1000;
    case steps: // A wall clock that someone keeps setting.
        return ns + ns / period % 2 * UINT64_C(3600000000000);
    case microseconds:
        return ns / 1000;
    case ticks: // Apple's 125/3 ns.
        return ns * 3 / 125;
    case picoseconds:
        return ns % UINT64_C(1000000000000000) * 1000;
    default:
        return ns + 139000000;
    }
}

int fake_clock_report(Stamps *stamps)
{
    static _Thread_local unsigned serial;
    Stamps at = {convert(stamps->queued), convert(stamps->submitted), convert(stamps->start),
                 convert(stamps->end)};
    switch (mode) {
    case outside_call:
        at.queued += 100000;
        break;
    case from_zero:
        at = (Stamps){0, at.submitted - at.queued, at.start - at.queued, at.end - at.queued};
        break;
    case placeholders:
        at = (Stamps){0, 1, 2, 3};
        break;
    case frozen:
        at = (Stamps){5000, 5000, 6000, 7000};
        break;
    case zeros:
        at = (Stamps){0};
        break;
    case backwards:
        at = (Stamps){at.queued, at.submitted, at.end, at.start};
        break;
    case zero_start:
        at.start = 0;
        break;
    case sometimes_garbage:
        if (serial++ % 10 == 5)
            at.end = UINT64_MAX / 3;
        break;
    default:
        break;
    }
    *stamps = at;
    return mode != unwritten;
}
