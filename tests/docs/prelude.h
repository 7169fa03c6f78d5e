/* What the manual's code blocks take for granted. */
#pragma once
#include "stagetimer.h"
#ifdef STAGETIMER_CUDA
#include <cuda_runtime_api.h>
#endif

typedef struct model model;
typedef struct image image;
typedef struct latent latent;
typedef struct coroutine coroutine;

extern stagetimer *timer;
extern model *m;
extern const image *in;
extern latent *z;
extern int rows, columns;

latent *vae_encode(model *, const image *);
void diffuse(model *, latent *, int steps);
image *vae_decode(model *, latent *);
void reply(image *);
void serve(model *, const image *);
void matmul(latent *);
void run_on_pool(void (*)(stagetimer *), stagetimer *);
void run_until_suspended(coroutine *);
size_t schedule(stagetimer **, size_t);
void denoise(stagetimer **, size_t);

/* Stand-in declarations of the vendors' names, which check our side of each recipe only. */
#if defined(__cplusplus)
namespace sycl {
struct exception {};
struct queue {
    void wait();
};
} // namespace sycl
extern sycl::queue queue;
#elif defined(__OBJC__)
@protocol NSError
@property long code;
@end
@protocol MTLCommandBuffer
@property id<NSError> error;
- (void)commit;
- (void)waitUntilCompleted;
@end
@protocol MTLCommandQueue
- (id<MTLCommandBuffer>)commandBuffer;
@end
#else
typedef struct opaque *cl_command_queue, *mlx_vector_array, *mlx_stream;
enum { CL_QUEUE_PROFILING_ENABLE, cudaStreamCaptureModeGlobal };
extern void *stream, *queue, *immediate_list, *context, *device, *graph;

int aclrtSetDevice(int);
cl_command_queue clCreateCommandQueue(void *, void *, int, int *);
int cudaStreamBeginCapture(void *, int);
int cudaStreamEndCapture(void *, void **);
int mlx_eval(mlx_vector_array);
int mlx_synchronize(mlx_stream);
void run_blocks(model *, void *);
#endif
