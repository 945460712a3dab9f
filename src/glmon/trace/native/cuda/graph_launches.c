// A graph's launch is a command for each of its nodes, on the stream that it was launched in.
//
// Once a graph has been launched with records on, its later launches with them off go on writing
// their ends into those records, or into whichever have taken their places. So the launch after a
// timed one is recorded too, and thrown away; and so is one that comes after many other records.
#include "graphs.h"

// As measured on an H200, with the launch that is thrown away.
enum { LAUNCH_COST_NS = 20000, NODE_COST_NS = 1200 };
// CUPTI takes the places for its stamps from pools of 25,000.
enum { RECORDS_BEFORE_REUSE = 8192 };

typedef struct {
    uint32_t commands;
    bool has_conditions, has_waits;
} Census;

typedef struct {
    Call *call;
    Timing *last;
    int64_t returned_ns;
    bool has_run_out;
} Walk;

static void walk(const Graph *graph, void (*visit)(const Node *, void *state), void *state)
{
    for (const Node *node = graph->nodes; node && node < graph->nodes + graph->count; node++) {
        if (!node->is_disabled)
            visit(node, state);
        walk(&node->child, visit, state);
    }
}

static void count_node(const Node *node, void *state)
{
    Census *census = state;
    census->commands += node->work.sort != 0;
    census->has_conditions |= node->type == CU_GRAPH_NODE_TYPE_CONDITIONAL;
    census->has_waits |= node->type == CU_GRAPH_NODE_TYPE_HOST ||
                         node->type == CU_GRAPH_NODE_TYPE_WAIT_EVENT ||
                         node->type == CU_GRAPH_NODE_TYPE_CONDITIONAL;
}

// Before the call, since another thread's flush may bring a record before it has returned.
static void await_node(const Node *node, void *state)
{
    Walk *progress = state;
    Call *call = progress->call;
    if (!node->work.sort || progress->has_run_out)
        return;
    tracer_lock();
    Timing *timing = timings_add(&node->work, true, call->data->correlation, call->stream,
                                 call->start_ns, call->weight);
    if (progress->last)
        timings_link(progress->last, timing);
    tracer_unlock();
    call->timings = progress->last ? call->timings : timing;
    progress->last = timing;
    progress->has_run_out = !timing; // A later node's would be taken for this one's.
}

static void enqueue_node(const Node *node, void *state)
{
    const Walk *progress = state;
    Call *call = progress->call;
    Command *command = &call->command;
    if (!node->work.sort)
        return;
    tracer_describe_command(command, NULL, KERNEL, NULL, false, 0);
    command->record.enqueued_ns = call->start_ns;
    tracer_lock();
    work_describe(&node->work, call->stream, command);
    Timing *timing = call->timings;
    call->timings = timing ? timings_next(timing) : NULL;
    tracer_begin_weighed_command(command, call->stream->lane, call->weight);
    if (timing && command->timed)
        timings_note_returned(command->event = timing, progress->returned_ns);
    else if (timing)
        timings_discard(timing);
    tracer_unlock();
    tracer_end_command(command, true, NULL);
}

// Needs the lock.
static void note_uncounted(bool has_conditions)
{
    static bool is_noted[2];
    if (!is_noted[has_conditions])
        ring_add_note(has_conditions ? "uncounted conditional" : "uncounted graph");
    is_noted[has_conditions] = true;
}

// Needs the lock.
static void decide(Call *call, Executable *executable, const Census *census)
{
    lanes_note_overlap(call->stream->lane);
    if (census->has_waits)
        lanes_note_dependency(call->stream->lane);
    int64_t cost_ns = LAUNCH_COST_NS + (int64_t)census->commands * NODE_COST_NS;
    call->weight = executable->sampler ? tracer_weigh_group(executable->sampler, census->commands,
                                                            cost_ns, call->start_ns)
                                       : 1;
    static uint64_t node_records; // Those that are thrown away take places too.
    uint64_t record_count = timings_single_commands_ever() + node_records;
    bool is_stale = executable->was_recorded && record_count > executable->fresh_until;
    call->sorts = call->weight || executable->was_timed || is_stale ? OF_ALL : 0;
    if (call->sorts) {
        executable->was_recorded = true;
        executable->fresh_until =
            record_count + MIN(census->commands, RECORDS_BEFORE_REUSE) + RECORDS_BEFORE_REUSE;
        node_records += census->commands;
    }
    executable->was_timed = call->weight;
}

static bool before_graph_launch(Call *call)
{
    call->start_ns = system_now_ns();
    if (streams_is_capturing(call->stream_handle))
        return false;
    tracer_lock();
    Executable *executable = graphs_find(call->first);
    tracer_unlock();
    Census census = {0};
    if (executable)
        walk(&executable->graph, count_node, &census);

    tracer_lock();
    call->stream = streams_open(call->stream_handle, call->data->context);
    if (call->first && (!executable || executable->is_partial || census.has_conditions))
        note_uncounted(census.has_conditions);
    bool is_traced = call->stream && executable;
    if (is_traced)
        decide(call, executable, &census);
    tracer_unlock();
    if (!is_traced)
        return false;
    call->second = executable;
    call->timings = NULL;
    if (call->weight)
        walk(&executable->graph, await_node, &(Walk){.call = call});
    if (call->sorts)
        records_want(call->sorts);
    else
        records_spare();
    return true;
}

static void after_graph_launch(Call *call, bool succeeded)
{
    const Executable *executable = call->second;
    if (call->sorts)
        records_unwant(call->sorts, call->weight);
    // No sooner, or a look that found the stream idle meanwhile would take the graph for ended.
    tracer_lock();
    if (succeeded && call->stream->lane)
        streams_note_command(call->stream, call->start_ns);
    tracer_unlock();
    if (succeeded)
        walk(&executable->graph, enqueue_node,
             &(Walk){.call = call, .returned_ns = timings_time_of_return()});
    tracer_lock();
    for (Timing *left; (left = call->timings); timings_discard(left))
        call->timings = timings_next(left);
    tracer_unlock();
}

const Handler on_graph_launch = {before_graph_launch, after_graph_launch};
