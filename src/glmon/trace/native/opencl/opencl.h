// The little of OpenCL that the layer uses, so that building it needs no headers but libc's.
// tests/trace/test_headers.py checks every line against the Khronos headers.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef cl_uint cl_bool;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_command_buffer_khr *cl_command_buffer_khr;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;
struct _cl_image_format;
struct _cl_image_desc;

// As that is laid out.
typedef struct {
    cl_uint type;
    size_t sizes_and_pitches[6];
    cl_uint mip_levels, samples;
    cl_mem owner;
} ImageDescription;

#define CL_SUCCESS 0
#define CL_DEVICE_NOT_FOUND -1
#define CL_PROFILING_INFO_NOT_AVAILABLE -7
#define CL_BUILD_PROGRAM_FAILURE -11
#define CL_COMPILE_PROGRAM_FAILURE -15
#define CL_LINK_PROGRAM_FAILURE -17
#define CL_KERNEL_ARG_INFO_NOT_AVAILABLE -19
#define CL_INVALID_VALUE -30
#define CL_INVALID_DEVICE_TYPE -31
#define CL_INVALID_COMMAND_QUEUE -36
#define CL_INVALID_BUILD_OPTIONS -43
#define CL_INVALID_KERNEL_NAME -46
#define CL_INVALID_KERNEL -48
#define CL_INVALID_OPERATION -59
#define CL_INVALID_COMPILER_OPTIONS -66
#define CL_INVALID_GL_SHAREGROUP_REFERENCE_KHR -1000
#define CL_PLATFORM_NOT_FOUND_KHR -1001

#define CL_COMPLETE 0
#define CL_RUNNING 1
#define CL_QUEUED 3
#define CL_BUILD_ERROR -2

#define CL_DEVICE_TYPE_CPU 2
#define CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE 1
#define CL_QUEUE_PROFILING_ENABLE 2
#define CL_QUEUE_ON_DEVICE 4

#define CL_PLATFORM_NAME 0x0902
#define CL_DEVICE_TYPE 0x1000
#define CL_DEVICE_MAX_COMPUTE_UNITS 0x1002
#define CL_DEVICE_GLOBAL_MEM_CACHE_SIZE 0x101E
#define CL_DEVICE_LOCAL_MEM_SIZE 0x1023
#define CL_DEVICE_NAME 0x102B
#define CL_DEVICE_PLATFORM 0x1031
#define CL_DEVICE_UUID_KHR 0x106A
#define CL_DEVICE_TOPOLOGY_AMD 0x4037
#define CL_DEVICE_PCI_BUS_INFO_KHR 0x410F
#define CL_CONTEXT_DEVICES 0x1081
#define CL_QUEUE_DEVICE 0x1091
#define CL_QUEUE_PROPERTIES 0x1093
#define CL_QUEUE_PROPERTIES_ARRAY 0x1098
#define CL_MEM_SIZE 0x1102
#define CL_IMAGE_ELEMENT_SIZE 0x1111
#define CL_PROGRAM_DEVICES 0x1163
#define CL_PROGRAM_BINARY_SIZES 0x1165
#define CL_PROGRAM_BINARIES 0x1166
#define CL_PROGRAM_BUILD_STATUS 0x1181
#define CL_PROGRAM_BUILD_OPTIONS 0x1182
#define CL_PROGRAM_BUILD_LOG 0x1183
#define CL_KERNEL_FUNCTION_NAME 0x1190
#define CL_KERNEL_PROGRAM 0x1194
#define CL_KERNEL_WORK_GROUP_SIZE 0x11B0
#define CL_KERNEL_LOCAL_MEM_SIZE 0x11B2
#define CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE 0x11B3
#define CL_KERNEL_PRIVATE_MEM_SIZE 0x11B4
#define CL_KERNEL_SPILL_MEM_SIZE_INTEL 0x4109
#define KERNEL_REGISTER_COUNT_INTEL 0x425B // Of cl_intel_maximum_registers, which Khronos lacks.
#define CL_EVENT_COMMAND_QUEUE 0x11D0
#define CL_EVENT_COMMAND_EXECUTION_STATUS 0x11D3
#define CL_PROFILING_COMMAND_QUEUED 0x1280
#define CL_PROFILING_COMMAND_START 0x1282
#define CL_PROFILING_COMMAND_END 0x1283
#define CL_LAYER_API_VERSION 0x4240
#define CL_LAYER_NAME 0x4241
#define CL_LAYER_API_VERSION_100 100

// An entry of a loader's dispatch table.
typedef void (*Function)(void);
typedef void (*BuildCallback)(cl_program, void *);

// Parameters that many calls share, and the arguments that pass them on.
#define EVENT_PARAMETERS cl_uint wait_count, const cl_event *wait_list, cl_event *event
#define EVENT_ARGUMENTS wait_count, wait_list, event
#define INFO_PARAMETERS cl_uint what, size_t size, void *value, size_t *size_out
#define INFO_ARGUMENTS what, size, value, size_out

#define UNWRAP(...) __VA_ARGS__
