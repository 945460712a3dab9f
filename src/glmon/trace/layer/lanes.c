#include "lanes.h"

#include "sampling.h"

#include <string.h>

static Lane lanes[MAX_LANES];
static atomic_uint lane_count;

static bool ask(cl_device_id device, cl_uint what, size_t size, void *value)
{
    return next.clGetDeviceInfo(device, what, size, value, NULL) == CL_SUCCESS;
}

static bool ask_bus_address(cl_device_id device, uint32_t address[4])
{
    if (ask(device, CL_DEVICE_PCI_BUS_INFO_KHR, 4 * sizeof *address, address))
        return true;
    // AMD's older query, which leaves out the domain.
    enum { PCI_EXPRESS = 1 };
    struct {
        cl_uint type;
        uint8_t unused[17], bus, device, function;
    } topology = {0};
    if (!ask(device, CL_DEVICE_TOPOLOGY_AMD, sizeof topology, &topology))
        return false;
    address[1] = topology.bus;
    address[2] = topology.device;
    address[3] = topology.function;
    return topology.type == PCI_EXPRESS;
}

void lanes_describe_device(cl_device_id device, RingLane *lane)
{
    cl_ulong type = 0;
    char name[1024] = "";
    memset(lane, 0, sizeof *lane);
    ask(device, CL_DEVICE_NAME, sizeof name, name);
    memcpy(lane->device_name, name, sizeof lane->device_name);
    ask(device, CL_DEVICE_TYPE, sizeof type, &type);
    lane->is_cpu = (type & CL_DEVICE_TYPE_CPU) != 0;
    ask(device, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof lane->compute_units, &lane->compute_units);
    ask(device, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, sizeof(cl_ulong), &lane->cache_bytes);
    ask(device, CL_DEVICE_LOCAL_MEM_SIZE, sizeof(cl_ulong), &lane->local_memory_bytes);
    if (!lane->is_cpu) {
        ask(device, CL_DEVICE_UUID_KHR, sizeof lane->uuid, lane->uuid);
        lane->has_bus_address = ask_bus_address(device, lane->bus_address);
    }
}

static Lane *add(cl_device_id device, const RingLane *description)
{
    RingLane *shared = ring_add_lane(description);
    if (!shared)
        return NULL;
    Lane *lane = &lanes[lane_count];
    *lane = (Lane){
        .index = lane_count,
        .device = device,
        .timing_cost_ns = description->is_cpu ? CPU_TIMING_COST_NS : GPU_TIMING_COST_NS,
        .shared = shared,
        .ledger = {.lane = lane_count, .manners.timed_gap_ns = CPU_TIMING_COST_NS},
        .added.end = &lane->added.first,
        .reaping = PTHREAD_MUTEX_INITIALIZER,
        .watched.end = &lane->watched.first,
    };
    lane_count++;
    return lane;
}

Lane *lanes_host(void)
{
    if (lane_count > 0)
        return &lanes[0];
    return ring_open() ? add(NULL, &(RingLane){.is_cpu = true}) : NULL;
}

static bool is_free(const Lane *lane)
{
    return lane->queue_count == 0 && lane->pending_count == 0;
}

Lane *lanes_acquire(cl_device_id device, const RingLane *description, bool out_of_order)
{
    if (!lanes_host())
        return NULL;
    Lane *lane = NULL;
    for (uint32_t index = 1; index < lane_count && !(lane && is_free(lane)); index++)
        if (lanes[index].device == device)
            lane = &lanes[index];
    if (!lane || !is_free(lane)) {
        Lane *added = add(device, description);
        lane = added ? added : lane; // With no room for another, queues share a lane.
    }
    if (lane) {
        lane->ledger.out_of_order = out_of_order || !is_free(lane);
        lane->queue_count++;
    }
    return lane;
}

void lanes_show_running(Lane *lane, uint32_t operation, int64_t since_ns)
{
    RING_STORE(lane->shared->running_operation, operation);
    RING_STORE(lane->shared->running_since_ns, since_ns);
}

void lanes_show_oldest(Lane *lane, uint32_t operation, int64_t enqueued_ns)
{
    RING_STORE(lane->shared->oldest_operation, operation);
    RING_STORE(lane->shared->oldest_ns, enqueued_ns);
}

void lanes_end_batch(Lane *lane)
{
    uint32_t *sizes = lane->earlier_batch_sizes;
    if (lane->batch_size) {
        memmove(sizes + 1, sizes, sizeof lane->earlier_batch_sizes - sizeof *sizes);
        sizes[0] = lane->batch_size;
    }
    lane->batch_size = 0;
}

void lanes_note_flush(Lane *lane, int64_t time_ns)
{
    // A prompt flush cannot have held anything up for long enough to matter.
    if (lane->unflushed_ns && time_ns - lane->unflushed_ns > STALL_NS)
        moments_add(&lane->ledger.manners.late_flushes, time_ns);
    moments_add(&lane->ledger.manners.flushes, time_ns);
    lane->unflushed_ns = 0;
    lane->flushed_ns = time_ns;
}

Lane *lanes_at(uint32_t index)
{
    return index < lane_count ? &lanes[index] : NULL;
}

void lanes_forget(void)
{
    lane_count = 0;
}
