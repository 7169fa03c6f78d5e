#include "doubts.h"

static void warn_of_faults(const slices *all, const char *file, uint32_t stray_values) {
    uint32_t counts[FAULT_KINDS] = {[FAULT_STRAY] = stray_values};
    for (uint32_t i = 0; i < all->faults.count; i++) {
        counts[all->faults.at[i].kind < FAULT_STRAY ? FAULT_NO_TIME : all->faults.at[i].kind]++;
    }
    if (counts[FAULT_NO_TIME]) {
        warn("%s: not counting %u slice%s without a start or an end; see `stagetimer check`", file,
             counts[FAULT_NO_TIME], plural(counts[FAULT_NO_TIME]));
    }
    if (counts[FAULT_STRAY]) {
        warn("%s: not counting %u event%s with a stray time, far from the others'; see `stagetimer check`",
             file, counts[FAULT_STRAY], plural(counts[FAULT_STRAY]));
    }
    if (counts[FAULT_OVERLAP]) {
        warn("%s: counting the slices of %u overlap%s side by side; see `stagetimer check`", file,
             counts[FAULT_OVERLAP], plural(counts[FAULT_OVERLAP]));
    }
    if (all->cut_frames) {
        warn("%s: ending %u Python frame%s early, where %s the edge of a slice, so that no time counts "
             "twice",
             file, all->cut_frames, plural(all->cut_frames),
             all->cut_frames == 1 ? "it crosses" : "they cross");
    }
}

static void warn_of_unknown_tracks(slices *all, const char *file) {
    uint32_t count = 0;
    uint32_t first_track = NONE;
    for (uint32_t i = 0; i < all->list.count; i++) {
        if (all->list.at[i].kind == SLICE_UNKNOWN && !count++) {
            first_track = all->list.at[i].track;
        }
    }
    if (count) {
        warn("%s: \"%s\" looks like a device's track, but not like one that stagetimer knows; %u slice%s on "
             "such tracks get a device total and no self time",
             file, track_title(&all->tracks, first_track), count, plural(count));
    }
}

/* Valid JSON, so the reader cannot tell; but nobody means these characters in a name. */
static void warn_of_paths(const names *table, const char *file) {
    for (uint32_t i = 0; i < table->all.count; i++) {
        const char *name = table->all.at[i]->text;
        if (strpbrk(name, "\b\f") || (strpbrk(name, "\n\r\t") && strstr(name, ".py("))) {
            warn("%s: the name \"%s\" has a control character; it may be a Windows path whose backslashes "
                 "were not escaped",
                 file, name);
            return;
        }
    }
}

void warn_of_doubts(slices *all, const trace *reader, uint32_t stray_values) {
    const char *file = reader->in.file->name;
    warn_of_faults(all, file, stray_values);
    warn_of_unknown_tracks(all, file);
    if (!reader->is_ours) {
        warn_of_paths(&all->names, file);
    }
}
