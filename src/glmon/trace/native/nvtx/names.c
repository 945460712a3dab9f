#include "names.h"

#include <string.h>

// A program may name each step apart. The first names are kept; later ones lose their numbers; and
// the rest share one. Libraries register many more strings than they ever use.
enum { MOST_EXACT = 256, MOST_SHOWN = 512, MOST_REGISTERED = 4096, BUCKETS = 1024 };
enum { MAX_NAMES = MOST_REGISTERED + MOST_SHOWN, MAX_DEPTH = 16 };
static const char OTHERS[] = "(other phases)";

struct Name {
    Name *chain;
    const char *shown; // NULL until a range has had it.
    char text[MAX_NAME + 1];
};

typedef struct Node {
    Phase phase;
    struct Node *chain;
    uint32_t depth;
} Node;

// The system gives this memory only as it fills.
static Name names[MAX_NAMES], *name_buckets[BUCKETS], others = {.shown = OTHERS};
static Node nodes[MAX_PHASES], *node_buckets[BUCKETS];
static uint32_t name_count, shown_count, node_count;

static Name *find_or_add(const char *text, uint32_t most)
{
    size_t size = strlen(text);
    if (size > MAX_NAME)
        for (size = MAX_NAME; size && (text[size] & 0xC0) == 0x80;) // Not within a character.
            size--;
    Name **link = &name_buckets[digest_of(0, text, size) % BUCKETS];
    while (*link && (strncmp((*link)->text, text, size) != 0 || (*link)->text[size]))
        link = &(*link)->chain;
    if (!*link && name_count < most) {
        memcpy(names[name_count].text, text, size);
        *link = &names[name_count++];
    }
    return *link;
}

// "step 1017" becomes "step #".
static Name *without_numbers(const char *text)
{
    char plain[MAX_NAME + 2] = "";
    for (size_t size = 0; *text && size <= MAX_NAME; text++) {
        bool is_digit = *text >= '0' && *text <= '9';
        if (!is_digit || !size || plain[size - 1] != '#')
            plain[size++] = is_digit ? '#' : *text;
    }
    Name *name = find_or_add(plain, MAX_NAMES);
    if (name && !name->shown)
        name->shown = shown_count < MOST_SHOWN ? (shown_count++, name->text) : OTHERS;
    return name ? name : &others;
}

Name *names_find(const char *text)
{
    text = text && *text ? text : "(unnamed)";
    Name *name = find_or_add(text, MOST_REGISTERED);
    return name ? name : without_numbers(text);
}

const char *names_shown(const void *handle)
{
    if (handle == &others)
        return OTHERS;
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)names;
    if (offset >= name_count * sizeof *names || offset % sizeof *names)
        return NULL;
    Name *name = &names[offset / sizeof *names];
    if (!name->shown && shown_count < MOST_EXACT) {
        shown_count++;
        name->shown = name->text;
    }
    if (!name->shown)
        name->shown = without_numbers(name->text)->shown;
    return name->shown;
}

const Phase *names_within(const Phase *outer, const char *shown)
{
    for (const Phase *phase = outer; phase; phase = phase->outer)
        if (phase->name == shown)
            return outer;
    Node **link = &node_buckets[(hash_address(outer) + 31 * hash_address(shown)) % BUCKETS];
    while (*link && ((*link)->phase.outer != outer || (*link)->phase.name != shown))
        link = &(*link)->chain;
    if (*link)
        return &(*link)->phase;
    // Half of the room is kept, so that each phase can say that it holds others.
    uint32_t depth = outer ? ((const Node *)outer)->depth + 1 : 0;
    if (shown != OTHERS && (node_count >= MAX_PHASES / 2 - 1 || depth >= MAX_DEPTH))
        return names_within(outer, OTHERS);
    *link = &nodes[node_count];
    **link = (Node){{outer, shown, node_count++}, .depth = depth};
    return &(*link)->phase;
}
