// Stands in for the half of CUPTI that needs a GPU, and for the driver's libraries beneath it.
// The host half is the real one. Samples replay an image recorded on an H100, over and over.
// It is compiled once for each library, with PART_CUPTI, PART_CUDA or PART_NVML.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "controls.h"

static void *map_file(const char *path, size_t *size, bool shared)
{
    int file = open(path, shared ? O_RDWR : O_RDONLY);
    struct stat status;
    fstat(file, &status);
    *size = status.st_size;
    void *mapped =
        mmap(0, *size, PROT_READ | PROT_WRITE, shared ? MAP_SHARED : MAP_PRIVATE, file, 0);
    close(file);
    return mapped;
}

static size_t controls_size;
static Controls &gpu = *(Controls *)map_file(CONTROLS_FILE, &controls_size, true);

#ifdef PART_CUDA
#include <cuda.h>
#include <stdlib.h>

CUresult cuInit(unsigned)
{
    return getenv("CUDA_VISIBLE_DEVICES") ? CUDA_ERROR_NO_DEVICE : (CUresult)gpu.cuda_error;
}

CUresult cuGetErrorName(CUresult, const char **)
{
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = gpu.driver_version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = gpu.device + 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *address)
{
    *device = gpu.device;
    return strcmp(address, gpu.bus_address) ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
        *value = 2619000;
        break;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
        *value = 5120;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = gpu.capability / 10;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *value = gpu.capability % 10;
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}
#endif

#ifdef PART_NVML
extern "C" {
int nvmlInit_v2()
{
    return gpu.nvml_error;
}
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, void **)
{
    return strcmp(address, gpu.bus_address) ? 6 : 0;
}
int nvmlDeviceGetCudaComputeCapability(void *, int *major, int *minor)
{
    *major = gpu.capability / 10;
    *minor = gpu.capability % 10;
    return 0;
}
int nvmlDeviceGetMigMode(void *, unsigned *current, unsigned *pending)
{
    *current = *pending = gpu.mig;
    return 0;
}
int nvmlDeviceGetDisplayActive(void *, unsigned *active)
{
    *active = gpu.display;
    return 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(void *, unsigned *count, void *)
{
    *count = gpu.compute_processes;
    return *count ? 7 : 0;
}
int nvmlDeviceGetUtilizationRates(void *, unsigned *rates)
{
    rates[0] = gpu.busy;
    return 0;
}
int nvmlDeviceGetMemoryInfo(void *, unsigned long long *total_free_used)
{
    total_free_used[2] = gpu.used_bytes;
    return 0;
}
}
#endif

#ifdef PART_CUPTI
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_target.h>
#include <cupti_version.h>
#include <deque>

static const int RECORDED = 20, RECORDED_NS = 1500000;
static const double SYSCLK_GHZ = 1.6;

struct Sample {
    int64_t start, end, recorded, length;
};

struct Image {
    size_t capacity, filled;
    Sample samples[];
};

static struct {
    bool enabled, running, overflowed;
    int64_t period, end, next, taken;
    size_t capacity, metrics;
    std::deque<Sample> buffer;
} sampler;

static void *real(const char *name)
{
    static void *host = dlopen(REAL_FOLDER "/libnvperf_host.so", RTLD_NOW);
    static void *library = dlopen(REAL_FOLDER "/libcupti.so.13", RTLD_NOW | RTLD_DEEPBIND);
    return host ? dlsym(library, name) : 0;
}

#define REAL(name) ((decltype(&name))real(#name))
#define FORWARD(name)                                                                              \
    CUptiResult cuptiProfilerHost##name(CUpti_Profiler_Host_##name##_Params *p)                    \
    {                                                                                              \
        return REAL(cuptiProfilerHost##name)(p);                                                   \
    }
#define MAY_FAIL                                                                                   \
    if (!strcmp(gpu.failing, __func__))                                                            \
    return (CUptiResult)gpu.error

FORWARD(Initialize)
FORWARD(Deinitialize)
FORWARD(GetSupportedChips)
FORWARD(GetBaseMetrics)
FORWARD(ConfigAddMetrics)
FORWARD(GetConfigImageSize)
FORWARD(GetConfigImage)
FORWARD(GetNumOfPasses)

CUptiResult cuptiGetResultString(CUptiResult result, const char **text)
{
    return REAL(cuptiGetResultString)(result, text);
}

CUptiResult cuptiGetVersion(uint32_t *version)
{
    *version = gpu.cupti_version;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params *)
{
    MAY_FAIL;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerDeviceSupported(CUpti_Profiler_DeviceSupported_Params *p)
{
    CUpti_Profiler_Support_Level *levels = &p->architecture;
    for (int i = 0; i < 6; i++)
        levels[i] = (CUpti_Profiler_Support_Level)gpu.support[i];
    return p->cuDevice == gpu.device ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_DEVICE;
}

CUptiResult cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params *p)
{
    p->pChipName = gpu.chip;
    return CUPTI_SUCCESS;
}

static int64_t now()
{
    timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

// The first sample after a start spans the pause. The very first starts seconds too early.
static void take_samples()
{
    for (int64_t until = now(); sampler.running && sampler.next <= until;
         sampler.next += sampler.period) {
        int64_t length = sampler.taken ? sampler.next - sampler.end : sampler.period;
        Sample sample = {sampler.end, sampler.next, sampler.taken++ % RECORDED, length};
        if (gpu.stale > 0) {
            gpu.stale--;
            sample.start = sample.end = sampler.end - 3000000000LL;
        }
        sampler.buffer.push_back(sample);
        sampler.end = sampler.next;
    }
}

CUptiResult cuptiPmSamplingEnable(CUpti_PmSampling_Enable_Params *p)
{
    MAY_FAIL;
    if (sampler.enabled || (int64_t)p->deviceIndex != gpu.device)
        return CUPTI_ERROR_INVALID_OPERATION;
    sampler = {};
    gpu.enabled = sampler.enabled = true;
    gpu.sessions++;
    sampler.end = now() - 2000000000LL;
    p->pPmSamplingObject = (CUpti_PmSampling_Object *)&sampler;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingDisable(CUpti_PmSampling_Disable_Params *)
{
    gpu.enabled = gpu.running = sampler.enabled = sampler.running = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingSetConfig(CUpti_PmSampling_SetConfig_Params *p)
{
    MAY_FAIL;
    CUpti_Profiler_Host_GetNumOfPasses_Params passes = {sizeof passes, 0, p->configSize,
                                                        (uint8_t *)p->pConfig};
    size_t size = CUpti_PmSampling_SetConfig_Params_STRUCT_SIZE;
    if (p->structSize != (gpu.cupti_version < 26 ? size - sizeof p->hwBufferAppendMode : size))
        return CUPTI_ERROR_INVALID_PARAMETER;
    bool timed = p->triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL;
    if (cuptiProfilerHostGetNumOfPasses(&passes) || passes.numOfPasses != 1 ||
        (timed && gpu.capability <= 80))
        return CUPTI_ERROR_NOT_SUPPORTED;
    sampler.period = p->samplingInterval / (timed ? 1 : SYSCLK_GHZ);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingStart(CUpti_PmSampling_Start_Params *)
{
    if (!sampler.enabled || sampler.running)
        return CUPTI_ERROR_INVALID_OPERATION;
    gpu.running = sampler.running = true;
    sampler.next = now() + sampler.period;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingStop(CUpti_PmSampling_Stop_Params *)
{
    if (!sampler.running)
        return CUPTI_ERROR_INVALID_OPERATION;
    take_samples();
    gpu.running = sampler.running = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingGetCounterDataSize(CUpti_PmSampling_GetCounterDataSize_Params *p)
{
    sampler.capacity = p->maxSamples;
    sampler.metrics = p->numMetrics;
    p->counterDataSize = sizeof(Image) + p->maxSamples * sizeof(Sample);
    return CUPTI_SUCCESS;
}

CUptiResult
cuptiPmSamplingCounterDataImageInitialize(CUpti_PmSampling_CounterDataImage_Initialize_Params *p)
{
    if (p->counterDataSize != sizeof(Image) + sampler.capacity * sizeof(Sample))
        return CUPTI_ERROR_INVALID_PARAMETER;
    *(Image *)p->pCounterData = {sampler.capacity, 0};
    usleep(gpu.clearing_ms * 1000);
    gpu.cleared += sampler.capacity;
    return CUPTI_SUCCESS;
}

// It appends to the image, and loses what does not fit. An overflow lasts until it is disabled.
CUptiResult cuptiPmSamplingDecodeData(CUpti_PmSampling_DecodeData_Params *p)
{
    MAY_FAIL;
    gpu.decodes++;
    if (!sampler.overflowed && gpu.overflows > 0) {
        gpu.overflows--;
        sampler.overflowed = true;
    }
    if ((p->overflow = sampler.overflowed || (int64_t)sampler.metrics > gpu.most_counters))
        return CUPTI_ERROR_OUT_OF_MEMORY;
    take_samples();
    Image *image = (Image *)p->pCounterDataImage;
    for (Sample &sample : sampler.buffer)
        if (image->filled < image->capacity)
            image->samples[image->filled++] = sample;
    sampler.buffer.clear();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingGetCounterDataInfo(CUpti_PmSampling_GetCounterDataInfo_Params *p)
{
    const Image *image = (const Image *)p->pCounterDataImage;
    p->numTotalSamples = image->capacity;
    p->numPopulatedSamples = p->numCompletedSamples = image->filled;
    return CUPTI_SUCCESS;
}

CUptiResult
cuptiPmSamplingCounterDataGetSampleInfo(CUpti_PmSampling_CounterData_GetSampleInfo_Params *p)
{
    const Sample &sample = ((const Image *)p->pCounterDataImage)->samples[p->sampleIndex];
    p->startTimestamp = sample.start;
    p->endTimestamp = sample.end;
    return CUPTI_SUCCESS;
}

// The real CUPTI evaluates the recorded sample, which is then scaled to this one's length and load.
CUptiResult cuptiProfilerHostEvaluateToGpuValues(CUpti_Profiler_Host_EvaluateToGpuValues_Params *p)
{
    static CUpti_Profiler_Host_Initialize_Params h100 = {sizeof h100, 0,
                                                         CUPTI_PROFILER_TYPE_PM_SAMPLING, "GH100"};
    if (!h100.pHostObject)
        cuptiProfilerHostInitialize(&h100);
    static size_t size;
    static void *recording = map_file(IMAGE_FILE, &size, false);
    static auto evaluate = REAL(cuptiProfilerHostEvaluateToGpuValues);
    const Sample &sample = ((const Image *)p->pCounterDataImage)->samples[p->rangeIndex];
    auto request = *p;
    request.pHostObject = h100.pHostObject;
    request.pCounterDataImage = (const uint8_t *)recording;
    request.counterDataImageSize = size;
    request.rangeIndex = sample.recorded;
    CUptiResult result = evaluate(&request);
    for (size_t i = 0; i < p->numMetrics; i++) {
        const char *name = p->ppMetricNames[i];
        double load = strstr(name, "cycles_elapsed") ? 1 : gpu.load / 100.0;
        if (!strstr(name, "peak_sustained"))
            p->pMetricValues[i] *= load * sample.length / RECORDED_NS;
    }
    return result;
}
#endif
