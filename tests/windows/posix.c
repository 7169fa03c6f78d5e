/* The functions of posix.h, and the harness's list of a folder. */
#include "../support/test.h"
#include "posix.h"
#include <string.h>
#include <windows.h>

#undef fclose
#undef fopen

enum { PATH_UNITS = 4096, MAX_STREAMS = 64, MAX_NAMES = 1024 };

static const wchar_t *widen(wchar_t wide[PATH_UNITS], const char *text) {
    MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, PATH_UNITS);
    return wide;
}

/* On Linux the first thread has its program's name. */
__attribute__((constructor)) static void name_the_thread(void) {
    HRESULT(WINAPI * describe)(HANDLE, const wchar_t *) = NULL;
    const FARPROC found = GetProcAddress(GetModuleHandleA("kernelbase.dll"), "SetThreadDescription");
    memcpy(&describe, &found, sizeof found);
    describe(GetCurrentThread(), L"tests");
}

int setenv(const char *name, const char *value, int replaces) {
    static wchar_t wide_value[32768];
    wchar_t wide_name[PATH_UNITS];
    (void)replaces;
    MultiByteToWideChar(CP_UTF8, 0, value, -1, wide_value, 32768);
    return _wputenv_s(widen(wide_name, name), wide_value);
}

int unsetenv(const char *name) {
    return setenv(name, "", 1);
}

FILE *open_utf8(const char *path, const char *mode) {
    wchar_t wide[PATH_UNITS];
    const wchar_t binary_mode[] = {(wchar_t)*mode, L'b', strchr(mode, '+') ? L'+' : L'\0', L'\0'};
    return _wfopen(widen(wide, strcmp(path, "/dev/null") != 0 ? path : "NUL"), binary_mode);
}

ssize_t getline(char **line, size_t *size, FILE *stream) {
    if (!*line) {
        *line = malloc(*size = 1 << 20);
    }
    return *line && fgets(*line, (int)*size, stream) ? (ssize_t)strlen(*line) : -1;
}

/* Each is a temporary file, which is read when it is closed. */
static struct {
    FILE *stream; /* atomic: NULL while the place is free */
    char **text;
    size_t *size;
} memory_streams[MAX_STREAMS];

FILE *open_memstream(char **text, size_t *size) {
    char folder[MAX_PATH];
    char path[MAX_PATH];
    GetTempPathA(sizeof folder, folder);
    FILE *stream = GetTempFileNameA(folder, "mem", 0, path) ? fopen(path, "w+bD") : NULL;
    for (size_t i = 0; stream && i < MAX_STREAMS; i++) {
        if (__sync_bool_compare_and_swap(&memory_streams[i].stream, NULL, stream)) {
            memory_streams[i].text = text;
            memory_streams[i].size = size;
            return stream;
        }
    }
    abort();
}

int close_any_stream(FILE *stream) {
    for (size_t i = 0; i < MAX_STREAMS; i++) {
        if (__atomic_load_n(&memory_streams[i].stream, __ATOMIC_SEQ_CST) == stream) {
            const size_t size = (size_t)ftell(stream);
            rewind(stream);
            *memory_streams[i].text = calloc(size + 1, 1);
            *memory_streams[i].size = fread(*memory_streams[i].text, 1, size, stream);
            __atomic_store_n(&memory_streams[i].stream, NULL, __ATOMIC_SEQ_CST);
        }
    }
    return fclose(stream);
}

static int by_name(const void *a, const void *b) {
    return strcmp(a, b);
}

const char *list_folder(const char *path) {
    char(*names)[4 * MAX_PATH] = calloc(MAX_NAMES, sizeof *names);
    wchar_t pattern[PATH_UNITS];
    WIN32_FIND_DATAW found;
    size_t count = 0;
    widen(pattern, path);
    HANDLE search = FindFirstFileW(wcscat(pattern, L"\\*"), &found);
    for (BOOL more = search != INVALID_HANDLE_VALUE; more && count < MAX_NAMES;
         more = FindNextFileW(search, &found)) {
        if (wcscmp(found.cFileName, L".") != 0 && wcscmp(found.cFileName, L"..") != 0) {
            WideCharToMultiByte(CP_UTF8, 0, found.cFileName, -1, names[count++], sizeof *names, NULL, NULL);
        }
    }
    FindClose(search);
    qsort(names, count, sizeof *names, by_name);
    char *text = calloc(count + 1, sizeof *names);
    for (size_t i = 0, used = 0; i < count; i++) {
        used += (size_t)sprintf(text + used, "%s\n", names[i]);
    }
    free(names);
    return test_keep(text);
}
