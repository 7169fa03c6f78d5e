#include "stage_lines.h"

stage_lines new_stage_lines(const char *file, request_form form) {
    return (stage_lines){.run = new_run(file, form), .key = new_sink()};
}

/* strstr, for a text whose first byte is rare in a line. It is several times as fast there. */
static const char *find(const char *line, const char *text) {
    const char *at = strchr(line, *text);
    while (at && (at[1] != text[1] || !starts_with(at, text))) {
        at = strchr(at + 1, *text);
    }
    return at;
}

/* What launchers put before a line to tell its process: "web-1  | " from Docker Compose, "[pod/web-1/app]"
 * from kubectl, "(pid=123, ip=10.0.0.2)" from Ray and vLLM, "[rank3]" from PyTorch, "[Stage-0]" from
 * vllm-omni. */
static void put_process(sink *key, const char *line, const char *end) {
    const char *bar = memchr(line, '|', (size_t)(end - line));
    if (bar && !is_digit(*line) && *line != '[') { /* not a time, nor a level such as "INFO |" */
        const size_t word = strcspn(line, " \t|");
        const bool is_level = strspn(line, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == word;
        stagetimer_put_bytes_(key, line,
                              !is_level && line + word + strspn(line + word, " \t") == bar ? word : 0);
    }
    for (const char *at = strpbrk(line, "[="); at && at < end; at = strpbrk(at + 1, "[=")) {
        const bool is_process =
            *at == '[' ? starts_with(at, "[pod/") || starts_with(at, "[rank") || starts_with(at, "[Stage-")
                       : at - line >= 3 && (starts_with(at - 3, "pid=") || starts_with(at - 3, " ip="));
        if (is_process) {
            stagetimer_put_bytes_(key, at, strcspn(at, " \t,)]"));
        }
    }
}

/* The key at hand is the process and then the name, and so starts with the writer's. */
static uint32_t writer_of(stage_lines *all, stagetimer_word_ name) {
    const char *dot = all->run->form == FORM_TOOK ? memchr(name.at, '.', name.length) : NULL;
    const stagetimer_word_ pipeline = {name.at, dot ? (size_t)(dot - name.at) : 0};
    const uint32_t writer =
        map_object(&all->writer_numbers, all->key.data, all->key.used - name.length + pipeline.length);
    if (writer == all->pipelines.count) {
        APPEND(all->pipelines, map_text(&all->run->pipelines, pipeline));
    }
    return writer;
}

static void add_line(stage_lines *all, const char *line, stagetimer_word_ name, int64_t ns) {
    all->key.used = 0;
    put_process(&all->key, line, name.at);
    stagetimer_put_bytes_(&all->key, "", 1);
    stagetimer_put_bytes_(&all->key, name.at, name.length);
    const uint32_t number = map_object(&all->use_numbers, all->key.data, all->key.used);
    if (number == all->uses.count) {
        APPEND(all->uses, ((stage_use){writer_of(all, name), map_text(&all->run->stages, name)}));
    }
    if (all->is_warming_up) {
        APPEND(all->announced, all->lines.count);
    }
    all->is_warming_up = false;
    APPEND(all->lines, ((stage_line){ns, number, NONE}));
}

static json number_at(const char *at) {
    size_t length = 0;
    at += strspn(at, " \t");
    while (is_digit(at[length]) || at[length] == '.') {
        length++;
    }
    return (json){at, length};
}

line_kind add_took_line(stage_lines *all, const char *line) {
    const char *marker = find(line, TOOK_MARKER);
    if (!marker) {
        all->is_warming_up = all->is_warming_up || strstr(line, "dummy run to warm up");
        return LINE_OTHER;
    }
    const char *start = marker + strlen(TOOK_MARKER);
    const char *last = NULL; /* a name may have the word in it */
    for (const char *took = start; *took && (took = find(took + 1, "took"));) {
        const json seconds = number_at(took + strlen("took"));
        int64_t ns = 0;
        if ((unsigned char)took[-1] > ' ') {
            continue;
        }
        if (seconds.at[seconds.length] == 's' && json_fixed(seconds, 9, &ns)) {
            add_line(all, line, stagetimer_trim_(start, (size_t)(took - start)), ns);
            return LINE_TAKEN;
        }
        last = took;
    }
    if (last) {
        add_line(all, line, stagetimer_trim_(start, (size_t)(last - start)), TIME_UNREADABLE);
    }
    return last ? LINE_WITHOUT_TIME : LINE_OTHER;
}

/* The name in the brackets that close at `end`, which may be NULL. Its `at` is NULL if there is none. */
static stagetimer_word_ name_before(const char *line, const char *end) {
    const char *name = end;
    while (name && name > line && name[-1] != '[') {
        name--;
    }
    return name && name > line ? (stagetimer_word_){name, (size_t)(end - name)} : (stagetimer_word_){NULL, 0};
}

static line_kind add_other_console_line(stage_lines *all, const char *line) {
    const stagetimer_word_ name = name_before(line, strstr(line, "] Error during execution after "));
    /* A step's error goes on to end its stage, which logs it again. */
    if (name.at && !starts_with(name.at, "denoising_step_")) {
        add_line(all, line, name, STAGE_FAILED);
        return LINE_TAKEN;
    }
    /* Some versions log no stages for a warm-up, so the announcement lapses when the warm-up is over. */
    if (strstr(line, "Processing warmup req")) {
        all->is_warming_up = true;
    } else if (strstr(line, "Warmup req")) {
        all->is_warming_up = false;
    }
    return LINE_OTHER;
}

line_kind add_console_line(stage_lines *all, const char *line) {
    static const char marker[] = "] finished in ";
    const stagetimer_word_ name = name_before(line, find(line, marker));
    if (!name.at) {
        return add_other_console_line(all, line);
    }
    const json seconds = number_at(name.at + name.length + strlen(marker));
    const char *after = seconds.at + seconds.length;
    int64_t ns = 0;
    const bool has_time = after[strspn(after, " \t")] == 's' && json_fixed(seconds, 9, &ns);
    add_line(all, line, name, has_time ? ns : TIME_UNREADABLE);
    return has_time ? LINE_TAKEN : LINE_WITHOUT_TIME;
}
