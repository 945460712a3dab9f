// Stands in for libnvidia-ml.so.1 on a host with one busy GPU.
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <string.h>

struct pci_info {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

static int gpu;

int nvmlInitWithFlags(unsigned flags)
{
    return 0;
}
int nvmlShutdown(void)
{
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = 1;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle)
{
    *handle = &gpu;
    return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, void **handle)
{
    return nvmlDeviceGetHandleByIndex_v2(0, handle);
}

int nvmlDeviceGetPciInfo_v3(void *handle, struct pci_info *info)
{
    *info = (struct pci_info){.bus = 0xfe, .device_id = 0x233510de, .bus_id = "00000000:FE:00.0"};
    return 0;
}

int nvmlDeviceGetName(void *handle, char *name, unsigned size)
{
    strncpy(name, "Stand-in GPU", size);
    return 0;
}

int nvmlDeviceGetUtilizationRates(void *handle, unsigned *rates)
{
    rates[0] = 73;
    return 0;
}

int nvmlDeviceGetArchitecture(void *handle, unsigned *architecture)
{
    *architecture = 9;
    return 0;
}
