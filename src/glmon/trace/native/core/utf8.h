#pragma once

#include <stddef.h>
#include <stdint.h>

// Returns how many bytes it wrote: at most four.
static inline size_t put_utf8(char *text, uint32_t character)
{
    size_t size = 1 + (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    for (size_t index = size - 1; index > 0; index--, character >>= 6)
        text[index] = 0x80 | (character & 0x3F);
    text[0] = size == 1 ? character : 0xF00 >> size | character;
    return size;
}
