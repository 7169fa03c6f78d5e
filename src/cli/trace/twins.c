#include "twins.h"
#include <inttypes.h>

enum {
    CLOCK_ERROR_NS = 1000000, /* how far apart the two clocks may be */
    NEIGHBOURS = 16,          /* how many scopes on each side of an annotation may be the one it repeats */
    PROMPT_NS = 20000, /* an annotation whose length is this close to its scope's shows the clocks' gap */
    MOST_DRIFT = 10000 /* the clocks' rates differ by less than one part in this many */
};

/* A scope, an annotation or a Python frame. */
typedef struct {
    int64_t start, end;
    uint32_t group; /* what the list is sorted by before time: a name, a thread, or 0 */
    uint32_t event;
    uint32_t partner;    /* in an annotation its scope's place in their list, and the reverse; or NONE */
    int64_t distance_ns; /* from a scope to its annotation */
    bool is_frame, is_interrupted;
} stretch;

typedef LIST(stretch) stretches;

/* An edge of a scope that has an annotation, by both clocks. */
typedef struct {
    int64_t our_ns, their_ns;
    uint32_t track;  /* our thread or task */
    uint32_t thread; /* where the track's events belong from this moment on */
    int moves;       /* 1 at the start of a scope that moves to another thread, -1 at its end, or else 0 */
} anchor;

typedef LIST(anchor) anchors;

event_place place_of(const trace_event *event, uint32_t process, map *words) {
    event_place where = {process, event->tid.length ? map_values(words, &event->tid, 1) : NONE, NONE,
                         ROLE_OTHER, false};
    if (event->phase != 'X') {
        return where;
    }
    if (json_is(event->cat, "stage") || json_is(event->cat, "op")) {
        where.role = ROLE_SCOPE;
    } else if (json_is(event->cat, "user_annotation")) {
        where.role = ROLE_ANNOTATION;
    } else if (json_is(event->cat, "python_function")) {
        where.role = ROLE_FRAME;
    }
    if (where.role == ROLE_SCOPE || where.role == ROLE_ANNOTATION) {
        where.name = map_values(words, &event->name, 1);
    }
    return where;
}

static int outermost_first(const void *a, const void *b) {
    const stretch *left = a;
    const stretch *right = b;
    return left->group != right->group   ? COMPARE(left->group, right->group)
           : left->start != right->start ? COMPARE(left->start, right->start)
                                         : COMPARE(right->end, left->end);
}

static int by_track_and_time(const void *a, const void *b) {
    const anchor *left = a;
    const anchor *right = b;
    return left->track != right->track     ? COMPARE(left->track, right->track)
           : left->our_ns != right->our_ns ? COMPARE(left->our_ns, right->our_ns)
                                           : COMPARE(left->their_ns, right->their_ns);
}

/* How many of the sorted items come before `key`, or are equal to it. */
static uint32_t count_up_to(const void *key, const void *items, uint32_t count, size_t size,
                            int (*compare)(const void *, const void *)) {
    uint32_t low = 0;
    for (uint32_t high = count; low < high;) {
        const uint32_t middle = low + (high - low) / 2;
        if (compare((const char *)items + middle * size, key) <= 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* Leaves room for the sums and differences below. No real trace comes near the limit, which is 23 years. */
static bool has_usable_time(const stored_event *event) {
    return event->has_start && imaxabs(event->start_ns) < MAX_NS / 4 && event->duration_ns >= 0 &&
           event->duration_ns < MAX_NS / 4;
}

/* Adds the events that have this role, grouped by their threads. */
static void gather(stretches *list, twin from, event_role role) {
    for (uint32_t i = 0; i < from.count; i++) {
        const stored_event *event = &from.events[i];
        const event_place *where = &from.places[i];
        if (where->role == role && where->process == from.process && where->thread != NONE &&
            has_usable_time(event)) {
            const stretch found = {.start = event->start_ns,
                                   .end = event->start_ns + event->duration_ns,
                                   .group = where->thread,
                                   .event = i,
                                   .partner = NONE,
                                   .is_frame = role == ROLE_FRAME};
            APPEND(*list, found);
        }
    }
}

/* ---- Which scope each annotation repeats ---- */

static int64_t distance_between(const stretch *a, const stretch *b) {
    return imaxabs(a->start - b->start) + imaxabs(a->end - b->end);
}

/* `wanted` has the annotation's name as its group, as the scopes do, and its times by our clock. Another
 * timer's scopes are annotated too, so a scope goes to whichever annotation is nearest, even if it has one
 * already. */
static uint32_t nearest_scope(const stretches *scopes, stretch wanted) {
    const uint32_t after = count_up_to(&wanted, scopes->at, scopes->count, sizeof wanted, outermost_first);
    uint32_t nearest = NONE;
    int64_t least_ns = INT64_MAX;
    for (uint32_t i = after > NEIGHBOURS ? after - NEIGHBOURS : 0;
         i < scopes->count && i < after + NEIGHBOURS; i++) {
        const stretch *scope = &scopes->at[i];
        const int64_t distance_ns = distance_between(scope, &wanted);
        const bool starts_inside =
            scope->start - CLOCK_ERROR_NS < wanted.start && wanted.start < scope->end + CLOCK_ERROR_NS;
        if (scope->group == wanted.group && starts_inside && distance_ns < least_ns &&
            (scope->partner == NONE || distance_ns < scope->distance_ns)) {
            nearest = i;
            least_ns = distance_ns;
        }
    }
    return nearest;
}

/* Gives an annotation its scope's length, and returns the gap between the clocks as it is then known. An
 * annotation starts late if its thread was held up. It ends late if a log was written, and early if the
 * profiler stopped. */
static int64_t fit_to_scope(stretch *annotation, const stretch *scope, int64_t gap_ns) {
    const int64_t length_ns = scope->end - scope->start;
    const int64_t start_gap_ns = annotation->start - scope->start;
    const int64_t end_gap_ns = annotation->end - scope->end;
    const int64_t longest_ns = length_ns + length_ns / MOST_DRIFT;
    if (imaxabs(end_gap_ns - start_gap_ns) < PROMPT_NS + length_ns / MOST_DRIFT) {
        annotation->end = STAGETIMER_MIN_(annotation->end, annotation->start + longest_ns);
        return start_gap_ns;
    }
    if (end_gap_ns < start_gap_ns && imaxabs(end_gap_ns - gap_ns) < imaxabs(start_gap_ns - gap_ns)) {
        annotation->start = annotation->end - length_ns;
    } else {
        annotation->end = annotation->start + longest_ns;
    }
    return gap_ns;
}

/* Goes forward in time and keeps track of the gap between the clocks. So the long scopes around a loop have
 * shown the gap before the short ones in it need to be told apart. */
static void pair_up(stretches *scopes, twin ours, stretches *annotations, twin theirs) {
    for (uint32_t i = 0; i < scopes->count; i++) {
        scopes->at[i].group = ours.places[scopes->at[i].event].name;
    }
    for (uint32_t i = 0; i < annotations->count; i++) {
        annotations->at[i].group = 0;
    }
    SORT(*scopes, outermost_first);
    SORT(*annotations, outermost_first);
    int64_t gap_ns = 0;
    for (uint32_t i = 0; i < annotations->count; i++) {
        stretch *annotation = &annotations->at[i];
        const stretch wanted = {.start = annotation->start - gap_ns,
                                .end = annotation->end - gap_ns,
                                .group = theirs.places[annotation->event].name};
        annotation->group = theirs.places[annotation->event].thread;
        annotation->partner = nearest_scope(scopes, wanted);
        if (annotation->partner != NONE) {
            stretch *scope = &scopes->at[annotation->partner];
            if (scope->partner != NONE) {
                annotations->at[scope->partner].partner = NONE;
            }
            scope->partner = i;
            scope->distance_ns = distance_between(scope, &wanted);
            gap_ns = fit_to_scope(annotation, scope, gap_ns);
        }
    }
    for (uint32_t i = 0; i < annotations->count; i++) {
        if (annotations->at[i].partner != NONE) {
            theirs.places[annotations->at[i].event].role = ROLE_LEFT_OUT;
        }
    }
}

/* ---- Moving our events to their annotations ---- */

static uint32_t track_of_partner(const stretch *annotation, const stretches *scopes, twin ours) {
    return annotation->partner == NONE ? NONE : ours.places[scopes->at[annotation->partner].event].thread;
}

/* A task's scope has a track of its own, and moves to the thread that ran it. But not if another task began a
 * scope on that thread meanwhile, because the thread's ops may then be either task's. */
static void find_interrupted(stretches *annotations, const stretches *scopes, twin ours) {
    LIST(stretch *) open = {0};
    SORT(*annotations, outermost_first);
    for (uint32_t i = 0; i < annotations->count; i++) {
        stretch *next = &annotations->at[i];
        const uint32_t track = track_of_partner(next, scopes, ours);
        if (track == NONE) {
            continue;
        }
        uint32_t kept = 0;
        for (uint32_t j = 0; j < open.count; j++) {
            stretch *earlier = open.at[j];
            const bool is_open = earlier->group == next->group && earlier->end > next->start;
            earlier->is_interrupted = is_open && track_of_partner(earlier, scopes, ours) != track;
            if (is_open && !earlier->is_interrupted) {
                open.at[kept++] = earlier;
            }
        }
        open.count = kept;
        APPEND(open, next);
    }
}

static anchors find_anchors(const stretches *annotations, const stretches *scopes, twin ours) {
    anchors found = {0};
    for (uint32_t i = 0; i < annotations->count; i++) {
        const stretch *annotation = &annotations->at[i];
        const uint32_t track = track_of_partner(annotation, scopes, ours);
        if (track != NONE) {
            const stretch *scope = &scopes->at[annotation->partner];
            const int moves = track != annotation->group && !annotation->is_interrupted;
            APPEND(found, ((anchor){scope->start, annotation->start, track, annotation->group, moves}));
            APPEND(found, ((anchor){scope->end, annotation->end, track, annotation->group, -moves}));
        }
    }
    SORT(found, by_track_and_time);
    int moved_scopes_open = 0;
    for (uint32_t i = 0; i < found.count; i++) {
        anchor *next = &found.at[i];
        if (i && next[-1].track == next->track) { /* the order of a track's events never changes */
            next->their_ns = STAGETIMER_MAX_(next->their_ns, next[-1].their_ns);
        }
        moved_scopes_open += next->moves;
        next->thread = moved_scopes_open ? next->thread : next->track;
    }
    return found;
}

/* Their time and thread for a moment on our track. Between two anchors, time is stretched to fit. */
static anchor translate(const anchors *all, uint32_t track, int64_t ns) {
    anchor found = {ns, INT64_MAX, track, track, 0};
    const uint32_t passed = count_up_to(&found, all->at, all->count, sizeof found, by_track_and_time);
    const anchor *before = passed && all->at[passed - 1].track == track ? &all->at[passed - 1] : NULL;
    const anchor *after = passed < all->count && all->at[passed].track == track ? &all->at[passed] : NULL;
    if (before && after) {
        const double share = (double)(ns - before->our_ns) / (double)(after->our_ns - before->our_ns);
        found.their_ns = before->their_ns + (int64_t)(share * (double)(after->their_ns - before->their_ns));
        found.thread = before->thread;
    } else {
        const anchor *nearest = before ? before : after;
        found.their_ns = nearest ? nearest->their_ns + (ns - nearest->our_ns) : ns;
    }
    return found;
}

static void move_events(twin ours, const anchors *all) {
    for (uint32_t i = 0; i < ours.count; i++) {
        stored_event *event = &ours.events[i];
        event_place *where = &ours.places[i];
        /* A span belongs to no thread, whatever its tid says. */
        if (has_usable_time(event) && where->process == ours.process && !strchr("be", event->phase)) {
            const anchor start = translate(all, where->thread, event->start_ns);
            const anchor end = translate(all, where->thread, event->start_ns + event->duration_ns);
            event->start_ns = start.their_ns;
            event->duration_ns = end.their_ns - start.their_ns;
            where->has_moved = start.thread != where->thread;
            where->thread = start.thread;
        }
    }
}

/* The Python frame that begins or ends a scope lies across the scope's edge. A viewer would drop one of the
 * two, and it should be the frame. */
static void leave_out_crossing_frames(twin ours, twin theirs) {
    stretches all = {0};
    LIST(const stretch *) open = {0};
    gather(&all, ours, ROLE_SCOPE);
    gather(&all, theirs, ROLE_FRAME);
    SORT(all, outermost_first);
    for (uint32_t i = 0; i < all.count; i++) {
        const stretch *next = &all.at[i];
        bool is_kept = true;
        while (open.count && is_kept) {
            const stretch *last = open.at[open.count - 1];
            const bool has_ended = last->group != next->group || last->end <= next->start;
            if (!has_ended && last->end >= next->end) {
                break;
            }
            if (!has_ended && (last->is_frame || next->is_frame)) {
                theirs.places[last->is_frame ? last->event : next->event].role = ROLE_LEFT_OUT;
                is_kept = last->is_frame;
            }
            open.count -= is_kept;
        }
        if (is_kept) {
            APPEND(open, next);
        }
    }
    release(all.at);
}

void join_twins(twin ours, twin theirs) {
    stretches scopes = {0};
    stretches annotations = {0};
    gather(&scopes, ours, ROLE_SCOPE);
    gather(&annotations, theirs, ROLE_ANNOTATION);
    pair_up(&scopes, ours, &annotations, theirs);
    find_interrupted(&annotations, &scopes, ours);
    const anchors found = find_anchors(&annotations, &scopes, ours);
    move_events(ours, &found);
    leave_out_crossing_frames(ours, theirs);
}
