// A CUDA program that keeps its own count of what it does: scenarios SCENARIO [NUMBER...]
// It prints one line of JSON. Built as a library, it is also a workload for torch.profiler.
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call) check(call, __LINE__)

constexpr int ITEMS = 1 << 16, BLOCK = 256, GRID = ITEMS / BLOCK;
constexpr size_t BYTES = ITEMS * sizeof(unsigned), MIB = 1 << 20;

// Additions commute, so the result is the same however streams interleave.
extern "C" __global__ void add_one(unsigned *data)
{
    atomicAdd(data + blockIdx.x * blockDim.x + threadIdx.x, 1);
}

extern "C" __global__ void add_index(unsigned *data)
{
    unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
    atomicAdd(data + item, item);
}

namespace demo
{
template <typename T, int N> __global__ void add(T *data)
{
    atomicAdd(data + blockIdx.x * blockDim.x + threadIdx.x, N);
}
} // namespace demo
const char *const TEMPLATE_NAME = "void demo::add<unsigned int, 7>(unsigned int*)";

extern "C" __global__ void shaped(unsigned *data)
{
    __shared__ unsigned fixed[256];
    extern __shared__ unsigned given[];
    unsigned own[64], item = threadIdx.x + 8 * threadIdx.y + 32 * threadIdx.z;
    // An index that only the data decides keeps the array in local memory.
    for (unsigned i = 0; i < 64; i++)
        own[i] = data[1024 + i] + i;
    fixed[item] = own[data[2048 + item] % 64];
    given[item] = item;
    __syncthreads();
    atomicAdd(data + item, fixed[63 - item] + given[63 - item]);
}

extern "C" __global__ void churn(unsigned *data, int turns)
{
    unsigned item = blockIdx.x * blockDim.x + threadIdx.x, value = data[item];
    while (turns--)
        value = (value ^ value >> 7) * 2654435761u + item;
    data[item] = value;
}

extern "C" __global__ void hang(unsigned long long length_ns)
{
    unsigned long long start_ns, now_ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start_ns));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now_ns));
    while (now_ns - start_ns < length_ns);
}

extern "C" __global__ void write_at(unsigned *address)
{
    *address = 1;
}

static std::mutex lock;
static std::map<std::string, long> launches, copies, copied_bytes, facts;
static unsigned *data;
static long numbers[4];

static void check(cudaError_t error, int line)
{
    if (error == cudaSuccess)
        return;
    fprintf(stderr, "scenarios.cu:%d: %s\n", line, cudaGetErrorName(error));
    exit(3);
}

static void launched(const char *name, long count = 1)
{
    CHECK(cudaGetLastError());
    std::lock_guard<std::mutex> held(lock);
    launches[name] += count;
}

static void copied(const char *name, size_t bytes, long count = 1)
{
    copies[name] += count;
    copied_bytes[name] += count * bytes;
}

static void add_ones(long count, cudaStream_t stream = 0)
{
    for (long i = 0; i < count; i++)
        add_one<<<GRID, BLOCK, 0, stream>>>(data);
    if (count)
        launched("add_one", count);
}

static cudaStream_t new_stream()
{
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static void allocate()
{
    CHECK(cudaMalloc(&data, BYTES));
    CHECK(cudaMemset(data, 0, BYTES));
    copied("set memory", BYTES);
    CHECK(cudaDeviceSynchronize());
}

static unsigned checksum()
{
    std::vector<unsigned> values(ITEMS);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpy(values.data(), data, BYTES, cudaMemcpyDeviceToHost));
    copied("copy to host", BYTES);
    unsigned sum = 0;
    for (unsigned value : values)
        sum = 31 * sum + value + (sum >> 27);
    return sum;
}

static void print_member(const char *key, const std::map<std::string, long> &values, char after)
{
    const char *comma = "";
    printf("\"%s\": {", key);
    for (auto &[name, value] : values)
        printf("%s\"%s\": %ld", comma, name.c_str(), value), comma = ",";
    printf("}%c", after);
}

static void print_counts()
{
    printf("{");
    print_member("launches", launches, ',');
    print_member("copies", copies, ',');
    print_member("bytes", copied_bytes, ',');
    print_member("facts", facts, '}');
    printf("\n");
    fflush(stdout);
}

static void few()
{
    add_ones(3);
    demo::add<unsigned, 7><<<GRID, BLOCK>>>(data);
    launched(TEMPLATE_NAME);
}

static void flood()
{
    add_ones(numbers[0]);
}

static void streams()
{
    cudaStream_t all[] = {0, cudaStreamPerThread, new_stream(), new_stream(), new_stream()};
    cudaEvent_t event;
    CHECK(cudaEventCreate(&event));
    for (int round = 0; round < 20; round++) {
        for (cudaStream_t stream : all)
            add_ones(100, stream);
        CHECK(cudaEventRecord(event, all[2]));
        CHECK(cudaStreamWaitEvent(all[3], event));
    }
    CHECK(cudaEventSynchronize(event));
    CHECK(cudaStreamSynchronize(all[3]));
    CHECK(cudaStreamDestroy(all[4]));
}

static void threads()
{
    std::vector<std::thread> started;
    for (int i = 0; i < 4; i++)
        started.emplace_back([i] {
            cudaStream_t stream = i % 2 ? cudaStreamPerThread : 0;
            add_ones(5000, stream);
            CHECK(cudaStreamSynchronize(stream));
        });
    for (auto &thread : started)
        thread.join();
}

static void launch_calls()
{
    few();
    void *arguments[] = {&data};
    CHECK(cudaLaunchCooperativeKernel((void *)add_index, dim3(2), dim3(BLOCK), arguments));
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(GRID), config.blockDim = dim3(BLOCK);
    CHECK(cudaLaunchKernelEx(&config, add_index, data));
    launched("add_index", 2);
}

static void transfers()
{
    std::vector<unsigned> pageable(ITEMS, 5);
    unsigned *pinned, *other;
    cudaStream_t stream = new_stream();
    CHECK(cudaMallocHost(&pinned, BYTES));
    CHECK(cudaMalloc(&other, BYTES));
    CHECK(cudaMemcpy(data, pageable.data(), BYTES, cudaMemcpyHostToDevice));
    copied("copy to device", BYTES);
    add_ones(1);
    CHECK(cudaMemcpy(other, data, BYTES, cudaMemcpyDeviceToDevice));
    copied("copy on device", BYTES);
    CHECK(cudaDeviceSynchronize());
    for (int i = 0; i < 10; i++) {
        CHECK(cudaMemcpyAsync(pinned, other, 40000, cudaMemcpyDeviceToHost, stream));
        CHECK(cudaMemcpyAsync(data + 1, pinned, 3000, cudaMemcpyHostToDevice, stream));
        CHECK(cudaMemsetAsync(other, i, 2000, stream));
    }
    copied("copy to host", 40000, 10), copied("copy to device", 3000, 10);
    copied("set memory", 2000, 10);
    CHECK(cudaStreamSynchronize(stream));
    // Only the addresses tell the direction of these.
    CHECK(cudaMemcpy(pinned, other, 700, cudaMemcpyDefault));
    CHECK(cudaMemcpy(data, pinned, 500, cudaMemcpyDefault));
    CHECK(cudaMemcpy(data + 4096, other, 300, cudaMemcpyDefault));
    copied("copy to host", 700), copied("copy to device", 500), copied("copy on device", 300);
    CHECK(cudaMemcpy2D(data + 8192, 1024, pageable.data(), 512, 100, 30, cudaMemcpyHostToDevice));
    copied("copy to device", 100 * 30);
    CHECK(cudaMemset2D(data + 32768, 1024, 9, 64, 11));
    copied("set memory", 64 * 11);
    CHECK(cudaFree(other));
    CHECK(cudaFreeHost(pinned));
}

template <typename Body> static cudaGraph_t captured(cudaStream_t stream, Body body)
{
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    body();
    CHECK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

static void replay(cudaGraphExec_t graph, cudaStream_t stream, int count)
{
    for (int i = 0; i < count; i++)
        CHECK(cudaGraphLaunch(graph, stream));
}

static void graph()
{
    cudaStream_t stream = new_stream(), side = new_stream();
    cudaEvent_t forked, joined;
    CHECK(cudaEventCreate(&forked));
    CHECK(cudaEventCreate(&joined));
    // With work under way, the tracer's own thread has reason to call the driver meanwhile.
    add_ones(100, stream);
    cudaGraph_t graph = captured(stream, [&] {
        CHECK(cudaMemsetAsync(data, 1, 4096, stream));
        CHECK(cudaEventRecord(forked, stream));
        CHECK(cudaStreamWaitEvent(side, forked));
        for (int i = 0; i < 5; i++)
            add_one<<<GRID, BLOCK, 0, stream>>>(data);
        add_index<<<GRID, BLOCK, 0, side>>>(data);
        usleep(400000);
        CHECK(cudaEventRecord(joined, side));
        CHECK(cudaStreamWaitEvent(stream, joined));
        CHECK(cudaMemcpyAsync(data + 8192, data, 2048, cudaMemcpyDeviceToDevice, stream));
    });
    cudaGraphExec_t ready;
    CHECK(cudaGraphInstantiate(&ready, graph));
    CHECK(cudaGraphDestroy(graph));
    replay(ready, stream, 50);
    launched("add_one", 250), launched("add_index", 50);
    copied("set memory", 4096, 50), copied("copy on device", 2048, 50);
    CHECK(cudaGraphExecDestroy(ready));
}

// CUPTI may give no times for a launch that is still waiting when its graph is changed.
static void update_graph(bool waits)
{
    cudaStream_t stream = new_stream();
    auto replay = [&](cudaGraphExec_t graph, cudaStream_t stream, int count) {
        ::replay(graph, stream, count);
        if (waits)
            CHECK(cudaStreamSynchronize(stream));
    };
    cudaGraph_t first = captured(stream, [&] { add_one<<<GRID, BLOCK, 0, stream>>>(data); });
    cudaGraph_t second = captured(stream, [&] { add_index<<<GRID, BLOCK, 0, stream>>>(data); });
    cudaGraphExec_t ready;
    CHECK(cudaGraphInstantiate(&ready, first));
    replay(ready, stream, 10), launched("add_one", 10);

    cudaGraphExecUpdateResultInfo outcome;
    CHECK(cudaGraphExecUpdate(ready, second, &outcome));
    replay(ready, stream, 20), launched("add_index", 20);

    cudaGraphNode_t node;
    size_t count = 1;
    void *arguments[] = {&data};
    cudaKernelNodeParams changed = {};
    changed.func = (void *)demo::add<unsigned, 7>, changed.kernelParams = arguments;
    changed.gridDim = dim3(GRID), changed.blockDim = dim3(BLOCK);
    CHECK(cudaGraphGetNodes(first, &node, &count));
    CHECK(cudaGraphExecKernelNodeSetParams(ready, node, &changed));
    replay(ready, stream, 40), launched(TEMPLATE_NAME, 40);

    CHECK(cudaGraphNodeSetEnabled(ready, node, 0));
    replay(ready, stream, 80);
}

static void graph_update()
{
    update_graph(true);
}

static void hasty_graph_update()
{
    update_graph(false);
}

static void beside_long()
{
    cudaFuncAttributes attributes;
    CHECK(cudaFuncGetAttributes(&attributes, add_one));
    cudaStream_t one = new_stream(), other = new_stream();
    hang<<<1, 1, 0, one>>>(2000000000), launched("hang");
    add_ones(5, other);
    CHECK(cudaStreamSynchronize(other));
    print_counts();
}

static void child_graph()
{
    cudaStream_t stream = new_stream();
    cudaGraph_t parent,
        child = captured(stream, [&] { add_one<<<GRID, BLOCK, 0, stream>>>(data); });
    cudaGraphNode_t one, other;
    cudaGraphExec_t ready;
    CHECK(cudaGraphCreate(&parent, 0));
    CHECK(cudaGraphAddChildGraphNode(&one, parent, nullptr, 0, child));
    CHECK(cudaGraphAddChildGraphNode(&other, parent, &one, 1, child));
    CHECK(cudaGraphInstantiate(&ready, parent));
    replay(ready, stream, 15), launched("add_one", 30);
}

static void failures()
{
    void *vast;
    add_ones(2);
    add_one<<<GRID, BLOCK, 16 * MIB>>>(data); // too much shared memory
    facts["launch_error"] = cudaGetLastError();
    facts["malloc_error"] = cudaMalloc(&vast, MIB << 24); // too much memory
    cudaGetLastError();
    add_ones(3);
}

static void leak()
{
    void *freed, *pooled, *leaked;
    CHECK(cudaMalloc(&freed, 64 * MIB));
    for (int i = 0; i < 3; i++)
        facts["failed"] += cudaMalloc(&leaked, 5 * MIB); // leaked
    CHECK(cudaFree(freed));
    CHECK(cudaMallocAsync(&pooled, 2 * MIB, 0));
    CHECK(cudaFreeAsync(pooled, 0));
    facts["leaked"] = 15 * MIB, facts["peak"] = 79 * MIB + BYTES;
    add_ones(1);
}

static void ranges()
{
    add_ones(1);
    for (int step = 0; step < 10; step++) {
        nvtxRangePushA("step");
        add_ones(2);
        nvtxRangePushA("inner");
        add_index<<<GRID, BLOCK>>>(data); // in inner
        launched("add_index");
        nvtxRangePop();
        nvtxRangePop();
    }
}

static void shape()
{
    cudaFuncAttributes attributes;
    shaped<<<dim3(5, 3, 2), dim3(8, 4, 2), 3072>>>(data); // shaped
    launched("shaped");
    CHECK(cudaFuncGetAttributes(&attributes, shaped));
    facts["registers"] = attributes.numRegs;
    facts["local_memory_bytes"] = attributes.sharedSizeBytes + 3072;
    facts["private_memory_bytes"] = attributes.localSizeBytes;
    facts["largest_work_group"] = attributes.maxThreadsPerBlock;
}

static void reset()
{
    add_ones(300, new_stream());
    facts["before"] = checksum();
    CHECK(cudaDeviceReset());
    allocate();
    few();
    add_ones(200, new_stream());
}

static void forks()
{
    add_ones(100);
    for (int i = 0; i < 3; i++) {
        pid_t child = fork();
        if (child == 0)
            usleep(100000), exit(7);
        int status;
        waitpid(child, &status, 0);
        facts["statuses"] += status;
        add_ones(100);
    }
}

static void exit_in_flight()
{
    add_ones(1000);
    hang<<<1, 1>>>(300000000), launched("hang");
    add_ones(100);
    print_counts();
    exit(0);
}

static void killed()
{
    add_ones(20000);
    print_counts();
    raise(SIGKILL);
}

static void illegal_address()
{
    add_ones(5);
    write_at<<<1, 1>>>(nullptr), launches["write_at"]++;
    facts["error"] = cudaDeviceSynchronize();
    print_counts();
    exit(1);
}

// Within the allocation's page, so only a memory checker notices.
static void overrun()
{
    unsigned *small;
    CHECK(cudaMalloc(&small, 16));
    write_at<<<1, 1>>>(small + 5), launches["write_at"]++;
    cudaDeviceSynchronize();
    print_counts();
    exit(0);
}

// The numbers: another kernel's launches before it and after it, whether the program waits in
// CUDA, and the kernel's own brief launches before it.
static void hung()
{
    // Loading a kernel would wait for the one that hangs.
    cudaFuncAttributes attributes;
    CHECK(cudaFuncGetAttributes(&attributes, add_one));
    CHECK(cudaFuncGetAttributes(&attributes, hang));
    add_ones(numbers[0]);
    for (long i = 0; i < numbers[3]; i++)
        hang<<<1, 1>>>(0);
    hang<<<1, 1>>>(3000000000), launched("hang", 1 + numbers[3]);
    add_ones(numbers[1]);
    print_counts();
    if (!numbers[2])
        sleep(3);
}

extern "C" void workload_step()
{
    if (!data)
        allocate();
    for (int i = 0; i < 8; i++) {
        churn<<<GRID, BLOCK>>>(data, i % 4 ? 4000 : 20000);
        add_index<<<GRID, BLOCK>>>(data);
    }
    CHECK(cudaGetLastError());
}

extern "C" unsigned workload_result()
{
    return checksum();
}

int main(int count, char **words)
{
#define SCENARIO(name)                                                                             \
    {                                                                                              \
#name, name                                                                                \
    }
    const std::map<std::string, void (*)()> scenarios = {SCENARIO(few),
                                                         SCENARIO(flood),
                                                         SCENARIO(streams),
                                                         SCENARIO(threads),
                                                         SCENARIO(launch_calls),
                                                         SCENARIO(transfers),
                                                         SCENARIO(graph),
                                                         SCENARIO(graph_update),
                                                         SCENARIO(hasty_graph_update),
                                                         SCENARIO(beside_long),
                                                         SCENARIO(child_graph),
                                                         SCENARIO(failures),
                                                         SCENARIO(leak),
                                                         SCENARIO(ranges),
                                                         SCENARIO(shape),
                                                         SCENARIO(reset),
                                                         SCENARIO(forks),
                                                         SCENARIO(killed),
                                                         SCENARIO(exit_in_flight),
                                                         SCENARIO(illegal_address),
                                                         SCENARIO(overrun),
                                                         SCENARIO(hung)};
    for (int i = 2; i < count && i < 6; i++)
        numbers[i - 2] = atol(words[i]);
    allocate();
    scenarios.at(words[1])();
    facts["checksum"] = checksum();
    CHECK(cudaFree(data));
    print_counts();
}
