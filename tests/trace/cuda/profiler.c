// A program's own profiler, which prints all that CUPTI gives it. With BY_PATH it finds CUPTI's
// functions with dlsym, in the file that PROFILERS_CUPTI names.
#include <cupti.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef BY_PATH
#define FUNCTION(name)                                                                             \
    ((__typeof__(&name))dlsym(dlopen(getenv("PROFILERS_CUPTI"), RTLD_LAZY), #name))
#else
#define FUNCTION(name) name
#endif
#define CALL(name, ...) printf("%s: %d\n", #name, FUNCTION(name)(__VA_ARGS__))

enum { BUFFER_BYTES = 1 << 12, BUFFERS = 16 };

static CUpti_SubscriberHandle subscriber;
static _Alignas(8) uint8_t buffers[BUFFERS][BUFFER_BYTES];
static atomic_int requested, callbacks;

static void request(uint8_t **buffer, size_t *size, size_t *most_records)
{
    // It leaves the clearing to CUPTI.
    *buffer = memset(buffers[requested++ % BUFFERS], 0xFF, BUFFER_BYTES);
    *size = BUFFER_BYTES;
    *most_records = 0;
}

static void complete(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid)
{
    (void)context, (void)stream, (void)size;
    if ((uintptr_t)buffer - (uintptr_t)buffers >= sizeof buffers)
        puts("a buffer that is not its own");
    CUpti_Activity *record = NULL;
    while (FUNCTION(cuptiActivityGetNextRecord)(buffer, valid, &record) == CUPTI_SUCCESS) {
        CUpti_ActivityKernel9 *kernel = (void *)record;
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            printf("record: %s %lu\n", kernel->name, kernel->end - kernel->start);
        else
            printf("record of a kind that it never asked for: %d\n", record->kind);
    }
}

static void on_call(void *state, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data)
{
    (void)state, (void)domain, (void)id, (void)data;
    callbacks++;
}

void start_profile(void)
{
    // As torch.profiler does, it may set its buffers up before it subscribes.
    bool is_activity_first = getenv("PROFILERS_ACTIVITY_FIRST");
    if (!is_activity_first)
        CALL(cuptiSubscribe, &subscriber, on_call, NULL);
    CALL(cuptiActivityRegisterCallbacks, request, complete);
    CALL(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    if (is_activity_first)
        CALL(cuptiSubscribe, &subscriber, on_call, NULL);
    CALL(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
         CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
}

void stop_profile(void)
{
    CALL(cuptiActivityDisable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    CALL(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    CALL(cuptiUnsubscribe, subscriber);
    printf("callbacks: %d\n", callbacks);
}
