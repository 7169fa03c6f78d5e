/* A small serving engine, and how an operator looks into it. Clients queue requests at two resolutions, and a
 * worker steps them through the model as one batch, which a new request joins between two steps. Then one
 * request is starved of a core, one is stalled by another's long prompt, and one gets stuck. The metrics and
 * the flight recorder's traces go into a folder: the first argument, or "build". */
#include "stagetimer.h"
#include "model/model.h"
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { CLIENTS = 4, ROUNDS = 3, STEPS = 20, LONG_PROMPT_CHUNKS = 64, HOGS_A_CORE = 3, MAX_HOGS = 768 };
enum { SLOW_NS = 500000000, STALL_NS = 100000000 };

typedef struct {
    int pixels;
    const char *label;
    model *m;
    image *sketch;
} resolution;

typedef struct job {
    stagetimer *request;
    stagetimer_span waiting;
    const resolution *size;
    int prompt_chunks; /* the text encoder reads a long prompt in several */
    embedding *text;
    latent *z;
    int steps_done;
    bool done;
    struct job *next; /* in the queue, then in the batch */
} job;

static resolution small = {64, "64", NULL, NULL};
static resolution large = {128, "128", NULL, NULL};

/* One lock and one condition guard the queue, `closing` and every job's `done`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static job *queue;
static bool closing;

/* The worker holds it for each step. */
static pthread_mutex_t weights = PTHREAD_MUTEX_INITIALIZER;

static pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, argument)) {
        fputs("cannot start a thread\n", stderr);
        exit(1);
    }
    return thread;
}

/* ---- The engine ---- */

static void submit(job *work, const char *id, const resolution *size, int prompt_chunks) {
    *work = (job){.request = stagetimer_request(stagetimer_default(), id), .size = size};
    work->prompt_chunks = prompt_chunks;
    stagetimer_set_label(work->request, "resolution", size->label);
    work->waiting = stagetimer_begin(work->request, "queue");
    pthread_mutex_lock(&lock);
    job **last = &queue;
    while (*last) {
        last = &(*last)->next;
    }
    *last = work;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static image *decode(const job *work) {
    STAGETIMER_USE(work->request);
    STAGETIMER_SCOPE("vae.decode");
    image *picture = vae_decode(work->size->m, work->z);
    stagetimer_count("images", picture != NULL);
    return picture;
}

/* Waits for the worker, and returns the finished request, which the caller destroys. */
static stagetimer *collect(job *work) {
    pthread_mutex_lock(&lock);
    while (!work->done) {
        pthread_cond_wait(&changed, &lock);
    }
    pthread_mutex_unlock(&lock);
    image *picture = decode(work);
    stagetimer_finish(work->request, picture ? STAGETIMER_SUCCEEDED : STAGETIMER_FAILED);
    free(picture);
    free(work->text);
    free(work->z);
    return work->request;
}

static stagetimer *serve(const char *id, const resolution *size) {
    job work;
    submit(&work, id, size, 1);
    return collect(&work);
}

/* All that a request needs before its first step. The batch waits meanwhile. */
static void prefill(job *work) {
    stagetimer_end(&work->waiting);
    STAGETIMER_USE(work->request);
    STAGETIMER_SCOPE("prefill");
    const model *m = work->size->m;
    tokens *words = tokenize("a red sun over the sea");
    for (int chunk = 0; chunk < work->prompt_chunks; chunk++) {
        free(work->text);
        work->text = STAGETIMER_CALL("text_encoder", encode_text(m, words));
    }
    work->z = STAGETIMER_CALL("vae.encode", vae_encode(m, work->size->sketch));
    add_noise(m, work->z, 7);
    free(words);
}

static void step_batch(job *batch, int step) {
    stagetimer *members[CLIENTS];
    size_t count = 0;
    for (const job *work = batch; work; work = work->next) {
        members[count++] = work->request;
    }
    STAGETIMER_USE_BATCH(members, count);
    STAGETIMER_STEP(step);
    pthread_mutex_lock(&weights);
    for (job *work = batch; work; work = work->next) {
        denoise_step(work->size->m, work->z, work->text, work->steps_done++, STEPS);
    }
    pthread_mutex_unlock(&weights);
}

/* Takes the jobs that have had all their steps out of the batch. Needs the lock. */
static void hand_back(job **batch) {
    while (*batch) {
        job *work = *batch;
        if (work->steps_done < STEPS) {
            batch = &work->next;
        } else {
            *batch = work->next;
            work->done = true;
            pthread_cond_broadcast(&changed);
        }
    }
}

/* Before each step, the request that has waited longest joins the batch. */
static void *worker(void *unused) {
    job *batch = NULL;
    int step = 0;
    pthread_mutex_lock(&lock);
    while (!closing) {
        job *joining = queue;
        if (!joining && !batch) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        queue = joining ? joining->next : NULL;
        pthread_mutex_unlock(&lock);
        step = batch ? step + 1 : 0;
        if (joining) {
            prefill(joining);
            joining->next = batch;
            batch = joining;
        }
        step_batch(batch, step);
        pthread_mutex_lock(&lock);
        hand_back(&batch);
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

/* ---- A normal day, and three bad ones ---- */

static void *client(void *size) {
    for (int round = 0; round < ROUNDS; round++) {
        stagetimer_destroy(serve(NULL, size));
    }
    return NULL;
}

static void serve_clients(void) {
    pthread_t clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        clients[i] = start(client, i % 2 ? &large : &small);
    }
    for (int i = 0; i < CLIENTS; i++) {
        pthread_join(clients[i], NULL);
    }
    stagetimer_print_summary(stagetimer_default(), stdout);
}

static void *hog(void *stop) {
    while (!__atomic_load_n((const bool *)stop, __ATOMIC_RELAXED)) {
    }
    return NULL;
}

/* Other work takes every core, and the request's table says so. */
static void serve_a_starved_request(void) {
    static pthread_t hogs[MAX_HOGS];
    bool stop = false;
    long count = 0;
    while (count < MAX_HOGS && count < HOGS_A_CORE * sysconf(_SC_NPROCESSORS_ONLN)) {
        hogs[count++] = start(hog, &stop);
    }
    stagetimer *request = serve("starved", &large);
    __atomic_store_n(&stop, true, __ATOMIC_RELAXED);
    while (count) {
        pthread_join(hogs[--count], NULL);
    }
    stagetimer_print(request, stdout);
    stagetimer_destroy(request);
}

/* A long prompt's prefill runs between two of another request's steps, and the flight recorder warns of it.
 */
static void serve_a_stalled_request(void) {
    job stream;
    job essay;
    pthread_mutex_lock(&weights); /* so that the second is in the queue before the first has had a step */
    submit(&stream, "stream", &small, 1);
    submit(&essay, "essay", &small, LONG_PROMPT_CHUNKS);
    pthread_mutex_unlock(&weights);
    stagetimer_destroy(collect(&stream));
    stagetimer_destroy(collect(&essay));
}

/* The weights stay locked, as if a reload had hung, and the list of open requests says where that hurts. */
static void serve_a_stuck_request(void) {
    job work;
    pthread_mutex_lock(&weights);
    submit(&work, "unlucky", &small, 1);
    sleep(1);
    stagetimer_print_open(stagetimer_default(), stdout);
    pthread_mutex_unlock(&weights);
    stagetimer_destroy(collect(&work));
}

/* What a server would answer at /metrics. */
static bool save_metrics(const char *folder) {
    static char page[1 << 20];
    char path[4096];
    snprintf(path, sizeof path, "%s/metrics.txt", folder);
    const size_t length = stagetimer_format_prometheus_all(page, sizeof page);
    FILE *file = length < sizeof page ? fopen(path, "w") : NULL;
    const bool written = file && fputs(page, file) >= 0;
    const bool saved = file && !fclose(file) && written;
    printf("%s %s\n", saved ? "The metrics are in" : "Cannot write", path);
    return saved;
}

int main(int argc, char **argv) {
    const char *folder = argc > 1 ? argv[1] : "build";
    resolution *const sizes[] = {&small, &large};
    stagetimer *timer = stagetimer_default();
    setvbuf(stdout, NULL, _IOLBF, 0);
    stagetimer_configure(timer, &(stagetimer_desc){.name = "Engine"});
    for (int i = 0; i < 2; i++) {
        STAGETIMER_USE(stagetimer_totals(timer)); /* loading is the work of no request */
        sizes[i]->m = model_load(sizes[i]->pixels);
        sizes[i]->sketch = image_sketch(sizes[i]->m);
    }
    stagetimer_set_measures(timer, STAGETIMER_MEASURE_CPU | STAGETIMER_MEASURE_MEMORY);
    stagetimer_profile_start(
        timer, &(stagetimer_profile_desc){.dir = folder, .slower_than_ns = SLOW_NS, .stall_ns = STALL_NS});
    const pthread_t engine = start(worker, NULL);

    puts("\n== How fast is it, at each resolution?");
    serve_clients();
    puts("\n== Why was this request slow?");
    serve_a_starved_request();
    puts("\n== Why did this request stop between two steps?");
    serve_a_stalled_request();
    puts("\n== What is it stuck on?");
    serve_a_stuck_request();

    pthread_mutex_lock(&lock);
    closing = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    pthread_join(engine, NULL);
    stagetimer_profile_stop(timer);
    for (int i = 0; i < 2; i++) {
        free(sizes[i]->sketch);
        model_free(sizes[i]->m);
    }
    return !save_metrics(folder) || stagetimer_requests(timer, STAGETIMER_FAILED);
}
