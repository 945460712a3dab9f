// Scenarios for call sites, phases, failures and device memory. Comments mark lines for the tests.
#include "program.h"

#include <link.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <signal.h>
#include <ucontext.h>
#include <unistd.h>

#define LAUNCH(kernel)                                                                             \
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1}, NULL, 0, NULL, NULL))

static cl_kernel kernel;

static cl_mem new_buffer(size_t size)
{
    return MADE(clCreateBuffer(context, CL_MEM_READ_WRITE, size, NULL, &error)); // any buffer
}

// COUNT: in each four, one from one line and three from another.
SCENARIO(two_sites)
{
    kernel = new_kernel("spin_0", 0);
    for (long count = next_number(4), index = 0; index < count; index++) {
        if (index % 4 == 0)
            LAUNCH(kernel); // one in four
        else
            clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1}, 0, 0, 0, 0); // the rest
        if (index % 1000 == 999)
            CHECK(clFinish(queue));
    }
    CHECK(clFinish(queue));
}

SCENARIO(pause)
{
    kernel = new_kernel("spin_0", 0);
    LAUNCH(kernel);
    CHECK(clFinish(queue)); // before the pause
    usleep(300000);
    LAUNCH(kernel); // after the pause
    CHECK(clFinish(queue));
}

// COUNT of each: a range with a name of its own, a failed call, a launch, a buffer that is released
// and one of the same size that is not, unless LEAKS is 0.
SCENARIO(flood_of_details)
{
    kernel = new_kernel("spin_0", 0);
    nvtxRangePushA("all");
    long count = next_number(1), leaks = next_number(1);
    for (long index = 0; index < count; index++) {
        char name[32];
        sprintf(name, "step %ld", index);
        nvtxRangePushA(name);
        clEnqueueBarrier(NULL);
        LAUNCH(kernel);
        cl_mem passing = MADE(clCreateBuffer(context, 0, 100, NULL, &error));
        cl_mem kept = MADE(clCreateBuffer(context, 0, 100, NULL, &error)); // leak in a flood
        if (!leaks)
            CHECK(clReleaseMemObject(kept));
        CHECK(clReleaseMemObject(passing));
        nvtxRangePop();
        if (index % 1000 == 999)
            CHECK(clFinish(queue));
    }
    CHECK(clFinish(queue));
}

SCENARIO(ranges)
{
    kernel = new_kernel("spin_0", 0);
    LAUNCH(kernel);
    check(nvtxRangePushA("outer") != 0, "depth");
    launch(queue, kernel, 2);
    check(nvtxRangePushW(L"innér") != 1, "depth");
    nvtxRangePushA("outer");
    launch(queue, kernel, 3);
    nvtxRangePop();
    check(nvtxRangePop() != 1, "depth");

    // A domain's pop ends its own range, which need not be the latest.
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION, .size = sizeof attributes};
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    check(nvtxDomainRangePushEx(domain, &attributes) != 0, "depth");
    nvtxRangePop();
    launch(queue, kernel, 4);
    nvtxDomainRangePop(domain);
    check(nvtxRangePop() >= 0, "a pop of nothing");

    nvtxRangeId_t first = nvtxRangeStartA("first");
    nvtxRangeStartA("never ended");
    launch(queue, kernel, 5);
    nvtxRangeEnd(first);
    nvtxRangeEnd(first);
    launch(queue, kernel, 6);
    CHECK(clFinish(queue));
}

static long launches_each;

static void *launch_in_range(void *name)
{
    cl_command_queue own = new_queue(0);
    cl_kernel its = new_kernel("spin_0", 0);
    for (long index = 0; index < launches_each; index++) {
        nvtxRangePushA(name);
        launch(own, its, 1);
        CHECK(clReleaseMemObject(new_buffer(64)));
        clEnqueueBarrier(NULL);
        nvtxRangePop();
        nvtxRangeEnd(nvtxRangeStartA("passing"));
    }
    CHECK(clFinish(own));
    return NULL;
}

// COUNT for each of four threads.
SCENARIO(threads_in_ranges)
{
    static char *const names[] = {"a", "b", "c", "d"};
    pthread_t threads[4];
    launches_each = next_number(1);
    nvtxRangePushA("main's own");
    nvtxRangeId_t shared = nvtxRangeStartA("shared");
    for (int index = 0; index < 4; index++)
        pthread_create(&threads[index], NULL, launch_in_range, names[index]);
    for (int index = 0; index < 4; index++)
        pthread_join(threads[index], NULL);
    nvtxRangeEnd(shared);
}

// Beside the 64 KiB that every scenario has.
SCENARIO(kinds_of_memory)
{
    cl_mem retained = new_buffer(1000), owner = new_buffer(1 << 20);
    CHECK(clRetainMemObject(retained));
    CHECK(clReleaseMemObject(retained));
    cl_buffer_region part = {0, 4096};
    cl_mem view = MADE(clCreateSubBuffer(owner, 0, CL_BUFFER_CREATE_TYPE_REGION, &part, &error));
    CHECK(clReleaseMemObject(owner));
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_image_desc description = {CL_MEM_OBJECT_IMAGE2D, .image_width = 64, .image_height = 32};
    MADE(clCreateImage(context, 0, &format, &description, NULL, &error));
    check(!clSVMAlloc(context, CL_MEM_READ_WRITE, 3000, 0), "clSVMAlloc");
    clSVMFree(context, clSVMAlloc(context, CL_MEM_READ_WRITE, 500, 0));
    check(clSVMAlloc(context, CL_MEM_READ_WRITE, 0, 0) != NULL, "clSVMAlloc of nothing");
    pause_for_test();
    CHECK(clReleaseMemObject(view));
}

SCENARIO(usm_memory)
{
    clDeviceMemAllocINTEL_fn allocate = extension("clDeviceMemAllocINTEL");
    clMemBlockingFreeINTEL_fn release = extension("clMemBlockingFreeINTEL");
    MADE(allocate(context, devices[0], NULL, 7000, 0, &error)); // USM
    CHECK(release(context, MADE(allocate(context, devices[0], NULL, 900, 0, &error))));
    check(allocate(context, devices[0], NULL, 1ull << 50, 0, NULL) != NULL, "too much USM");
    launch(queue, new_kernel("spin_0", 0), 1);
    CHECK(clFinish(queue));
}

// One name from two sources, with local memory of two sizes. The second is compiled and linked.
SCENARIO(builds)
{
    static const char *sources[] = {
        "kernel void k(global int *x) { local int l[64]; l[get_local_id(0)] = *x;"
        " barrier(CLK_LOCAL_MEM_FENCE); *x = l[x[1] & 63]; }",
        "kernel void k(global int *x) { local int l[512]; l[get_local_id(0)] = *x;"
        " barrier(CLK_LOCAL_MEM_FENCE); *x = l[x[1] & 511]; }",
        "kernel void k(global int *x) { *x = private_word_of_the_source + 1; }",
    };
    for (int round = 0; round < 3; round++) {
        cl_program made_now =
            MADE(clCreateProgramWithSource(context, 1, &sources[round == 2], 0, &error));
        if (round == 2) {
            CHECK(clCompileProgram(made_now, 0, NULL, "", 0, NULL, NULL, NULL, NULL));
            made_now = MADE(clLinkProgram(context, 0, NULL, "", 1, &made_now, NULL, NULL, &error));
        } else {
            CHECK(clBuildProgram(made_now, 0, NULL, getenv("OPTIONS"), NULL, NULL));
        }
        kernel = MADE(clCreateKernel(made_now, "k", &error));
        CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
        launch(queue, kernel, round + 1);
        CHECK(clFinish(queue));
    }
    clSetKernelArg(kernel, 9, sizeof buffer, &buffer);
    cl_program broken = MADE(clCreateProgramWithSource(context, 1, &sources[2], NULL, &error));
    clBuildProgram(broken, 0, NULL, "", NULL, NULL);
}

// Its one kernel is too long to compile in no time.
SCENARIO(binary)
{
    const char *source = "#define F(x) x = sin(x) + pow(x, x) + tgamma(x);\n"
                         "kernel void k(global float *x) { F(x[0]) F(x[1]) F(x[2]) }";
    cl_program its = MADE(clCreateProgramWithSource(context, 1, &source, NULL, &error));
    CHECK(clBuildProgram(its, 0, NULL, "", NULL, NULL));
    for (size_t size, round = 0; round < 50; round++)
        CHECK(clGetProgramInfo(its, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
}

// COUNT sources that differ, each built twice in vain.
SCENARIO(failed_builds)
{
    for (long count = next_number(1), index = 0; index < 2 * count; index++) {
        char text[80];
        sprintf(text, "#error number_%ld", index % count);
        const char *source = text;
        clBuildProgram(MADE(clCreateProgramWithSource(context, 1, &source, NULL, &error)), 0, NULL,
                       "", NULL, NULL);
    }
}

static void launch_once(void)
{
    LAUNCH(kernel); // launched once
    CHECK(clFinish(queue));
}

// Each calls a function, and has an unwind table that leads nowhere: by a frame pointer that is
// none, past the stack's end, and to a return address that is none.
#ifdef __x86_64__
#define LIAR(name, lie)                                                                            \
    void name(void (*)(void));                                                                     \
    __asm__(".text; " #name ": .cfi_startproc; push %rbp; lea 0x700000(%rsp), %rbp; " lie          \
            "; call *%rdi; pop %rbp; ret; .cfi_endproc")
LIAR(by_frame_pointer, ".cfi_def_cfa %rbp, 16");
LIAR(past_the_end, ".cfi_def_cfa_offset 0x40000000");
LIAR(to_nowhere, ".cfi_def_cfa_offset 8");
#else
#define by_frame_pointer(function) function()
#define past_the_end(function) function()
#define to_nowhere(function) function()
#endif

SCENARIO(wrong_unwind_table)
{
    kernel = new_kernel("spin_0", 0);
    by_frame_pointer(launch_once);
    past_the_end(launch_once);
    to_nowhere(launch_once);
}

static void *launch_on_thread(void *unused)
{
    launch_once();
    return unused;
}

static void run_on_thread(size_t stack_bytes)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    check(pthread_create(&thread, &attributes, launch_on_thread, NULL), "pthread_create");
    pthread_join(thread, NULL);
}

SCENARIO(small_stack)
{
    kernel = new_kernel("spin_0", 0);
    run_on_thread(32 << 10);
}

SCENARIO(coroutine)
{
    static ucontext_t caller, coroutine;
    kernel = new_kernel("spin_0", 0);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = malloc(64 << 10), .ss_size = 64 << 10};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, launch_once, 0);
    swapcontext(&caller, &coroutine);
}

static int wait_for_a_launch(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)object, (void)size, (void)unused;
    run_on_thread(1 << 20);
    return 1;
}

// It holds the dynamic linker's lock until another thread has launched.
SCENARIO(linker_locked)
{
    kernel = new_kernel("spin_0", 0);
    dl_iterate_phdr(wait_for_a_launch, NULL);
}

static void say_and_exit(int number)
{
    _exit(number == SIGSEGV ? 42 : 1);
}

// HOW: 0 writes to no address; 1 aborts; 2 has a handler of its own; 3 puts back the handler that
// it found; 4 overflows its stack; 5 exits with 3; 6 is killed with no warning.
SCENARIO(crash)
{
    long how = next_number(0);
    if (how == 1)
        abort(); // abort
    if (how == 2)
        signal(SIGSEGV, say_and_exit);
    if (how == 3)
        signal(SIGSEGV, signal(SIGSEGV, SIG_IGN));
    while (how == 4)
        *(volatile char *)__builtin_alloca(4096) = 0;
    if (how == 5)
        exit(3);
    if (how == 6)
        raise(SIGKILL);
    volatile int *volatile nowhere = NULL;
    *nowhere = 1; // write to nowhere
}
