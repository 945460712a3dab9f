#include "suspects.h"

#include "layer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// model/events.py takes such a name apart.
#define PREFIX "unexplained: "

enum { MAX_LISTED = 64, MAX_TEXT = 500, ROOM_FOR_THE_REST = 80, MAX_LISTS = 64 };

static const char *const DOUBTS[] = {
    [ANOTHER_QUEUE] = "a wait for another queue",
    [OTHER_WORK] = "other work of the device or its driver",
    [THE_HOST] = "a delay on the host",
};

static uint32_t list_count;

static int by_name(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static void append(char *text, const char *name)
{
    if (strlen(text) > strlen(PREFIX))
        strcat(text, ", ");
    strcat(text, name);
}

static void write_list(char *text, const Window *window, const Tally *also, Doubt doubt)
{
    const char *names[MAX_LISTED];
    uint32_t count = 0, left_out = 0;
    if (also)
        names[count++] = operations_name(also);
    for (const Share *share = window->shares; share; share = share->next) {
        if (share->tally != also && count < MAX_LISTED)
            names[count++] = operations_name(share->tally);
        else if (share->tally != also)
            left_out++;
    }
    qsort(names, count, sizeof *names, by_name);
    strcpy(text, PREFIX);
    for (uint32_t index = 0; index < count; index++) {
        if (strlen(text) + strlen(names[index]) < MAX_TEXT - ROOM_FOR_THE_REST)
            append(text, names[index]);
        else
            left_out++;
    }
    if (left_out) {
        char rest[32];
        snprintf(rest, sizeof rest, "%u more", left_out);
        append(text, rest);
    }
    if (doubt)
        append(text, DOUBTS[doubt]);
}

Tally *suspects_any(uint32_t lane)
{
    return operations_tally(UNEXPLAINED, PREFIX "any untimed command", lane);
}

Tally *suspects_name(const Window *window, Tally *also, Doubt doubt, uint32_t lane)
{
    const Share *first = window->shares;
    also = also ? also : window->earlier;
    if (window->several || (!first && !also))
        return suspects_any(lane);
    if (!doubt && (!first || (!first->next && (!also || also == first->tally))))
        return first ? first->tally : also;
    char text[MAX_TEXT];
    write_list(text, window, also, doubt);
    Tally *tally = operations_named_tally(UNEXPLAINED, text, lane, false);
    if (!tally && list_count < MAX_LISTS) {
        list_count++;
        tally = operations_named_tally(UNEXPLAINED, text, lane, true);
    }
    return tally ? tally : suspects_any(lane);
}

void suspects_forget(void)
{
    list_count = 0;
}
