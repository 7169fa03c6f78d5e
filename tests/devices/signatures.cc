// Compiles only if each function type and constant that the header declares agrees with the vendor's own
// header. One vendor at a time, since CUDA's and HIP's clash: -DSTAGETIMER_CUDA, -DCHECK_HIP or neither.
#include "stagetimer.h"
#include <type_traits>

// A type as the calling convention sees it: a handle is a void *, and an enumeration an int.
template <typename T>
struct plain : std::conditional<std::is_enum<T>::value && sizeof(T) == sizeof(int), int, T> {};
template <> struct plain<void> { using type = void; };
template <typename T> struct plain<const T> : std::add_const<typename plain<T>::type> {};
template <typename T> using opaque = std::conditional_t<std::is_const<T>::value, const void, void>;
template <typename T>
struct plain<T *>
    : std::add_pointer<typename plain<std::conditional_t<std::is_class<T>::value, opaque<T>, T>>::type> {};
template <typename Result, typename... Parameters> struct plain<Result(Parameters...)> {
    using type = typename plain<Result>::type(typename plain<Parameters>::type...);
};

#define SAME_TYPE(ours, theirs)                                                                              \
    static_assert(std::is_same<decltype(ours), plain<decltype(theirs)>::type *>::value, #theirs)
#define SAME_VALUE(ours, theirs) static_assert(static_cast<long>(ours) == static_cast<long>(theirs), #theirs)

#define SAME_FIELD(our_type, ours, their_type, theirs)                                                       \
    static_assert(offsetof(our_type, ours) == offsetof(their_type, theirs) &&                                \
                      sizeof(our_type::ours) == sizeof(their_type::theirs),                                  \
                  #their_type "::" #theirs)

#if defined(STAGETIMER_CUDA)
#include <cuda.h>
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_version.h>
#include <cuda_profiler_api.h> // conflicts with the header's own declarations, if they differ
#define API(name) cuda##name
SAME_VALUE(STAGETIMER_GPU_UNLOADING_, cudaErrorCudartUnloading);
SAME_VALUE(STAGETIMER_GPU_NO_MEMORY_, cudaErrorMemoryAllocation);
SAME_TYPE(stagetimer_cu_calls_::current, cuCtxGetCurrent);
SAME_TYPE(stagetimer_cu_calls_::push, cuCtxPushCurrent_v2);
SAME_TYPE(stagetimer_cu_calls_::pop, cuCtxPopCurrent_v2);
SAME_TYPE(stagetimer_cu_calls_::is_capturing, cuStreamIsCapturing);
SAME_TYPE(stagetimer_cu_calls_::context_of, cuStreamGetCtx);
SAME_TYPE(stagetimer_cu_calls_::primary_state, cuDevicePrimaryCtxGetState);
SAME_TYPE(stagetimer_cu_calls_::retain_primary, cuDevicePrimaryCtxRetain);
SAME_TYPE(stagetimer_cu_calls_::release_primary, cuDevicePrimaryCtxRelease_v2);

SAME_TYPE(stagetimer_cupti_calls_::version, cuptiGetVersion);
SAME_TYPE(stagetimer_cupti_calls_::now, cuptiGetTimestamp);
SAME_TYPE(stagetimer_cupti_calls_::subscribe, cuptiSubscribe);
SAME_TYPE(stagetimer_cupti_calls_::unsubscribe, cuptiUnsubscribe);
SAME_TYPE(stagetimer_cupti_calls_::enable_domain, cuptiEnableDomain);
SAME_TYPE(stagetimer_cupti_calls_::register_buffers, cuptiActivityRegisterCallbacks);
SAME_TYPE(stagetimer_cupti_calls_::enable, cuptiActivityEnable);
SAME_TYPE(stagetimer_cupti_calls_::disable, cuptiActivityDisable);
SAME_TYPE(stagetimer_cupti_calls_::flush, cuptiActivityFlushAll);
SAME_TYPE(stagetimer_cupti_calls_::next_record, cuptiActivityGetNextRecord);
SAME_TYPE(stagetimer_cupti_calls_::dropped, cuptiActivityGetNumDroppedRecords);
#if CUPTI_API_VERSION >= 130200
SAME_TYPE(stagetimer_cupti_calls_::enabled_kinds, cuptiActivityGetEnabledKinds);
#endif
SAME_VALUE(STAGETIMER_CUPTI_FINISHED_, CUPTI_ERROR_MAX_LIMIT_REACHED);
SAME_VALUE(STAGETIMER_CUPTI_DRIVER_, CUPTI_CB_DOMAIN_DRIVER_API);
SAME_VALUE(STAGETIMER_CUPTI_RUNTIME_, CUPTI_CB_DOMAIN_RUNTIME_API);
SAME_VALUE(STAGETIMER_CUPTI_TAKEN_, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
SAME_VALUE(0, CUPTI_API_ENTER);
SAME_VALUE(1, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
SAME_FIELD(stagetimer_cupti_call_, has_returned, CUpti_CallbackData, callbackSite);
SAME_FIELD(stagetimer_cupti_call_, function, CUpti_CallbackData, functionName);
SAME_FIELD(stagetimer_cupti_call_, correlation, CUpti_CallbackData, correlationId);
#elif defined(CHECK_HIP)
#include <hip/hip_runtime_api.h>
#include <hsa/hsa.h>
#define API(name) hip##name
SAME_VALUE(STAGETIMER_GPU_UNLOADING_, hipErrorDeinitialized);
SAME_TYPE(stagetimer_hip_calls_::device_of, hipGetStreamDeviceId);
SAME_TYPE(stagetimer_hip_calls_::set_device, hipSetDevice);
SAME_TYPE(stagetimer_hip_calls_::hsa_info, hsa_system_get_info);
SAME_VALUE(0, HSA_SYSTEM_INFO_VERSION_MAJOR);
SAME_VALUE(STAGETIMER_GPU_NO_MEMORY_, hipErrorOutOfMemory);
#endif

#ifdef API
SAME_TYPE(stagetimer_gpu_::peek_error, API(PeekAtLastError));
SAME_TYPE(stagetimer_gpu_::take_error, API(GetLastError));
SAME_TYPE(stagetimer_gpu_::exchange_mode, API(ThreadExchangeStreamCaptureMode));
SAME_TYPE(stagetimer_gpu_::count_devices, API(GetDeviceCount));
SAME_TYPE(stagetimer_gpu_::get_device, API(GetDevice));
SAME_TYPE(stagetimer_gpu_::sync_device, API(DeviceSynchronize));
SAME_TYPE(stagetimer_gpu_::sync_stream, API(StreamSynchronize));
SAME_TYPE(stagetimer_gpu_::is_capturing, API(StreamIsCapturing));
SAME_TYPE(stagetimer_gpu_::create, API(EventCreateWithFlags));
SAME_TYPE(stagetimer_gpu_::record, API(EventRecord));
SAME_TYPE(stagetimer_gpu_::query, API(EventQuery));
SAME_TYPE(stagetimer_gpu_::wait, API(EventSynchronize));
SAME_TYPE(stagetimer_gpu_::elapsed, API(EventElapsedTime));
SAME_TYPE(stagetimer_gpu_::destroy, API(EventDestroy));
SAME_TYPE(stagetimer_gpu_::memory, API(MemGetInfo));
SAME_VALUE(0, API(StreamCaptureStatusNone));
SAME_VALUE(0, API(EventDefault));
SAME_VALUE(STAGETIMER_GPU_RELAXED_, API(StreamCaptureModeRelaxed));
SAME_VALUE(STAGETIMER_GPU_NO_DRIVER_, API(ErrorInsufficientDriver));
SAME_VALUE(STAGETIMER_GPU_NO_DEVICE_, API(ErrorNoDevice));
SAME_VALUE(STAGETIMER_GPU_IN_CAPTURE_, API(ErrorStreamCaptureUnsupported));
SAME_VALUE(STAGETIMER_GPU_NOT_READY_, API(ErrorNotReady));
SAME_VALUE(STAGETIMER_GPU_IMPLICIT_, API(ErrorStreamCaptureImplicit));
#else
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <level_zero/ze_api.h>
SAME_TYPE(stagetimer_cl_calls_::finish, clFinish);
SAME_TYPE(stagetimer_cl_calls_::flush, clFlush);
SAME_TYPE(stagetimer_cl_calls_::queue_info, clGetCommandQueueInfo);
SAME_TYPE(stagetimer_cl_calls_::mark, clEnqueueMarkerWithWaitList);
SAME_TYPE(stagetimer_cl_calls_::wait, clWaitForEvents);
SAME_TYPE(stagetimer_cl_calls_::event_info, clGetEventInfo);
SAME_TYPE(stagetimer_cl_calls_::event_time, clGetEventProfilingInfo);
SAME_TYPE(stagetimer_cl_calls_::release, clReleaseEvent);
SAME_VALUE(0, CL_COMPLETE);
SAME_VALUE(STAGETIMER_CL_OUT_OF_ORDER_, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
SAME_VALUE(STAGETIMER_CL_PROFILING_, CL_QUEUE_PROFILING_ENABLE);
SAME_VALUE(STAGETIMER_CL_PROPERTIES_, CL_QUEUE_PROPERTIES);
SAME_VALUE(STAGETIMER_CL_STATUS_, CL_EVENT_COMMAND_EXECUTION_STATUS);
SAME_VALUE(STAGETIMER_CL_END_, CL_PROFILING_COMMAND_END);
SAME_TYPE(stagetimer_ze_calls_::sync_queue, zeCommandQueueSynchronize);
SAME_TYPE(stagetimer_ze_events_calls_::properties, zeDeviceGetProperties);
SAME_TYPE(stagetimer_ze_events_calls_::allocate, zeMemAllocHost);
SAME_TYPE(stagetimer_ze_events_calls_::free_memory, zeMemFree);
SAME_TYPE(stagetimer_ze_events_calls_::create_pool, zeEventPoolCreate);
SAME_TYPE(stagetimer_ze_events_calls_::destroy_pool, zeEventPoolDestroy);
SAME_TYPE(stagetimer_ze_events_calls_::create, zeEventCreate);
SAME_TYPE(stagetimer_ze_events_calls_::destroy, zeEventDestroy);
SAME_TYPE(stagetimer_ze_events_calls_::reset, zeEventHostReset);
SAME_TYPE(stagetimer_ze_events_calls_::wait, zeEventHostSynchronize);
SAME_TYPE(stagetimer_ze_events_calls_::barrier, zeCommandListAppendBarrier);
SAME_TYPE(stagetimer_ze_events_calls_::stamp, zeCommandListAppendWriteGlobalTimestamp);
SAME_VALUE(STAGETIMER_ZE_NOT_READY_, ZE_RESULT_NOT_READY);
SAME_VALUE(STAGETIMER_ZE_NO_MEMORY_, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
SAME_VALUE(STAGETIMER_ZE_HOST_VISIBLE_, ZE_EVENT_POOL_FLAG_HOST_VISIBLE);
SAME_VALUE(STAGETIMER_ZE_HOST_SCOPE_, ZE_EVENT_SCOPE_FLAG_HOST);
SAME_VALUE(STAGETIMER_ZE_POOL_, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
SAME_VALUE(STAGETIMER_ZE_EVENT_, ZE_STRUCTURE_TYPE_EVENT_DESC);
SAME_VALUE(STAGETIMER_ZE_HOST_MEMORY_, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
SAME_VALUE(STAGETIMER_ZE_PROPERTIES_, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2);
SAME_FIELD(stagetimer_ze_desc_, values[0], ze_host_mem_alloc_desc_t, flags);
SAME_FIELD(stagetimer_ze_desc_, values[0], ze_event_pool_desc_t, flags);
SAME_FIELD(stagetimer_ze_desc_, values[1], ze_event_pool_desc_t, count);
SAME_FIELD(stagetimer_ze_desc_, values[0], ze_event_desc_t, index);
SAME_FIELD(stagetimer_ze_desc_, values[1], ze_event_desc_t, signal);
SAME_FIELD(stagetimer_ze_desc_, values[2], ze_event_desc_t, wait);
SAME_FIELD(stagetimer_ze_properties_, cycles_a_second, ze_device_properties_t, timerResolution);
SAME_FIELD(stagetimer_ze_properties_, valid_bits, ze_device_properties_t, timestampValidBits);
SAME_VALUE(sizeof(stagetimer_ze_properties_), sizeof(ze_device_properties_t));
#ifdef HAS_LIST_CONTEXT
SAME_TYPE(stagetimer_ze_events_calls_::context_of, zeCommandListGetContextHandle);
SAME_TYPE(stagetimer_ze_events_calls_::device_of, zeCommandListGetDeviceHandle);
#endif
#ifdef HAS_LIST_SYNC
SAME_TYPE(stagetimer_ze_calls_::sync_list, zeCommandListHostSynchronize);
#endif
#endif
