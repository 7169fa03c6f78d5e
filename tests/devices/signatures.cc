// Compiles only if each function type and constant that the header declares agrees with the vendor's own
// header. One vendor at a time, since CUDA's and HIP's clash: -DSTAGETIMER_CUDA, -DCHECK_HIP or neither.
#include "stagetimer.h"
#include <type_traits>

// A type as the calling convention sees it: a handle is a void *, and an enumeration an int.
template <typename T>
struct plain : std::conditional<std::is_enum<T>::value && sizeof(T) == sizeof(int), int, T> {};
template <> struct plain<void> { using type = void; };
template <typename T> struct plain<const T> : std::add_const<typename plain<T>::type> {};
template <typename T>
struct plain<T *>
    : std::add_pointer<typename plain<std::conditional_t<std::is_class<T>::value, void, T>>::type> {};
template <typename Result, typename... Parameters> struct plain<Result(Parameters...)> {
    using type = typename plain<Result>::type(typename plain<Parameters>::type...);
};

#define SAME_TYPE(ours, theirs)                                                                              \
    static_assert(std::is_same<decltype(ours), plain<decltype(theirs)>::type *>::value, #theirs)
#define SAME_VALUE(ours, theirs) static_assert(static_cast<long>(ours) == static_cast<long>(theirs), #theirs)

#if defined(STAGETIMER_CUDA)
#include <cuda_profiler_api.h> // conflicts with the header's own declarations, if they differ
#define API(name) cuda##name
SAME_VALUE(STAGETIMER_GPU_UNLOADING_, cudaErrorCudartUnloading);
#elif defined(CHECK_HIP)
#include <hip/hip_runtime_api.h>
#define API(name) hip##name
SAME_VALUE(STAGETIMER_GPU_UNLOADING_, hipErrorDeinitialized);
SAME_TYPE(stagetimer_gpu_calls_::device_of, hipGetStreamDeviceId);
#endif

#ifdef API
SAME_TYPE(stagetimer_gpu_calls_::peek_error, API(PeekAtLastError));
SAME_TYPE(stagetimer_gpu_calls_::take_error, API(GetLastError));
SAME_TYPE(stagetimer_gpu_calls_::exchange_mode, API(ThreadExchangeStreamCaptureMode));
SAME_TYPE(stagetimer_gpu_calls_::count_devices, API(GetDeviceCount));
SAME_TYPE(stagetimer_gpu_calls_::get_device, API(GetDevice));
SAME_TYPE(stagetimer_gpu_calls_::set_device, API(SetDevice));
SAME_TYPE(stagetimer_gpu_calls_::sync_device, API(DeviceSynchronize));
SAME_TYPE(stagetimer_gpu_calls_::sync_stream, API(StreamSynchronize));
SAME_TYPE(stagetimer_gpu_calls_::is_capturing, API(StreamIsCapturing));
SAME_TYPE(stagetimer_gpu_calls_::create, API(EventCreateWithFlags));
SAME_TYPE(stagetimer_gpu_calls_::record, API(EventRecord));
SAME_TYPE(stagetimer_gpu_calls_::query, API(EventQuery));
SAME_TYPE(stagetimer_gpu_calls_::wait, API(EventSynchronize));
SAME_TYPE(stagetimer_gpu_calls_::elapsed, API(EventElapsedTime));
SAME_TYPE(stagetimer_gpu_calls_::destroy, API(EventDestroy));
SAME_VALUE(0, API(StreamCaptureStatusNone));
SAME_VALUE(0, API(EventDefault));
SAME_VALUE(STAGETIMER_GPU_RELAXED_, API(StreamCaptureModeRelaxed));
SAME_VALUE(STAGETIMER_GPU_NO_DRIVER_, API(ErrorInsufficientDriver));
SAME_VALUE(STAGETIMER_GPU_NO_DEVICE_, API(ErrorNoDevice));
SAME_VALUE(STAGETIMER_GPU_BAD_DEVICE_, API(ErrorInvalidDevice));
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
SAME_VALUE(STAGETIMER_CL_PROFILING_, CL_QUEUE_PROFILING_ENABLE);
SAME_VALUE(STAGETIMER_CL_PROPERTIES_, CL_QUEUE_PROPERTIES);
SAME_VALUE(STAGETIMER_CL_STATUS_, CL_EVENT_COMMAND_EXECUTION_STATUS);
SAME_VALUE(STAGETIMER_CL_END_, CL_PROFILING_COMMAND_END);
SAME_TYPE(stagetimer_ze_calls_::sync_queue, zeCommandQueueSynchronize);
#ifdef HAS_LIST_SYNC
SAME_TYPE(stagetimer_ze_calls_::sync_list, zeCommandListHostSynchronize);
#endif
#endif
