/* What people read on Windows: tables on a console and in a file, dumps, and measures. */
#include "../support/fixtures.h"
#include <windows.h>

static stagetimer *served_timer(void) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    stage("d\xc3\xa9"
          "code",
          MS(2));
    return timer;
}

TEST(helper_that_prints_to_its_console) {
    static wchar_t screen[2048];
    DWORD modes[2] = {0, 0};
    DWORD count = 0;
    EXPECT(SetConsoleOutputCP(437));
    FILE *stream = fopen("CONOUT$", "w+");
    HANDLE console = (HANDLE)_get_osfhandle(_fileno(stream)); /* NOLINT(performance-no-int-to-ptr) */
    EXPECT(GetConsoleMode(console, &modes[0]));
    EXPECT_EQ(stagetimer_print(served_timer(), stream), STAGETIMER_OK);
    EXPECT(ReadConsoleOutputCharacterW(console, screen, 2047, (COORD){0, 0}, &count));
    EXPECT(wcsstr(screen, L"d\u00e9code") && wcschr(screen, L'\u2588'));
    EXPECT(GetConsoleMode(console, &modes[1]) && modes[1] == modes[0]);
    EXPECT_EQ(GetConsoleOutputCP(), 437);
}

TEST(a_console_shows_the_tables_characters_whatever_its_code_page) {
    char program[MAX_PATH];
    char line[] = "program helper_that_prints_to_its_console";
    STARTUPINFOA start = {.cb = sizeof start};
    PROCESS_INFORMATION child;
    DWORD status = 1;
    GetModuleFileNameA(NULL, program, sizeof program);
    EXPECT(CreateProcessA(program, line, NULL, NULL, FALSE, CREATE_NO_WINDOW, NULL, NULL, &start, &child));
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &status);
    EXPECT_EQ(status, 0);
}

TEST(a_pipe_gets_utf8_and_no_colours) {
    char text[4096] = "";
    int ends[2];
    EXPECT_EQ(_pipe(ends, sizeof text, _O_BINARY), 0);
    EXPECT_EQ(stagetimer_print(served_timer(), _fdopen(ends[1], "wb")), STAGETIMER_OK);
    EXPECT(_read(ends[0], text, sizeof text - 1) > 0);
    EXPECT_HAS(text, "\xe2\x94\x80 d\xc3\xa9"
                     "code");
    EXPECT_LACKS(text, "\033");
}

TEST(a_dump_goes_to_the_programs_descriptor_and_names_the_thread) {
    FILE *file = fopen("dump", "w");
    STAGETIMER_FORWARD(fake_clock_timer());
    STAGETIMER_SCOPE("decode");
    stagetimer_dump(-1);
    stagetimer_dump(_fileno(file));
    EXPECT_HAS(read_file("dump"), "decode");
    EXPECT_HAS(read_file("dump"), "(tests)");
}

static double thread_seconds(void) {
    FILETIME times[4];
    GetThreadTimes(GetCurrentThread(), times, times + 1, times + 2, times + 3);
    return ((double)times[2].dwLowDateTime + (double)times[3].dwLowDateTime) / 1e7;
}

TEST(the_table_has_the_measures_that_windows_gives_and_names_the_others) {
    enum { BYTES = 64 << 20 };
    stagetimer *timer = stagetimer_create(NULL);
    stagetimer_set_measures(timer, STAGETIMER_MEASURE_CPU | STAGETIMER_MEASURE_MEMORY);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("work");
        memset(VirtualAlloc(NULL, BYTES, MEM_COMMIT, PAGE_READWRITE), 1, BYTES);
        for (const double start = thread_seconds(); thread_seconds() < start + 0.4;) {
        }
    }
    EXPECT_BETWEEN(stagetimer_value(timer, "work", "cpu_seconds") * 1000, 390, 3000);
    EXPECT_BETWEEN(stagetimer_value(timer, "work", "host_growth_bytes"), BYTES * 0.9, BYTES * 1.1);
    EXPECT_HAS(printed(stagetimer_print, timer), "did not give the time spent waiting for a core");
    EXPECT_HAS(printed(stagetimer_print, timer), "did not give a thread's page faults");
}

TEST(a_stage_lies_between_two_readings_of_the_performance_counter) {
    LARGE_INTEGER rate;
    LARGE_INTEGER at[4];
    QueryPerformanceFrequency(&rate);
    QueryPerformanceCounter(&at[0]);
    const stagetimer_scope scope = stagetimer_push("sleep");
    QueryPerformanceCounter(&at[1]);
    Sleep(20);
    QueryPerformanceCounter(&at[2]);
    const uint64_t ns = stagetimer_pop(scope);
    QueryPerformanceCounter(&at[3]);
    EXPECT_BETWEEN(ns, (at[2].QuadPart - at[1].QuadPart) * 1000000000 / rate.QuadPart,
                   (at[3].QuadPart - at[0].QuadPart) * 1000000000 / rate.QuadPart + 1);
}
