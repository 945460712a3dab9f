// Handlers for the calls that enqueue one command.
#include "client.h"

// Needs the lock, and may let go of it for a while.
static void begin_long_way(Call *call, const Work *work)
{
    Command *command = &call->command;
    if (work->sort)
        tracer_begin_command(command, call->stream->lane, 0, NULL);
    else
        tracer_begin_weighed_command(command, call->stream->lane, 0);
    if (!command->timed)
        return;
    call->timings = timings_add(work, false, call->data->correlation, call->stream,
                                command->record.enqueued_ns, command->record.weight);
    call->sorts = call->timings ? work->sort : 0;
}

// `function` is a kernel's handle, or NULL.
static bool begin(Call *call, Work *work, void *function, bool may_overlap)
{
    Command *command = &call->command;
    work->blocks |= work->touches_host && !call->has_stream;
    tracer_describe_command(command, NULL, KERNEL, NULL, work->blocks, 0);
    bool is_captured = streams_is_capturing(call->stream_handle);
    call->timings = NULL;
    call->sorts = 0;

    tracer_lock();
    Stream *stream = streams_open(call->stream_handle, call->data->context);
    // Also for a capture: an old driver cannot tell the names of a graph's kernels.
    if (stream && function)
        work->kernel = kernels_find(function, call->data->kernel_name, stream->device,
                                    work->shape.shared_bytes);
    if (!stream || !stream->lane || is_captured) {
        tracer_unlock();
        return false;
    }
    streams_note_command(call->stream = stream, command->record.enqueued_ns);
    if (may_overlap)
        lanes_note_overlap(stream->lane);
    call->is_repeat =
        work_describe(work, stream, command) && tracer_begin_repeat_with_lock(command);
    if (!call->is_repeat)
        begin_long_way(call, work);
    tracer_unlock();

    if (call->sorts)
        records_want(call->sorts);
    else
        records_spare();
    return true;
}

static void end(Call *call, bool succeeded)
{
    Command *command = &call->command;
    if (call->is_repeat) {
        tracer_end_repeat(command, succeeded);
        return;
    }
    if (call->sorts)
        records_unwant(call->sorts, command->record.weight == 1);
    if (call->timings && succeeded)
        timings_note_returned(command->event = call->timings, timings_time_of_return());
    else if (call->timings)
        timings_release(call->timings);
    if (succeeded && command->blocking) {
        tracer_lock();
        streams_note_ended(call->stream, command->record.enqueued_ns);
        tracer_unlock();
        records_gather_if_affordable();
    }
    tracer_end_command(command, succeeded, NULL);
}

static bool before_launch(Call *call)
{
    const Launch *launch = (const Launch *)call->data->arguments;
    return begin(call, &(Work){.sort = OF_KERNELS, .shape = launch->shape}, call->first, false);
}

static bool before_configured_launch(Call *call)
{
    const LaunchConfig *config = call->second;
    if (!config)
        return false;
    call->stream_handle = config->stream ? config->stream : call->stream_handle;
    bool may_overlap = false;
    for (uint32_t index = 0; config->attributes && index < config->attribute_count; index++)
        may_overlap |=
            config->attributes[index].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
            config->attributes[index].value;
    return begin(call, &(Work){.sort = OF_KERNELS, .shape = config->shape}, call->first,
                 may_overlap);
}

static void after_outdated_launch(Call *call, bool succeeded)
{
    (void)call;
    static atomic_bool is_noted;
    if (succeeded && !atomic_exchange(&is_noted, true))
        libraries_note("uncounted outdated");
}

// One of no bytes never reaches the device, so its record would be taken for lost.
static bool begin_transfer(Call *call, Work work)
{
    return work.bytes && begin(call, &work, NULL, false);
}

static bool before_copy(Call *call)
{
    return begin_transfer(
        call, work_of_copy(call->detail, call->second, call->third, (uintptr_t)call->first));
}

static bool before_copy_2d(Call *call)
{
    const Copy2D *copy = call->first;
    return copy && begin_transfer(call, work_of_sides(&copy->to, &copy->from,
                                                      copy->width_bytes * copy->height));
}

static bool before_copy_3d(Call *call)
{
    const Copy3D *copy = call->first;
    return copy &&
           begin_transfer(call, work_of_sides(&copy->to, &copy->from,
                                              copy->width_bytes * copy->height * copy->depth));
}

// A batch is one command, which goes the way of its first copy.
static bool before_copy_batch(Call *call)
{
    enum { COUNT_WORD = 3 };
    const size_t *sizes = call->first;
    void *const *tos = call->second, *const *froms = call->third;
    size_t count = (uintptr_t)call->data->arguments[COUNT_WORD];
    if (!sizes || !tos || !froms || !count)
        return false;
    uint64_t bytes = 0;
    while (count--)
        bytes += sizes[count];
    return begin_transfer(call, work_of_copy(BY_POINTERS, *tos, *froms, bytes));
}

static const void *pointer_of(const CopyOperand *operand)
{
    return operand->type == CU_MEMCPY_OPERAND_TYPE_POINTER ? operand->pointer : NULL;
}

// The width of an array is in elements, whose size is not given, so those bytes are unknown.
static bool before_copy_batch_3d(Call *call)
{
    const BatchedCopy3D *copies = call->first;
    size_t count = call->detail ? (uintptr_t)call->second : 1;
    if (!copies || !count)
        return false;
    uint64_t bytes = 0;
    bool is_known = true;
    for (const BatchedCopy3D *copy = copies; copy < copies + count; copy++) {
        bytes += copy->width * copy->height * copy->depth;
        is_known &= pointer_of(&copy->to) && pointer_of(&copy->from);
    }
    Work work = work_of_copy(BY_POINTERS, pointer_of(&copies->to), pointer_of(&copies->from),
                             is_known ? bytes : 0);
    return bytes && begin(call, &work, NULL, false);
}

static bool before_set(Call *call)
{
    return begin_transfer(call, work_of_set(call->detail * (uintptr_t)call->first));
}

static bool before_set_2d(Call *call)
{
    return begin_transfer(
        call, work_of_set(call->detail * (uintptr_t)call->first * (uintptr_t)call->second));
}

static bool before_prefetch(Call *call)
{
    return begin_transfer(call, (Work){.label = "prefetch", .bytes = (uintptr_t)call->first});
}

const Handler on_launch = {before_launch, end};
const Handler on_configured_launch = {before_configured_launch, end};
const Handler on_outdated_launch = {NULL, after_outdated_launch};
const Handler on_copy = {before_copy, end};
const Handler on_copy_2d = {before_copy_2d, end};
const Handler on_copy_3d = {before_copy_3d, end};
const Handler on_copy_batch = {before_copy_batch, end};
const Handler on_copy_batch_3d = {before_copy_batch_3d, end};
const Handler on_set = {before_set, end};
const Handler on_set_2d = {before_set_2d, end};
const Handler on_prefetch = {before_prefetch, end};
