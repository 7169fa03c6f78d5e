/* Prints what the functions that read answer for a NULL timer, which their disabled forms must answer too. */
#include "stagetimer.h"

#define NUMBER(call) printf("%s %g\n", #call, (double)(call))
#define TEXT(format) show_text(#format, format)

static void show_text(const char *name, size_t (*format)(stagetimer *, char *, size_t)) {
    char text[256] = "?";
    const size_t length = format(NULL, text, sizeof text);
    printf("%s %zu %s\n", name, length, text);
    const size_t cut_length = format(NULL, text, 2);
    printf("cut: %zu %s\n", cut_length, text);
}

int main(void) {
    TEXT(stagetimer_format_json);
    TEXT(stagetimer_format_prometheus);
    NUMBER(stagetimer_seconds(NULL, "forward"));
    NUMBER(stagetimer_value(NULL, "forward", "tokens"));
    NUMBER(stagetimer_stages(NULL, NULL, 0));
    NUMBER(stagetimer_tree(NULL, NULL, 0));
    NUMBER(stagetimer_steps(NULL, NULL, 0));
    NUMBER(stagetimer_summary(NULL, NULL, 0));
    NUMBER(stagetimer_requests(NULL, STAGETIMER_SUCCEEDED));
    NUMBER(stagetimer_pop(0));
    NUMBER(stagetimer_wants_shapes());
    NUMBER(stagetimer_set_timing(NULL, STAGETIMER_HOST));
    NUMBER(stagetimer_profile_start(NULL, NULL));
    NUMBER(stagetimer_profile_running(NULL));
    NUMBER(stagetimer_profile_stop(NULL));
    NUMBER(stagetimer_profile_save(NULL, "."));
    NUMBER(!stagetimer_request(NULL, "id"));
    NUMBER(!stagetimer_latest(NULL));
    NUMBER(!stagetimer_totals(NULL));
    NUMBER(stagetimer_add_stages(NULL, "worker", NULL, 0));
    NUMBER(stagetimer_profile_snapshot(NULL));
    NUMBER(stagetimer_profile_flush(NULL));
    NUMBER(!stagetimer_task_switch(NULL));
    return 0;
}
