#include "client.h"

static const char *const COPIES[] = {
    [TO_DEVICE] = "copy to device", [TO_HOST] = "copy to host",
    [ON_DEVICE] = "copy on device", [BETWEEN_DEVICES] = "copy between devices",
    [ON_HOST] = "copy on host",
};

enum { PAGEABLE = 0, ANY_DEVICE = -1 };

typedef struct {
    uint32_t memory_type;
    int device;
} Place;

// `type` is what is known already; the driver is asked only if there is a pointer.
static Place place_of(const void *pointer, uint32_t type)
{
    Place place = {type, ANY_DEVICE};
    uint32_t which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    if (pointer)
        nvidia.cuPointerGetAttributes(COUNT(which), which,
                                      (void *[]){&place.memory_type, &place.device}, pointer);
    return place;
}

static bool is_host(Place place)
{
    return place.memory_type == PAGEABLE || place.memory_type == CU_MEMORYTYPE_HOST;
}

static Work work_between(Place to, Place from, uint64_t bytes)
{
    bool crosses = to.device >= 0 && from.device >= 0 && to.device != from.device;
    Direction direction = is_host(to)     ? (is_host(from) ? ON_HOST : TO_HOST)
                          : is_host(from) ? TO_DEVICE
                          : crosses       ? BETWEEN_DEVICES
                                          : ON_DEVICE;
    return (Work){.sort = OF_COPIES,
                  .label = COPIES[direction],
                  .bytes = bytes,
                  .touches_host = is_host(to) || is_host(from),
                  .blocks = to.memory_type == PAGEABLE};
}

Work work_of_copy(Direction direction, const void *to, const void *from, uint64_t bytes)
{
    return work_between(
        place_of(to, direction == TO_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE),
        place_of(from, direction == TO_DEVICE ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE), bytes);
}

static Place place_of_side(const CopySide *side)
{
    uint32_t type = side->memory_type;
    bool has_pointer = type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED;
    return place_of(has_pointer                  ? side->device
                    : type == CU_MEMORYTYPE_HOST ? side->host
                                                 : NULL,
                    type);
}

Work work_of_sides(const CopySide *to, const CopySide *from, uint64_t bytes)
{
    return work_between(place_of_side(to), place_of_side(from), bytes);
}

Work work_of_set(uint64_t bytes)
{
    return (Work){.sort = OF_SETS, .label = "set memory", .bytes = bytes};
}

// As in OpenCL, the axes that are not used are 0.
static void describe_shape(const Shape *shape, RingEvent *record)
{
    const uint32_t *grid = shape->grid, *block = shape->block;
    unsigned axes = grid[2] > 1 || block[2] > 1 ? 3 : grid[1] > 1 || block[1] > 1 ? 2 : 1;
    for (unsigned axis = 0; axis < axes; axis++) {
        ring_event_set_global(record, axis, (uint64_t)grid[axis] * block[axis]);
        record->local[axis] = MIN(block[axis], UINT16_MAX);
    }
}

bool work_describe(const Work *work, Stream *stream, Command *command)
{
    enum { HISTORY_BITS = 10 };
    Kernel *kernel = work->kernel;
    command->kind = work->sort == OF_KERNELS ? KERNEL : TRANSFER;
    command->queue = stream;
    command->kernel = kernel;
    command->label = work->label;
    command->record.bytes = work->bytes;
    if (work->sort == OF_KERNELS)
        describe_shape(&work->shape, &command->record);
    if (sampling_times_all())
        return false;

    uint64_t size = size_class(ring_event_work(&command->record));
    uint64_t what = kernel ? kernel->name_digest : hash_address(work->label);
    uint64_t own = digest_of(what, &size, sizeof size);
    command->context = digest_of(own, &stream->history, sizeof stream->history);
    stream->history = stream->history << HISTORY_BITS | own >> (64 - HISTORY_BITS);
    bool is_alike = kernel && kernel->last_context == command->context;
    if (kernel)
        kernel->last_context = command->context;
    return is_alike;
}
