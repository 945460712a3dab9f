#include "phases.h"

#include <string.h>

const Phases *phases_source;
HOT atomic_bool phases_in_use;

static uint16_t numbers[MAX_PHASES];
static uint16_t number_count;

// It is loaded now, since a program may name its first range at any time, and gets the same copy.
void phases_prepare(void)
{
    phases_source = system_find_symbol_beside(PHASES_LIBRARY, PHASES_SYMBOL);
    if (phases_source)
        phases_source->announce_to(&phases_in_use);
}

uint32_t phases_number(const Phase *phase)
{
    if (!phase || numbers[phase->index])
        return phase ? numbers[phase->index] : 0;
    uint32_t outer = phases_number(phase->outer);
    if ((phase->outer && !outer) ||
        !ring_add_detail(DEFINES_PHASE, phase->name, strlen(phase->name), &outer, sizeof outer))
        return 0;
    return numbers[phase->index] = ++number_count;
}

void phases_forget(void)
{
    if (number_count)
        memset(numbers, 0, sizeof numbers);
    number_count = 0;
}
