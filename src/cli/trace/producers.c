#include "producers.h"

static const producer_rule rules[] = {
    /* stagetimer. Its kernels have PyTorch's categories, and their flows have those too. */
    {"stage", BY_CATEGORY, .kind = SLICE_STAGE, .flags = RULE_OURS},
    {"op", BY_CATEGORY, .kind = SLICE_OP, .flags = RULE_OURS},
    {"span", BY_CATEGORY, .kind = SLICE_SPAN, .flags = RULE_OURS},
    {"device", BY_CATEGORY, .kind = SLICE_DEVICE, .flags = RULE_OURS},
    {"device", BY_FLOW_CATEGORY, .kind = SLICE_DEVICE},
    {"kernel", BY_FLOW_CATEGORY, .kind = SLICE_KERNEL},
    {"gpu_mem*", BY_FLOW_CATEGORY, .kind = SLICE_KERNEL},

    /* PyTorch, old and new. ROCm has CUDA's names. */
    {"cpu_op", BY_CATEGORY, .kind = SLICE_OP},
    {"user_annotation", BY_CATEGORY, .kind = SLICE_STAGE},
    {"python_function", BY_CATEGORY, .kind = SLICE_FRAME},
    {"trace", BY_CATEGORY, .kind = SLICE_SESSION},
    {"runtime", BY_CATEGORY, .kind = SLICE_LAUNCH, .device = "cuda"},
    {"cuda_runtime", BY_CATEGORY, .kind = SLICE_LAUNCH, .device = "cuda"},
    {"cuda_driver", BY_CATEGORY, .kind = SLICE_LAUNCH, .device = "cuda"},
    {"kernel", BY_CATEGORY, .kind = SLICE_KERNEL},
    {"memcpy", BY_CATEGORY, .kind = SLICE_KERNEL},
    {"memset", BY_CATEGORY, .kind = SLICE_KERNEL},
    {"gpu_mem*", BY_CATEGORY, .kind = SLICE_KERNEL},
    {"cuda_sync", BY_CATEGORY, .kind = SLICE_WAIT},
    {"*_profiler_range", BY_CATEGORY, .kind = SLICE_WAIT},
    {"*_user_annotation", BY_CATEGORY, .kind = SLICE_MIRROR},
    {"ac0g", BY_FLOW_CATEGORY, .kind = SLICE_KERNEL},
    {"async_gpu", BY_FLOW_CATEGORY, .kind = SLICE_KERNEL},

    /* PyTorch's other back ends. */
    {"xpu_runtime", BY_CATEGORY, .kind = SLICE_LAUNCH, .device = "xpu"},
    {"xpu_driver", BY_CATEGORY, .kind = SLICE_LAUNCH, .device = "xpu"},
    {"xpu_sync", BY_CATEGORY, .kind = SLICE_WAIT, .device = "xpu"},
    {"mtia_runtime", BY_CATEGORY, .kind = SLICE_LAUNCH, .device = "mtia"},
    {"mtia_ccp_events", BY_CATEGORY, .kind = SLICE_KERNEL, .device = "mtia"},
    {"hpu_op", BY_CATEGORY, .kind = SLICE_LAUNCH, .device = "hpu"},
    {"mlu_runtime", BY_CATEGORY, .kind = SLICE_LAUNCH, .device = "mlu"},
    {"mlu_mem*", BY_CATEGORY, .kind = SLICE_KERNEL, .device = "mlu"},
    {"gcu_runtime", BY_CATEGORY, .kind = SLICE_LAUNCH, .device = "gcu"},
    {"gcu_driver", BY_CATEGORY, .kind = SLICE_LAUNCH, .device = "gcu"},
    {"gcu_mem*", BY_CATEGORY, .kind = SLICE_KERNEL, .device = "gcu"},
    {"gcu_sync", BY_CATEGORY, .kind = SLICE_WAIT, .device = "gcu"},
    {"privateuse0_*", BY_CATEGORY, .kind = SLICE_LAUNCH, .device = "privateuse1"},

    /* Ascend: torch_npu and msprof. */
    {"ascend hardware", BY_PROCESS, .kind = SLICE_KERNEL, .device = "npu"},
    {"hccl", BY_PROCESS, .kind = SLICE_WAIT, .device = "npu"},
    {"overlap analysis", BY_PROCESS, .kind = SLICE_MIRROR},
    {"cann", BY_PROCESS, .kind = SLICE_REPEAT},
    {"event_wait*", BY_KERNEL_NAME, .kind = SLICE_WAIT},
    {"notify_wait*", BY_KERNEL_NAME, .kind = SLICE_WAIT},
    {"async_npu", BY_FLOW_CATEGORY, .kind = SLICE_KERNEL},
    {"hosttodevice", BY_FLOW_CATEGORY, .kind = SLICE_KERNEL},

    /* Triton Proton: scopes over a graph's kernels, and scopes inside a kernel. */
    {"graph: stream 0", BY_THREAD, .kind = SLICE_WAIT, .device = "cuda"},
    {"*core0 cta0*", BY_PROCESS, .kind = SLICE_DEVICE, .device = "cuda"},
    {"stream: 0", BY_THREAD, .kind = SLICE_WAIT, .device = "cuda"},
    {"flow", BY_FLOW_CATEGORY, .kind = SLICE_KERNEL},

    /* ONNX Runtime. */
    {"node", BY_CATEGORY, .kind = SLICE_OP, .flags = RULE_NAMED_BY_KERNELS, .shapes_key = "input_type_shape"},

    /* TensorFlow's timeline. A "/job:" process is the host's side of a device's ops. */
    {"*pu:0/stream:all*", BY_PROCESS, .kind = SLICE_KERNEL, .flags = RULE_REPEATS_KERNELS},
    {"*pu:0/memcpy*", BY_PROCESS, .kind = SLICE_KERNEL, .flags = RULE_REPEATS_KERNELS},
    {"*pu:0/*stream*", BY_PROCESS, .kind = SLICE_KERNEL},
    {"/job:* compute", BY_PROCESS, .kind = SLICE_OP},

    /* rocprof. */
    {"cpu hsa api", BY_ROCPROF_PROCESS, .kind = SLICE_REPEAT},
    {"markers and ranges", BY_ROCPROF_PROCESS, .kind = SLICE_REPEAT},
    {"copy", BY_ROCPROF_PROCESS, .kind = SLICE_KERNEL},
    {"gpu0", BY_ROCPROF_PROCESS, .kind = SLICE_KERNEL},
    {"gpu barriers0", BY_ROCPROF_PROCESS, .kind = SLICE_WAIT},

    /* Anyone else's devices. */
    {"stream 0*", BY_THREAD, .kind = SLICE_UNKNOWN},
    {"stream #0*", BY_THREAD, .kind = SLICE_UNKNOWN},
    {"gpu stream*", BY_THREAD, .kind = SLICE_UNKNOWN},
    {"cuda stream*", BY_THREAD, .kind = SLICE_UNKNOWN},
    {"*/device:*pu:0*", BY_PROCESS, .kind = SLICE_UNKNOWN},
    {"cuda functions", BY_PROCESS, .kind = SLICE_UNKNOWN},
    {"copy", BY_PROCESS, .kind = SLICE_UNKNOWN},
    {"gpu", BY_PROCESS, .kind = SLICE_UNKNOWN},
    {"gpu0*", BY_PROCESS, .kind = SLICE_UNKNOWN},
    {"gpu 0*", BY_PROCESS, .kind = SLICE_UNKNOWN},
    {"npu 0*", BY_PROCESS, .kind = SLICE_UNKNOWN},
    {"tpu 0*", BY_PROCESS, .kind = SLICE_UNKNOWN},
    {"device 0*", BY_PROCESS, .kind = SLICE_UNKNOWN},
    {"gpu 0", BY_LABEL, .kind = SLICE_UNKNOWN},
    {"xpu 0", BY_LABEL, .kind = SLICE_UNKNOWN},
    {"npu*", BY_LABEL, .kind = SLICE_UNKNOWN},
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
    char plain[512] = "";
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
