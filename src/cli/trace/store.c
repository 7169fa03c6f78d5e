#include "store.h"
#include "src/cli/io/output.h"

stored_event store_text(store *kept, size_t offset, const trace_event *event, member_rewriter *rewrite,
                        void *user) {
    for (json_cursor member = json_enter(event->text.at); json_next(&member);) {
        if (!json_is(member.key, "ts") && !json_is(member.key, "dur") &&
            !(rewrite && rewrite(user, &member))) {
            json_put_member(&kept->text, &member);
        }
    }
    kept->text.used -= kept->text.used > offset; /* the last comma */
    stagetimer_put_bytes_(&kept->text, "", 1);
    return (stored_event){event->start_ns, event->duration_ns,   offset,
                          event->phase,    event->ts.length > 0, event->dur.length > 0};
}

trace_writer writer_open(const char *path, const sink *extras, int64_t base_ns) {
    sink *out = output_open(path);
    stagetimer_put_(out, "{");
    stagetimer_put_bytes_(out, extras->data, extras->used);
    if (base_ns >= 0) {
        stagetimer_putf_(out, "\"baseTimeNanoseconds\":%jd,", base_ns);
    }
    stagetimer_put_(out, "\"traceEvents\":[");
    return (trace_writer){out, 0};
}

sink *writer_event(trace_writer *writer, const char *members) {
    stagetimer_put_(writer->out, writer->events++ ? ",\n{" : "\n{");
    stagetimer_put_(writer->out, members);
    return writer->out;
}

void writer_stored(trace_writer *writer, const store *kept, const stored_event *event) {
    const char *members = kept->text.data + event->offset;
    sink *out = writer_event(writer, members);
    if (event->has_start) {
        stagetimer_put_(out, *members ? ",\"ts\":" : "\"ts\":");
        json_put_microseconds(out, event->start_ns);
    }
    if (event->has_duration) {
        stagetimer_put_(out, *members || event->has_start ? ",\"dur\":" : "\"dur\":");
        json_put_microseconds(out, event->duration_ns);
    }
    stagetimer_put_(out, "}");
}

void writer_name(trace_writer *writer, uint32_t pid, uint32_t tid, const char *name) {
    sink *out = writer_event(writer, tid == NONE ? "\"name\":\"process_name\"" : "\"name\":\"thread_name\"");
    stagetimer_putf_(out, ",\"ph\":\"M\",\"pid\":%u", pid);
    if (tid != NONE) {
        stagetimer_putf_(out, ",\"tid\":%u", tid);
    }
    stagetimer_putf_(out, ",\"args\":{\"name\":\"%s<json>\"}}", name);
}

void writer_close(trace_writer *writer) {
    stagetimer_put_(writer->out, "\n]}\n");
    output_close(writer->out);
}
