/* A small serving engine, and how an operator looks into it. Clients queue requests at two resolutions, and a
 * worker runs them through the model in batches. Then one request is starved of a core, and one gets stuck.
 * The metrics and the slow requests' traces go into a folder: the first argument, or "build". */
#include "stagetimer.h"
#include "model/model.h"
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { CLIENTS = 4, ROUNDS = 3, STEPS = 20, SLOW_MS = 500, HOGS_A_CORE = 3, MAX_HOGS = 768 };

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
    embedding *text;
    latent *z;
    bool done;
    struct job *next; /* in the queue, then in its batch */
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

static void prepare(job *work, const char *prompt) {
    STAGETIMER_USE(work->request);
    const model *m = work->size->m;
    tokens *words = tokenize(prompt);
    work->text = STAGETIMER_CALL("text_encoder", encode_text(m, words));
    work->z = STAGETIMER_CALL("vae.encode", vae_encode(m, work->size->sketch));
    add_noise(m, work->z, 7);
    free(words);
}

static void submit_and_wait(job *work) {
    work->waiting = stagetimer_begin(work->request, "queue");
    pthread_mutex_lock(&lock);
    work->next = queue;
    queue = work;
    pthread_cond_broadcast(&changed);
    while (!work->done) {
        pthread_cond_wait(&changed, &lock);
    }
    pthread_mutex_unlock(&lock);
}

static image *decode(const job *work) {
    STAGETIMER_USE(work->request);
    STAGETIMER_SCOPE("vae.decode");
    image *picture = vae_decode(work->size->m, work->z);
    stagetimer_count("images", picture != NULL);
    return picture;
}

/* Returns the finished request, which the caller destroys. */
static stagetimer *serve(const char *id, const resolution *size) {
    job work = {.request = stagetimer_request(stagetimer_default(), id), .size = size};
    stagetimer_set_label(work.request, "resolution", size->label);
    prepare(&work, "a red sun over the sea");
    submit_and_wait(&work);
    image *picture = decode(&work);
    stagetimer_finish(work.request, picture ? STAGETIMER_SUCCEEDED : STAGETIMER_FAILED);
    free(picture);
    free(work.text);
    free(work.z);
    return work.request;
}

static void run_batch(job *batch) {
    stagetimer *members[CLIENTS];
    size_t count = 0;
    for (job *work = batch; work; work = work->next) {
        stagetimer_end(&work->waiting);
        members[count++] = work->request;
    }
    STAGETIMER_USE_BATCH(members, count);
    STAGETIMER_SCOPE("diffuse");
    for (int step = 0; step < STEPS; step++) {
        STAGETIMER_STEP(step);
        pthread_mutex_lock(&weights);
        for (const job *work = batch; work; work = work->next) {
            denoise_step(work->size->m, work->z, work->text, step, STEPS);
        }
        pthread_mutex_unlock(&weights);
    }
}

/* Whatever is in the queue when one batch is done is the next. */
static void *worker(void *unused) {
    pthread_mutex_lock(&lock);
    while (!closing) {
        job *batch = queue;
        if (!batch) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        queue = NULL;
        pthread_mutex_unlock(&lock);
        run_batch(batch);
        pthread_mutex_lock(&lock);
        for (job *work = batch; work; work = work->next) {
            work->done = true;
        }
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

/* ---- A normal day, and two bad ones ---- */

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

static void *unlucky_client(void *id) {
    stagetimer_destroy(serve(id, &small));
    return NULL;
}

/* The weights stay locked, as if a reload had hung, and the list of open requests says where that hurts. */
static void serve_a_stuck_request(void) {
    static char id[] = "unlucky";
    pthread_mutex_lock(&weights);
    const pthread_t thread = start(unlucky_client, id);
    sleep(1);
    stagetimer_print_open(stagetimer_default(), stdout);
    pthread_mutex_unlock(&weights);
    pthread_join(thread, NULL);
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
        sizes[i]->m = model_load(sizes[i]->pixels);
        sizes[i]->sketch = image_sketch(sizes[i]->m);
    }
    stagetimer_set_measures(timer, STAGETIMER_MEASURE_CPU | STAGETIMER_MEASURE_MEMORY);
    stagetimer_profile_start(
        timer, &(stagetimer_profile_desc){.dir = folder, .slower_than_ns = SLOW_MS * UINT64_C(1000000)});
    const pthread_t engine = start(worker, NULL);

    puts("\n== How fast is it, at each resolution?");
    serve_clients();
    puts("\n== Why was this request slow?");
    serve_a_starved_request();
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
