// What the tracer uses of NVIDIA's driver and of CUPTI, declared here so that it builds with no
// toolkit. A test checks all of it against the headers of CUDA 12 and 13. A structure may be only
// the start of NVIDIA's, and the fields that are called `skipped` are never read.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_DEINITIALIZED = 4,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_NOT_FOUND = 500,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_ILLEGAL_ADDRESS = 700,
    CUDA_ERROR_LAUNCH_TIMEOUT = 702,
    CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED = 704,
    CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
    CUDA_ERROR_ASSERT = 710,
    CUDA_ERROR_HARDWARE_STACK_ERROR = 714,
    CUDA_ERROR_LAUNCH_FAILED = 719,
    CUDA_ERROR_NOT_SUPPORTED = 801,

    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_ATTRIBUTE_PCI_BUS_ID = 33,
    CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID = 34,
    CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
    CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID = 50,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
    CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES = 3,
    CU_FUNC_ATTRIBUTE_NUM_REGS = 4,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    CU_MEMORYTYPE_HOST = 1,
    CU_MEMORYTYPE_DEVICE = 2,
    CU_MEMORYTYPE_UNIFIED = 4,
    CU_MEMCPY_OPERAND_TYPE_POINTER = 1,
    CU_MEM_LOCATION_TYPE_DEVICE = 1,
    CU_STREAM_NON_BLOCKING = 1,
    CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    CU_GRAPH_NODE_TYPE_KERNEL = 0,
    CU_GRAPH_NODE_TYPE_MEMCPY = 1,
    CU_GRAPH_NODE_TYPE_MEMSET = 2,
    CU_GRAPH_NODE_TYPE_HOST = 3,
    CU_GRAPH_NODE_TYPE_GRAPH = 4,
    CU_GRAPH_NODE_TYPE_WAIT_EVENT = 6,
    CU_GRAPH_NODE_TYPE_CONDITIONAL = 13,
    CU_AD_FORMAT_UNSIGNED_INT16 = 2,
    CU_AD_FORMAT_UNSIGNED_INT32 = 3,
    CU_AD_FORMAT_SIGNED_INT16 = 9,
    CU_AD_FORMAT_SIGNED_INT32 = 10,
    CU_AD_FORMAT_HALF = 16,
    CU_AD_FORMAT_FLOAT = 32,

    CUPTI_SUCCESS = 0,
    CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED = 39,
    CUPTI_CB_DOMAIN_DRIVER_API = 1,
    CUPTI_CB_DOMAIN_RESOURCE = 3,
    CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING = 2,
    CUPTI_API_ENTER = 0,
    CUPTI_ACTIVITY_KIND_MEMCPY = 1,
    CUPTI_ACTIVITY_KIND_MEMSET = 2,
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL = 10,
    CUPTI_ACTIVITY_KIND_MEMCPY2 = 22,
    CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER = 5,
    CUPTI_ACTIVITY_FLAG_FLUSH_FORCED = 1,
};

#define CU_STREAM_LEGACY ((void *)1)
#define CU_STREAM_PER_THREAD ((void *)2)

// The driver's.

// How several structures go on.
typedef struct {
    uint32_t grid[3], block[3], shared_bytes;
} Shape;

// cuLaunchKernel_params, cuLaunchCooperativeKernel_params and CUDA_LAUNCH_PARAMS.
typedef struct {
    void *function;
    Shape shape;
    void *stream;
} Launch;

// CUlaunchAttribute.
typedef struct {
    uint32_t id;
    _Alignas(8) int32_t value;
    char skipped[60];
} LaunchAttribute;

// CUlaunchConfig.
typedef struct {
    Shape shape;
    void *stream;
    const LaunchAttribute *attributes;
    uint32_t attribute_count;
} LaunchConfig;

// CUDA_KERNEL_NODE_PARAMS_v2, whole. Version 1 ends before `kernel`.
typedef struct {
    void *function;
    Shape shape;
    void *skipped[2];
    void *kernel, *context;
} KernelNode;

// Each side of a CUDA_MEMCPY2D goes on so, and each of a CUDA_MEMCPY3D.
typedef struct {
    uint32_t memory_type;
    const void *host, *device;
} CopySide;

// CUDA_MEMCPY2D.
typedef struct {
    size_t skipped_1[2];
    CopySide from;
    size_t skipped_2[4];
    CopySide to;
    size_t skipped_3[2];
    size_t width_bytes, height;
} Copy2D;

// CUDA_MEMCPY3D and CUDA_MEMCPY3D_PEER, whole.
typedef struct {
    size_t skipped_1[4];
    CopySide from;
    size_t skipped_2[8];
    CopySide to;
    size_t skipped_3[4];
    size_t width_bytes, height, depth;
} Copy3D;

// CUmemcpy3DOperand, whole.
typedef struct {
    uint32_t type;
    const void *pointer;
    size_t skipped[3];
} CopyOperand;

// CUDA_MEMCPY3D_BATCH_OP, whole.
typedef struct {
    CopyOperand from, to;
    size_t width, height, depth;
    uint32_t skipped[2];
} BatchedCopy3D;

// CUDA_MEMSET_NODE_PARAMS, whole.
typedef struct {
    size_t skipped_1[2];
    uint32_t skipped_2, element_bytes;
    size_t width, height;
} SetNode;

// CUgraphNodeParams.
typedef struct {
    uint32_t type, skipped[3];
    union {
        KernelNode kernel;
        struct {
            size_t skipped[2];
            Copy3D what;
        } copy;
        SetNode set;
        void *child;
    };
} AnyNode;

// CUDA_ARRAY_DESCRIPTOR and CUDA_ARRAY3D_DESCRIPTOR.
typedef struct {
    size_t width, height;
    uint32_t format, channels;
} Array2D;

typedef struct {
    size_t width, height, depth;
    uint32_t format, channels;
} Array3D;

// CUmemAllocationProp.
typedef struct {
    uint32_t skipped[2], location_type;
} AllocationProperties;

// CUPTI's.

// CUpti_CallbackData.
typedef struct {
    uint32_t site;
    const char *skipped_1;
    void *const *arguments;
    const int *result;
    const char *kernel_name;
    void *context;
    uint32_t context_id;
    void *skipped_2;
    uint32_t correlation;
} CallData;

// CUpti_ResourceData.
typedef struct {
    void *context;
} ResourceData;

// CUpti_ActivityKernel9 and later.
typedef struct {
    uint32_t kind, skipped_1[3];
    uint64_t start, end;
    uint32_t skipped_2[5];
    uint32_t grid[3];
    uint32_t skipped_3[7];
    uint32_t correlation;
    uint64_t skipped_4;
    const char *name;
} KernelRecord;

// CUpti_ActivityMemcpy5 and CUpti_ActivityMemset4, and later. In CUpti_ActivityMemcpyPtoP4 and
// later the correlation is further on.
typedef struct {
    uint32_t kind, skipped_1;
    uint64_t bytes, start, end;
    uint32_t skipped_2[3];
    uint32_t correlation;
    uint32_t skipped_3[3];
    uint32_t peer_correlation;
} TransferRecord;

typedef void (*Callback)(void *unused, uint32_t domain, uint32_t id, const void *data);
typedef void (*BufferWanted)(uint8_t **buffer, size_t *size, size_t *most_records);
typedef void (*BufferFilled)(void *context, uint32_t stream, uint8_t *buffer, size_t size,
                             size_t filled);
