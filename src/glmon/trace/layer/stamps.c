#include "stamps.h"

#include "layer.h"

// As in ../clocks.py.
#define TOLERANCE_NS (250 * MICROSECOND)
#define MAX_DRIFT 500e-6
enum { MAX_PLACEHOLDER = 100, COMMANDS_TO_TRUST = 8 };

static bool are_possible(const RingEvent *record, RingBounds bounds)
{
    int64_t start = record->start, end = record->end;
    double room_ns = (bounds.seen_ns - record->enqueued_ns) * (1 + MAX_DRIFT) + TOLERANCE_NS;
    return bounds.queued >= 0 && start >= 0 && end >= start && end > MAX_PLACEHOLDER &&
           end < INT64_MAX / 2 && bounds.queued - start <= TOLERANCE_NS &&
           end - MIN(bounds.queued, start) <= room_ns;
}

// No command was queued before its call began, so the offset is the largest that any has implied.
static void follow(DeviceClock *clock, const RingEvent *record, RingBounds bounds)
{
    int64_t least_ns = record->enqueued_ns - MIN(bounds.queued, record->start);
    int64_t drift_ns = MAX(0, record->enqueued_ns - clock->known_at_ns) * MAX_DRIFT;
    int64_t held_ns = clock->offset_ns - drift_ns;
    bool jumped = least_ns > clock->offset_ns + drift_ns + TOLERANCE_NS ||
                  record->end + held_ns > bounds.seen_ns + TOLERANCE_NS;
    // A clock in other units than nanoseconds seems to jump all the time.
    if (jumped && clock->known_at_ns)
        clock->distrust = COMMANDS_TO_TRUST;
    else if (clock->distrust)
        clock->distrust--;
    clock->offset_ns = jumped || !clock->known_at_ns ? least_ns : MAX(least_ns, held_ns);
    clock->known_at_ns = record->enqueued_ns;
}

bool stamps_place(DeviceClock *clock, const RingEvent *record, RingBounds bounds, Times *times)
{
    if (!are_possible(record, bounds))
        return false;
    // On Intel's HD 4000 each event's clock starts at zero.
    if (bounds.queued)
        follow(clock, record, bounds);
    int64_t offset_ns = bounds.queued ? clock->offset_ns : record->enqueued_ns;
    *times = (Times){
        .asked_ns = MIN(bounds.queued, record->start) + offset_ns,
        .start_ns = MIN(record->start + offset_ns, bounds.seen_ns),
        .end_ns = MIN(record->end + offset_ns, bounds.seen_ns),
    };
    return !clock->distrust;
}
