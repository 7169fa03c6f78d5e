#include "producers.h"

static const producer_rule rules[] = {
    /* stagetimer. Its kernels have PyTorch's categories, and their flows have those too. */
    {BY_CATEGORY, "stage", .kind = SLICE_STAGE, .flags = RULE_OURS},
    {BY_CATEGORY, "op", .kind = SLICE_OP, .flags = RULE_OURS},
    {BY_CATEGORY, "span", .kind = SLICE_SPAN, .flags = RULE_OURS},
    {BY_CATEGORY, "device", .kind = SLICE_DEVICE, .flags = RULE_OURS},
    {BY_FLOW_CATEGORY, "device", .kind = SLICE_DEVICE},
    {BY_FLOW_CATEGORY, "kernel", .kind = SLICE_KERNEL},
    {BY_FLOW_CATEGORY, "gpu_mem*", .kind = SLICE_KERNEL},

    /* PyTorch, old and new. ROCm has CUDA's names. */
    {BY_CATEGORY, "cpu_op", .kind = SLICE_OP},
    {BY_CATEGORY, "user_annotation", .kind = SLICE_STAGE},
    {BY_CATEGORY, "python_function", .kind = SLICE_FRAME},
    {BY_CATEGORY, "trace", .kind = SLICE_SESSION},
    {BY_CATEGORY, "runtime", .kind = SLICE_LAUNCH, .device = "cuda"},
    {BY_CATEGORY, "cuda_runtime", .kind = SLICE_LAUNCH, .device = "cuda"},
    {BY_CATEGORY, "cuda_driver", .kind = SLICE_LAUNCH, .device = "cuda"},
    {BY_CATEGORY, "kernel", .kind = SLICE_KERNEL},
    {BY_CATEGORY, "memcpy", .kind = SLICE_KERNEL},
    {BY_CATEGORY, "memset", .kind = SLICE_KERNEL},
    {BY_CATEGORY, "gpu_mem*", .kind = SLICE_KERNEL},
    {BY_CATEGORY, "cuda_sync", .kind = SLICE_WAIT},
    {BY_CATEGORY, "*_profiler_range", .kind = SLICE_WAIT},
    {BY_CATEGORY, "*_user_annotation", .kind = SLICE_MIRROR},
    {BY_FLOW_CATEGORY, "ac0g", .kind = SLICE_KERNEL},
    {BY_FLOW_CATEGORY, "async_gpu", .kind = SLICE_KERNEL},

    /* PyTorch's other back ends. */
    {BY_CATEGORY, "xpu_runtime", .kind = SLICE_LAUNCH, .device = "xpu"},
    {BY_CATEGORY, "xpu_driver", .kind = SLICE_LAUNCH, .device = "xpu"},
    {BY_CATEGORY, "xpu_sync", .kind = SLICE_WAIT, .device = "xpu"},
    {BY_CATEGORY, "mtia_runtime", .kind = SLICE_LAUNCH, .device = "mtia"},
    {BY_CATEGORY, "mtia_ccp_events", .kind = SLICE_KERNEL, .device = "mtia"},
    {BY_CATEGORY, "hpu_op", .kind = SLICE_LAUNCH, .device = "hpu"},
    {BY_CATEGORY, "mlu_runtime", .kind = SLICE_LAUNCH, .device = "mlu"},
    {BY_CATEGORY, "mlu_mem*", .kind = SLICE_KERNEL, .device = "mlu"},
    {BY_CATEGORY, "gcu_runtime", .kind = SLICE_LAUNCH, .device = "gcu"},
    {BY_CATEGORY, "gcu_driver", .kind = SLICE_LAUNCH, .device = "gcu"},
    {BY_CATEGORY, "gcu_mem*", .kind = SLICE_KERNEL, .device = "gcu"},
    {BY_CATEGORY, "gcu_sync", .kind = SLICE_WAIT, .device = "gcu"},
    {BY_CATEGORY, "privateuse0_*", .kind = SLICE_LAUNCH, .device = "privateuse1"},

    /* Ascend: torch_npu and msprof. */
    {BY_PROCESS, "ascend hardware", .kind = SLICE_KERNEL, .device = "npu"},
    {BY_PROCESS, "hccl", .kind = SLICE_WAIT, .device = "npu"},
    {BY_PROCESS, "overlap analysis", .kind = SLICE_MIRROR},
    {BY_PROCESS, "cann", .kind = SLICE_REPEAT},
    {BY_KERNEL_NAME, "event_wait*", .kind = SLICE_WAIT},
    {BY_KERNEL_NAME, "notify_wait*", .kind = SLICE_WAIT},
    {BY_FLOW_CATEGORY, "async_npu", .kind = SLICE_KERNEL},
    {BY_FLOW_CATEGORY, "hosttodevice", .kind = SLICE_KERNEL},

    /* Triton Proton: scopes over a graph's kernels, and scopes inside a kernel. */
    {BY_THREAD, "graph: stream 0", .kind = SLICE_WAIT, .device = "cuda"},
    {BY_PROCESS, "*core0 cta0*", .kind = SLICE_DEVICE, .device = "cuda"},
    {BY_THREAD, "stream: 0", .kind = SLICE_WAIT, .device = "cuda"},
    {BY_FLOW_CATEGORY, "flow", .kind = SLICE_KERNEL},

    /* ONNX Runtime. */
    {BY_CATEGORY, "node", .kind = SLICE_OP, .flags = RULE_NAMED_BY_KERNELS, .shapes_key = "input_type_shape"},

    /* Anyone else's devices. */
    {BY_THREAD, "stream 0*", .kind = SLICE_UNKNOWN},
    {BY_THREAD, "stream #0*", .kind = SLICE_UNKNOWN},
    {BY_THREAD, "gpu stream*", .kind = SLICE_UNKNOWN},
    {BY_THREAD, "cuda stream*", .kind = SLICE_UNKNOWN},
    {BY_PROCESS, "*/device:*pu:0*", .kind = SLICE_UNKNOWN},
    {BY_PROCESS, "cuda functions", .kind = SLICE_UNKNOWN},
    {BY_PROCESS, "gpu", .kind = SLICE_UNKNOWN},
    {BY_PROCESS, "gpu0*", .kind = SLICE_UNKNOWN},
    {BY_PROCESS, "gpu 0*", .kind = SLICE_UNKNOWN},
    {BY_PROCESS, "npu 0*", .kind = SLICE_UNKNOWN},
    {BY_PROCESS, "tpu 0*", .kind = SLICE_UNKNOWN},
    {BY_PROCESS, "device 0*", .kind = SLICE_UNKNOWN},
    {BY_LABEL, "gpu 0", .kind = SLICE_UNKNOWN},
    {BY_LABEL, "xpu 0", .kind = SLICE_UNKNOWN},
    {BY_LABEL, "npu*", .kind = SLICE_UNKNOWN},
};

/* As the patterns are written: in lower case, with one 0 for each number. */
static void normalize(char *plain, size_t size, const char *text) {
    size_t length = 0;
    for (const char *at = text; *at && length + 1 < size; at++) {
        if (!is_digit(at[0]) || !is_digit(at[1])) {
            plain[length++] = (char)(is_digit(*at) ? '0' : *at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
        }
    }
    plain[length] = '\0';
}

const producer_rule *rule_for(rule_subject subject, const char *text) {
    char plain[1024];
    normalize(plain, sizeof plain, text);
    for (const producer_rule *rule = rules; rule < rules + STAGETIMER_COUNT_(rules); rule++) {
        const bool may_match =
            rule->subject == subject && (*rule->pattern == '*' || *rule->pattern == *plain);
        if (may_match && stagetimer_matches_(word_of(rule->pattern), plain)) {
            return rule;
        }
    }
    return NULL;
}
