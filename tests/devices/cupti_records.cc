// Fills each version of CUPTI's records through CUPTI's own header, and checks what stagetimer reads from it.
#include "stagetimer.h"
#include <cassert>
#include <cupti_activity.h>
#include <cupti_version.h>
#include <string>

template <typename Record>
static void expect_read(Record record, CUpti_ActivityKind kind, const std::string &category,
                        const std::string &name, uint64_t bytes) {
    stagetimer_gpu_work_ work;
    record.kind = kind;
    record.start = 0x100000001;
    record.end = 0x200000002;
    record.deviceId = 3;
    record.streamId = 4;
    record.correlationId = 5;
    record.graphId = 6;
    assert(stagetimer_read_record_(reinterpret_cast<const uint8_t *>(&record), &work));
    assert(work.category == category && work.name == name && work.bytes == bytes);
    assert(work.start == 0x100000001 && work.end == 0x200000002);
    assert(work.device == 3 && work.stream == 4 && work.correlation == 5 && work.graph == 6);
    static_assert(sizeof record <= STAGETIMER_LARGEST_RECORD_);
}

template <typename Record> static void expect_kernel() {
    Record record = {};
    record.name = "gemm";
    expect_read(record, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, "kernel", "gemm", 0);
}

template <typename Record>
static void expect_copy(CUpti_ActivityKind kind, CUpti_ActivityMemcpyKind direction, const char *name) {
    Record record = {};
    record.copyKind = static_cast<uint8_t>(direction);
    record.bytes = 7;
    expect_read(record, kind, "gpu_memcpy", name, 7);
}

template <typename Record> static void expect_fill() {
    Record record = {};
    record.value = 1;
    record.bytes = 7;
    expect_read(record, CUPTI_ACTIVITY_KIND_MEMSET, "gpu_memset", "Memset", 7);
}

int main() {
    expect_kernel<CUpti_ActivityKernel5>();
    expect_kernel<CUpti_ActivityKernel6>();
    expect_kernel<CUpti_ActivityKernel7>();
    expect_kernel<CUpti_ActivityKernel8>();
    expect_kernel<CUpti_ActivityKernel9>();
    expect_kernel<CUpti_ActivityKernel10>();
#if CUPTI_API_VERSION >= 130200
    expect_kernel<CUpti_ActivityKernel11>();
#endif
    expect_copy<CUpti_ActivityMemcpy4>(CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
                                       "Memcpy HtoD");
    expect_copy<CUpti_ActivityMemcpy5>(CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH,
                                       "Memcpy DtoH");
    expect_copy<CUpti_ActivityMemcpy6>(CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD,
                                       "Memcpy DtoD");
    expect_copy<CUpti_ActivityMemcpyPtoP4>(CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP,
                                           "Memcpy PtoP");
    expect_fill<CUpti_ActivityMemset3>();
    expect_fill<CUpti_ActivityMemset4>();
}
