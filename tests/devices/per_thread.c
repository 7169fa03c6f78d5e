/* A file whose default stream is not that of the implementation's file. */
#define CUDA_API_PER_THREAD_DEFAULT_STREAM
#include "rig.h"

stagetimer_device per_thread_default_stream(void) {
    return stagetimer_cuda_stream(NULL);
}
