/* stagetimer beside Tracy, with no viewer attached: main OUTER_NAMESPACE. Tracy's client listens and
 * broadcasts from the moment it is loaded, so this refuses to load it where anyone could hear. */
#define _DEFAULT_SOURCE
#include "../measure.h"
#include <dlfcn.h>
#include <net/if.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_cut_off(const char *outer_namespace) {
    char own[64] = "";
    struct if_nameindex *interfaces = if_nameindex();
    const bool only_loopback =
        interfaces && interfaces[0].if_name && !strcmp(interfaces[0].if_name, "lo") && !interfaces[1].if_name;
    if (interfaces) {
        if_freenameindex(interfaces);
    }
    return only_loopback && !strncmp(outer_namespace, "net:", 4) &&
           readlink("/proc/self/ns/net", own, sizeof own - 1) > 0 && strcmp(own, outer_namespace) != 0;
}

static void load(const char *library, const char *name, void *function) {
    void *handle = dlopen(library, RTLD_NOW);
    void *symbol = handle ? dlsym(handle, name) : NULL;
    if (!symbol) {
        fprintf(stderr, "%s\n", dlerror());
        _exit(1);
    }
    memcpy(function, &symbol, sizeof symbol);
}

/* From before the library is loaded until its first scope has ended, in a new process. */
static double start_up(const char *library) {
    int ends[2];
    double ns = 0;
    if (pipe(ends) == 0 && fork() == 0) {
        void (*first)(void);
        const double start = now_ns();
        load(library, "first", &first);
        first();
        ns = now_ns() - start;
        _exit(write(ends[1], &ns, sizeof ns) < 0);
    }
    close(ends[1]);
    if (read(ends[0], &ns, sizeof ns) != sizeof ns) {
        exit(1);
    }
    close(ends[0]);
    wait(NULL);
    return ns;
}

static double tracy_starts(void) {
    return start_up("./libzones.so");
}

static double we_start(void) {
    return start_up("./libscopes.so");
}

int main(int argc, char **argv) {
    if (argc != 2 || !is_cut_off(argv[1])) {
        fputs("not in a network namespace of its own, so Tracy is not loaded; use `make bench-peers`\n",
              stderr);
        return 1;
    }
    const bench_case starts[] = {{"Tracy", tracy_starts, 0, 0}, {"stagetimer", we_start, 0, 0.01}};
    bench_case zones[] = {
        {"Tracy's C++ zone", NULL, 0, 0}, {"Tracy's C zone", NULL, 0, 0}, {"traced scope", NULL, 0, 0.7}};
    measure("Start-up and the first scope", starts, 2, 11);
    load("./libzones.so", "cxx_zones", &zones[0].run);
    load("./libzones.so", "c_zones", &zones[1].run);
    load("./libscopes.so", "scopes", &zones[2].run);
    measure("Filling fresh memory", zones, 3, 41);
    fflush(stdout);
    _exit(0); /* neither side needs to write what it recorded */
}
