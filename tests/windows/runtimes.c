/* With STAND_IN, a DLL that has the names of every runtime's functions, and nothing behind them. Without, a
 * program that loads it under one runtime's file name after another. Its status is the number of the first
 * check that fails. */
#include "stagetimer.h"
#include <windows.h>

#ifdef STAND_IN
#define EXPORT(result, ours, theirs, parameters)                                                             \
    __declspec(dllexport) void theirs(void) {                                                                \
    }
#define LEAVE_OUT(result, ours, theirs, parameters)
STAGETIMER_CU_FUNCTIONS_(EXPORT, LEAVE_OUT)
STAGETIMER_HIP_FUNCTIONS_(EXPORT, LEAVE_OUT)
STAGETIMER_ZE_FUNCTIONS_(EXPORT, LEAVE_OUT)
STAGETIMER_CL_FUNCTIONS_(EXPORT, LEAVE_OUT)
#else
int main(void) {
    static const struct {
        const char *file;
        int (*bind)(char *why, size_t why_size);
    } runtimes[] = {{"nvcuda.dll", stagetimer_bind_cu_},
                    {"amdhip64_6.dll", stagetimer_bind_hip_},
                    {"ze_loader.dll", stagetimer_bind_ze_},
                    {"OpenCL.dll", stagetimer_bind_cl_}};
    for (int i = 0; i < 4; i++) {
        char why[256] = "";
        if (!runtimes[i].bind(why, sizeof why) || !strstr(why, ".dll is loaded") ||
            GetModuleHandleA(runtimes[i].file)) {
            return 10 + i;
        }
        HMODULE library = LoadLibraryA(runtimes[i].file);
        if (runtimes[i].bind(why, sizeof why)) {
            return 20 + i;
        }
        if (!FreeLibrary(library) || !GetModuleHandleA(runtimes[i].file)) { /* the library keeps it loaded */
            return 30 + i;
        }
    }
    return 0;
}
#endif
