// The little of NVTX that is used, so that building needs none of its headers.
// tests/trace/test_phases.py checks it against them.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { EXPORT_TABLE_CALLBACKS = 1 };
enum { MODULE_CORE = 1, MODULE_CORE2 = 5 };
enum { MESSAGE_ASCII = 1, MESSAGE_UNICODE = 2, MESSAGE_REGISTERED = 3 };

enum {
    CORE_RangeStartEx = 4,
    CORE_RangeStartA = 5,
    CORE_RangeStartW = 6,
    CORE_RangeEnd = 7,
    CORE_RangePushEx = 8,
    CORE_RangePushA = 9,
    CORE_RangePushW = 10,
    CORE_RangePop = 11,
};

enum {
    CORE2_DomainRangeStartEx = 2,
    CORE2_DomainRangeEnd = 3,
    CORE2_DomainRangePushEx = 4,
    CORE2_DomainRangePop = 5,
    CORE2_DomainRegisterStringA = 10,
    CORE2_DomainRegisterStringW = 11,
    CORE2_DomainCreateA = 12,
    CORE2_DomainCreateW = 13,
};

typedef struct {
    uint16_t version, size;
    uint32_t unused[5];
    uint64_t payload;
    int32_t message_type;
    const void *message;
} Attributes;

typedef void (*Callback)(void);

// A module's table has the address of each of the program's pointers to a callback.
typedef struct {
    size_t size;
    int (*get_module)(int module, Callback ***table, unsigned *count);
} ExportTable;
