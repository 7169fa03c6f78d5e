/* The libFuzzer target. Every command reads the input, and the traces that they write must read back. */
#include "src/cli/commands/command.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define RUN(...) run_command((char *[]){__VA_ARGS__, NULL})

static void expect_readable(char *path) {
    if (RUN("merge", path, "-o", "/dev/null") != EXIT_FINE) {
        abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    FILE *file = fopen("input.json", "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file)) {
        abort();
    }
    char *const metrics[] = {"time", "tokens/s", "host_bytes"};
    RUN("compare", "input.json", "input.json", "--markdown", "--html", "/dev/null");
    RUN("compare", "--base", "input.json", "input.json", "--new", "input.json", "--metric", metrics[size % 3],
        size % 2 ? "--by=resolution" : "--stat=p99");
    RUN("check", "input.json");
    RUN("report", "input.json", "--html", "/dev/null");
    if (RUN("report", "input.json", "--by", "stack", "--json", "--stacks", "/dev/null") != EXIT_FINE) {
        return 0;
    }
    RUN("merge", "input.json", "input.json", "-o", "/dev/null");
    char *const groups[] = {"slot", "sm", "none"};
    if (RUN("proton", "input.json", "--group", groups[size % 3], "--gap", "1s", "--scale", "3") ==
        EXIT_FINE) {
        expect_readable("input.trace.json.gz");
    }
    return 0;
}
