#include "waits.h"

#include "commands.h"
#include "lateness.h"
#include "queues.h"
#include "reaper.h"

// A reading costs about 10 us, so a program that waits often shares one among its waits.
#define READING_LIFE_NS (4 * MILLISECOND)

void waits_begin(Wait *wait, Lane *lane, uint64_t command_count, bool untimed, int64_t start_ns)
{
    *wait = (Wait){.lane = lane, .command_count = command_count, .start_ns = start_ns};
    if (!lane)
        return;
    lane->waiters++;
    lanes_note_flush(lane, start_ns);
    wait->closes_window = untimed || lanes_has_untimed(lane);
    if (wait->closes_window) {
        layer_unlock();
        wait->starved_ns = lateness_starved_ns(start_ns, start_ns - READING_LIFE_NS);
        layer_lock();
    }
}

void waits_end(Wait *wait, bool succeeded, bool for_all, int64_t end_ns)
{
    Lane *lane = wait->lane;
    if (!lane)
        return;
    int64_t starved_ns = 0, stopped_ns = 0;
    if (wait->closes_window && end_ns - wait->start_ns > STALL_NS) {
        layer_unlock();
        stopped_ns = lateness_stopped_ns(wait->start_ns, end_ns);
        starved_ns = lateness_starved_ns(end_ns, end_ns) - wait->starved_ns;
        layer_lock();
    }
    lane->waiters--;
    if (lane->command_count != wait->command_count)
        return;
    lanes_end_batch(lane);
    lane->open.blind |= !succeeded;
    if (succeeded && (!lane->ledger.out_of_order || (for_all && lane->queue_count == 1)))
        reaper_note_drained(lane);
    // After a timed command, a wait shows how long waits take to return.
    if (lanes_has_untimed(lane) || (lane->pending_count && !sampling_times_all()))
        reaper_add_wait(lane, wait->start_ns, end_ns - stopped_ns, starved_ns);
    lane->open.blind = lane->open.foreign = false;
}

static Lane *lane_of(cl_command_queue handle)
{
    Queue *queue = queues_find(handle);
    return queue ? queue->lane : NULL;
}

cl_int hook_clFlush(cl_command_queue queue)
{
    int64_t time_ns = now_ns();
    layer_lock();
    Lane *lane = lane_of(queue);
    if (lane)
        lanes_note_flush(lane, time_ns);
    layer_unlock();
    return next.clFlush(queue);
}

cl_int hook_clFinish(cl_command_queue queue)
{
    Wait wait;
    int64_t start_ns = now_ns();
    layer_lock();
    Lane *lane = lane_of(queue);
    waits_begin(&wait, lane, lane ? lane->command_count : 0, false, start_ns);
    layer_unlock();
    cl_int status = next.clFinish(queue);
    int64_t end_ns = now_ns();
    layer_lock();
    commands_record_host(WAIT, "finish", start_ns, end_ns, false);
    waits_end(&wait, status == CL_SUCCESS, true, end_ns);
    layer_unlock();
    if (lane) {
        reaper_reap(lane);
        reaper_hand_over(lane, end_ns - start_ns);
    }
    return status;
}

// A wait for a queue's latest command is as good as clFinish.
static Lane *lane_ending_with(cl_uint count, const cl_event *events)
{
    Lane *lane;
    for (uint32_t index = 1; events && count && (lane = lanes_at(index)); index++)
        if (lane->last_event && lane->last_event == events[count - 1])
            return lane;
    return NULL;
}

static bool are_all_of(cl_command_queue queue, cl_uint count, const cl_event *events)
{
    while (count--) {
        cl_command_queue its = NULL;
        next.clGetEventInfo(events[count], CL_EVENT_COMMAND_QUEUE, sizeof its, &its, NULL);
        if (its != queue)
            return false;
    }
    return true;
}

cl_int hook_clWaitForEvents(cl_uint count, const cl_event *events)
{
    Wait wait;
    int64_t start_ns = now_ns();
    layer_lock();
    Lane *lane = lane_ending_with(count, events);
    cl_command_queue queue = lane && lane->queue ? lane->queue->handle : NULL;
    waits_begin(&wait, lane, lane ? lane->command_count : 0, false, start_ns);
    layer_unlock();
    cl_int status = next.clWaitForEvents(count, events);
    int64_t end_ns = now_ns();
    bool telling = status == CL_SUCCESS && (!wait.closes_window || end_ns - start_ns <= STALL_NS ||
                                            are_all_of(queue, count, events));
    layer_lock();
    commands_record_host(WAIT, "wait for events", start_ns, end_ns, false);
    waits_end(&wait, telling, false, end_ns);
    layer_unlock();
    for (uint32_t index = 0; (lane = lanes_at(index)); index++) {
        reaper_reap_if_free(lane);
        reaper_hand_over(lane, end_ns - start_ns);
    }
    return status;
}
