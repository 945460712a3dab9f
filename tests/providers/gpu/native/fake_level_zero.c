/* A Level Zero driver with one GPU, for the real loader. It behaves as Intel's source does.
 *
 * Its clock is the host's, until a test sets `fake_now_ns`. FAKE_* variables shape it. In even
 * tenths of a second the GPU reads 100 bytes a nanosecond and writes 25, with its units 40% active
 * and itself 80% busy. In odd tenths it idles.
 */
#include <level_zero/ze_ddi.h>
#include <level_zero/zes_ddi.h>
#include <level_zero/zet_ddi.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define TENTH 100000000
#define REPORT_SIZE 256
#define METRICS 8
#define HANDLE(number) ((void *)(uintptr_t)(number))

uint64_t fake_now_ns;
/* Contexts, activated groups and streamers that are yet to be released. */
int fake_held;
/* Whether zeInit, or zesInit, has started each part. */
static bool metrics_on, legacy_sysman_on, sysman_on;
static uint64_t period_ns, capacity, reported_ns, saved_ns;

enum { DRIVER = 1, DEVICE, SYSMAN_DEVICE, STALLS, FOR_QUERIES, FOR_STREAMS, OTHER };

static const char *text(const char *name, const char *usual)
{
    return getenv(name) ? getenv(name) : usual;
}

static uint64_t number(const char *name, uint64_t usual)
{
    return getenv(name) ? strtoull(getenv(name), NULL, 0) : usual;
}

/* FAKE_FAIL names a function that gives FAKE_CODE. */
#define MAY_FAIL                                                                                   \
    if (!strcmp(text("FAKE_FAIL", ""), __func__))                                                  \
    return number("FAKE_CODE", ZE_RESULT_ERROR_UNKNOWN)

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return fake_now_ns ? fake_now_ns : now.tv_sec * 1000000000ull + now.tv_nsec;
}

static uint64_t worked_ns(uint64_t time_ns)
{
    uint64_t within = time_ns % (2 * TENTH);
    return time_ns / (2 * TENTH) * TENTH + (within < TENTH ? within : TENTH);
}

static uint64_t ticks(uint64_t time_ns, uint64_t hertz)
{
    return (__uint128_t)(time_ns + number("FAKE_EPOCH_NS", 777000123456)) * hertz / 1000000000;
}

static ze_result_t list(uint32_t *count, void *handles, uint32_t length, int first)
{
    for (uint32_t i = 0; *count && i < length; i++)
        ((void **)handles)[i] = HANDLE(first + i);
    *count = length;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t init(ze_init_flags_t flags)
{
    MAY_FAIL;
    metrics_on = number("ZET_ENABLE_METRICS", 0);
    legacy_sysman_on = number("ZES_ENABLE_SYSMAN", 0);
    return metrics_on && getenv("FAKE_LACKS") ? ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE : 0;
}

static ze_result_t get_drivers(uint32_t *count, ze_driver_handle_t *drivers)
{
    return list(count, drivers, 1, DRIVER);
}

/* Newer loaders ask for these two. */
static ze_result_t describe_driver(ze_driver_handle_t driver, ze_driver_properties_t *out)
{
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_extensions(ze_driver_handle_t driver, uint32_t *count,
                                  ze_driver_extension_properties_t *out)
{
    return list(count, out, 0, OTHER);
}

static ze_result_t get_devices(ze_driver_handle_t driver, uint32_t *count, ze_device_handle_t *out)
{
    return list(count, out, !getenv("ZE_AFFINITY_MASK"), DEVICE);
}

static ze_result_t get_tiles(ze_device_handle_t device, uint32_t *count, ze_device_handle_t *tiles)
{
    bool whole = !strcmp(text("ZE_FLAT_DEVICE_HIERARCHY", "FLAT"), "COMPOSITE");
    return list(count, tiles, whole ? number("FAKE_TILES", 0) : 0, OTHER);
}

static ze_result_t describe_device(ze_device_handle_t device, ze_device_properties_t *out)
{
    out->timerResolution = out->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 ? 19199999 : 52;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t locate(ze_device_handle_t device, ze_pci_ext_properties_t *out)
{
    out->address = (ze_pci_address_ext_t){0, 0x3a, 0, 0};
    return ZE_RESULT_SUCCESS;
}

static ze_result_t read_clocks(ze_device_handle_t device, uint64_t *host, uint64_t *own)
{
    *host = 1;
    *own = ticks(now_ns() + number("FAKE_SKEW_NS", 0), 19200000) % (1ull << 36);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t create_context(ze_driver_handle_t driver, const ze_context_desc_t *wish,
                                  ze_context_handle_t *context)
{
    *context = HANDLE(OTHER);
    fake_held++;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t destroy_context(ze_context_handle_t context)
{
    fake_held--;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_groups(zet_device_handle_t device, uint32_t *count,
                              zet_metric_group_handle_t *groups)
{
    MAY_FAIL;
    return list(count, groups, metrics_on ? number("FAKE_GROUPS", 3) : 0, STALLS);
}

static ze_result_t describe_group(zet_metric_group_handle_t group,
                                  zet_metric_group_properties_t *out)
{
    strcpy(out->name, group == HANDLE(STALLS) ? "EuStallSampling" : "ComputeBasic");
    out->samplingType = group == HANDLE(FOR_QUERIES)
                            ? ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_EVENT_BASED
                            : ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED;
    out->metricCount = METRICS;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_metrics(zet_metric_group_handle_t group, uint32_t *count,
                               zet_metric_handle_t *metrics)
{
    return list(count, metrics, METRICS, OTHER);
}

static ze_result_t describe_metric(zet_metric_handle_t metric, zet_metric_properties_t *out)
{
    const char *bytes = text("FAKE_UNIT", "bytes");
    const char *metrics[METRICS][2] = {
        {"GpuTime", "ns"},
        {"GpuCoreClocks", "cycles"},
        {text("FAKE_BUSY", "GpuBusy"), "percent"},
        {text("FAKE_ACTIVE", "EuActive"), "percent"},
        {text("FAKE_WRITE", "GtiWriteThroughput"), bytes},
        {text("FAKE_READ", "GtiReadThroughput"), bytes},
        {"QueryBeginTime", "ns"},
        {"ReportReason", ""},
    };
    uintptr_t place = (uintptr_t)metric - OTHER;
    strcpy(out->name, metrics[place][0]);
    strcpy(out->resultUnits, metrics[place][1]);
    out->resultType = place == 2 || place == 3 ? ZET_VALUE_TYPE_FLOAT32 : ZET_VALUE_TYPE_UINT64;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t activate(zet_context_handle_t context, zet_device_handle_t device,
                            uint32_t count, zet_metric_group_handle_t *groups)
{
    fake_held += count ? 1 : -1;
    return count && groups[0] != HANDLE(FOR_STREAMS) ? ZE_RESULT_ERROR_INVALID_ARGUMENT : 0;
}

static ze_result_t open_streamer(zet_context_handle_t context, zet_device_handle_t device,
                                 zet_metric_group_handle_t group, zet_metric_streamer_desc_t *wish,
                                 ze_event_handle_t event, zet_metric_streamer_handle_t *streamer)
{
    MAY_FAIL;
    if (fake_held != 2)
        return ZE_RESULT_NOT_READY;
    for (period_ns = 625; 2 * period_ns <= wish->samplingPeriod;)
        period_ns *= 2;
    period_ns = number("FAKE_PERIOD_NS", period_ns);
    capacity = number("FAKE_CAPACITY", 2 * wish->notifyEveryNReports);
    reported_ns = now_ns();
    *streamer = HANDLE(OTHER);
    fake_held++;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t close_streamer(zet_metric_streamer_handle_t streamer)
{
    fake_held--;
    return ZE_RESULT_SUCCESS;
}

/* A raw report holds the time at which it was taken. */
static ze_result_t read_data(zet_metric_streamer_handle_t streamer, uint32_t most, size_t *size,
                             uint8_t *raw)
{
    if (!*size) {
        *size = (most < capacity ? most : capacity) * REPORT_SIZE;
        return ZE_RESULT_SUCCESS;
    }
    MAY_FAIL;
    uint64_t waiting = (now_ns() - reported_ns) / period_ns, count = *size / REPORT_SIZE;
    if (waiting > capacity) {
        reported_ns += waiting * period_ns;
        memset(raw, 0xff, *size);
        return ZE_RESULT_WARNING_DROPPED_DATA;
    }
    count = waiting < count ? waiting : count;
    for (uint64_t i = 0; i < count; i++) {
        reported_ns += period_ns;
        memcpy(raw + i * REPORT_SIZE, &reported_ns, sizeof reported_ns);
    }
    *size = count * REPORT_SIZE;
    return ZE_RESULT_SUCCESS;
}

static zet_typed_value_t whole(uint64_t value)
{
    return (zet_typed_value_t){ZET_VALUE_TYPE_UINT64, {.ui64 = value}};
}

static zet_typed_value_t share(float value)
{
    return (zet_typed_value_t){ZET_VALUE_TYPE_FLOAT32, {.fp32 = value}};
}

static ze_result_t calculate(zet_metric_group_handle_t group,
                             zet_metric_group_calculation_type_t type, size_t size,
                             const uint8_t *raw, uint32_t *count, zet_typed_value_t *values)
{
    if (!size)
        return ZE_RESULT_NOT_READY;
    if (!*count) {
        *count = size / REPORT_SIZE * METRICS;
        return ZE_RESULT_SUCCESS;
    }
    *count = 0;
    uint64_t hertz = number("FAKE_STAMP_HERTZ", 19200000), bits = number("FAKE_STAMP_BITS", 32);
    for (uint64_t at = 0, end_ns; at < size; at += REPORT_SIZE, saved_ns = end_ns) {
        memcpy(&end_ns, raw + at, sizeof end_ns);
        if (!saved_ns)
            continue;
        uint64_t length = end_ns - saved_ns, worked = worked_ns(end_ns) - worked_ns(saved_ns);
        uint64_t stamp = (__uint128_t)(ticks(end_ns, hertz) % (1ull << bits)) * 1000000000 / hertz;
        zet_typed_value_t row[METRICS] = {
            whole(length),
            whole(2 * length),
            share(80.0 * worked / length),
            share(40.0 * worked / length),
            whole(25 * worked),
            whole(100 * worked),
            whole(stamp),
            whole(1),
        };
        memcpy(values + *count, row, sizeof row);
        *count += METRICS;
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_modules(zes_device_handle_t device, uint32_t *count, zes_mem_handle_t *out)
{
    bool started = device == HANDLE(DEVICE) ? legacy_sysman_on : sysman_on;
    return started ? list(count, out, number("FAKE_MODULES", 0), OTHER)
                   : ZE_RESULT_ERROR_UNINITIALIZED;
}

/* Each module has the whole of the GPU's traffic. */
static ze_result_t read_totals(zes_mem_handle_t module, zes_mem_bandwidth_t *out)
{
    MAY_FAIL;
    uint64_t worked = worked_ns(now_ns()), wrap = number("FAKE_WRAP", UINT64_MAX);
    *out = (zes_mem_bandwidth_t){100 * worked % wrap, 25 * worked % wrap, 0, 0};
    return ZE_RESULT_SUCCESS;
}

static ze_result_t locate_by_sysman(zes_device_handle_t device, zes_pci_properties_t *out)
{
    *out = (zes_pci_properties_t){.address = {0, 0x3a, 0, 0}};
    return ZE_RESULT_SUCCESS;
}

/* What a loader of version 1.5 or later adds, under names that the test gives to such a one. */
ze_result_t start_sysman(uint32_t flags)
{
    sysman_on = !legacy_sysman_on;
    return sysman_on ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_UNINITIALIZED;
}

ze_result_t get_sysman_drivers(uint32_t *count, zes_driver_handle_t *drivers)
{
    return list(count, drivers, 1, DRIVER);
}

ze_result_t get_sysman_devices(zes_driver_handle_t driver, uint32_t *count,
                               zes_device_handle_t *devices)
{
    return list(count, devices, 1, SYSMAN_DEVICE);
}

#define TABLE(function, type, ...)                                                                 \
    ze_result_t function##ProcAddrTable(ze_api_version_t version, type##_dditable_t *table)        \
    {                                                                                              \
        *table = (type##_dditable_t){__VA_ARGS__};                                                 \
        return ZE_RESULT_SUCCESS;                                                                  \
    }

TABLE(zeGetGlobal, ze_global, .pfnInit = init)
TABLE(zeGetDriver, ze_driver, .pfnGet = get_drivers, .pfnGetProperties = describe_driver,
      .pfnGetExtensionProperties = get_extensions)
TABLE(zeGetDevice, ze_device, .pfnGet = get_devices, .pfnGetSubDevices = get_tiles,
      .pfnGetProperties = describe_device, .pfnPciGetPropertiesExt = locate,
      .pfnGetGlobalTimestamps = read_clocks)
TABLE(zeGetContext, ze_context, .pfnCreate = create_context, .pfnDestroy = destroy_context)
TABLE(zetGetContext, zet_context, .pfnActivateMetricGroups = activate)
TABLE(zetGetMetricGroup, zet_metric_group, .pfnGet = get_groups, .pfnGetProperties = describe_group,
      .pfnCalculateMetricValues = calculate)
TABLE(zetGetMetric, zet_metric, .pfnGet = get_metrics, .pfnGetProperties = describe_metric)
TABLE(zetGetMetricStreamer, zet_metric_streamer, .pfnOpen = open_streamer,
      .pfnClose = close_streamer, .pfnReadData = read_data)
TABLE(zesGetMemory, zes_memory, .pfnGetBandwidth = read_totals)
#ifdef HEADERS_HAVE_ZES_INIT
TABLE(zesGetGlobal, zes_global, .pfnInit = start_sysman)
TABLE(zesGetDriver, zes_driver, .pfnGet = get_sysman_drivers)
TABLE(zesGetDevice, zes_device, .pfnEnumMemoryModules = get_modules,
      .pfnPciGetProperties = locate_by_sysman, .pfnGet = get_sysman_devices)
#else
TABLE(zesGetDevice, zes_device, .pfnEnumMemoryModules = get_modules,
      .pfnPciGetProperties = locate_by_sysman)
#endif
