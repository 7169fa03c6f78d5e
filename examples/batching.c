/* A small serving engine. Clients queue requests, a batcher groups them, and a worker runs each batch through
 * the model. Every client prints its request's own durations, and the one slow request leaves a trace in a
 * folder: the first argument, or "build". */
#include "stagetimer.h"
#include "model/model.h"
#include <pthread.h>
#include <stdlib.h>

enum { CLIENTS = 4, ROUNDS = 3, STEPS = 20, SLOW_STEPS = 8000, SLOW_MS = 400 };

typedef struct job {
    stagetimer *request;
    stagetimer_span waiting;
    embedding *text;
    latent *z;
    int steps;
    bool done;
    struct job *next; /* in the queue, then in its batch */
} job;

/* One lock and one condition guard the queue, the batch that is ready, and every job's `done`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static job *queue, *ready;
static bool closing;
static model *m;
static image *sketch;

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

static void prepare(job *work, const char *prompt) {
    STAGETIMER_USE(work->request);
    tokens *words = tokenize(prompt);
    work->text = STAGETIMER_CALL("text_encoder", encode_text(m, words));
    work->z = STAGETIMER_CALL("vae.encode", vae_encode(m, sketch));
    add_noise(m, work->z, 7);
    free(words);
}

static image *decode(const job *work) {
    STAGETIMER_USE(work->request);
    return STAGETIMER_CALL("vae.decode", vae_decode(m, work->z));
}

static void ask(const char *id, int steps) {
    job work = {.request = stagetimer_request(stagetimer_default(), id), .steps = steps};
    prepare(&work, "a red sun over the sea");
    submit_and_wait(&work);
    image *picture = decode(&work);
    stagetimer_finish(work.request, picture ? STAGETIMER_SUCCEEDED : STAGETIMER_FAILED);

    char durations[512];
    stagetimer_format_json(work.request, durations, sizeof durations);
    printf("%-10s X-Stage-Durations: %s\n", id, durations);
    if (steps == SLOW_STEPS) {
        printf("\n");
        stagetimer_print(work.request, stdout);
    }
    stagetimer_destroy(work.request);
    free(picture);
    free(work.text);
    free(work.z);
}

static void *client(void *name) {
    for (int round = 1; round <= ROUNDS; round++) {
        char id[32];
        snprintf(id, sizeof id, "%s-%d", (const char *)name, round);
        ask(id, STEPS);
    }
    return NULL;
}

/* Whatever is in the queue when the worker has taken the last batch is the next one. */
static void *batcher(void *unused) {
    pthread_mutex_lock(&lock);
    while (!closing) {
        if (queue && !ready) {
            ready = queue;
            queue = NULL;
            pthread_cond_broadcast(&changed);
        } else {
            pthread_cond_wait(&changed, &lock);
        }
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

/* Runs one step for the members that need it, and returns how many did. */
static size_t run_step(const job *batch, int step) {
    stagetimer *members[CLIENTS];
    size_t count = 0;
    for (const job *work = batch; work; work = work->next) {
        if (step < work->steps) {
            members[count++] = work->request;
        }
    }
    STAGETIMER_USE_BATCH(members, count);
    STAGETIMER_STEP(step);
    for (const job *work = batch; work; work = work->next) {
        if (step < work->steps) {
            denoise_step(m, work->z, work->text, step, work->steps);
        }
    }
    return count;
}

static void *worker(void *unused) {
    pthread_mutex_lock(&lock);
    while (!closing) {
        job *batch = ready;
        if (!batch) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        ready = NULL;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&lock);
        for (job *work = batch; work; work = work->next) {
            stagetimer_end(&work->waiting);
        }
        for (int step = 0; run_step(batch, step); step++) {
        }
        pthread_mutex_lock(&lock);
        for (job *work = batch; work; work = work->next) {
            work->done = true;
        }
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

static pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, argument)) {
        fputs("cannot start a thread\n", stderr);
        exit(1);
    }
    return thread;
}

int main(int argc, char **argv) {
    static char names[CLIENTS][8] = {"north", "east", "south", "west"};
    static char metrics[1 << 16];
    stagetimer *timer = stagetimer_default();
    stagetimer_configure(timer, &(stagetimer_desc){.name = "Engine"});
    m = STAGETIMER_CALL("load", model_load(64));
    sketch = image_sketch(m);
    stagetimer_profile_start(timer,
                             &(stagetimer_profile_desc){.dir = argc > 1 ? argv[1] : "build",
                                                        .slower_than_ns = SLOW_MS * UINT64_C(1000000)});

    const pthread_t engine[] = {start(batcher, NULL), start(worker, NULL)};
    pthread_t clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        clients[i] = start(client, names[i]);
    }
    for (int i = 0; i < CLIENTS; i++) {
        pthread_join(clients[i], NULL);
    }
    ask("slow", SLOW_STEPS);

    pthread_mutex_lock(&lock);
    closing = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    pthread_join(engine[0], NULL);
    pthread_join(engine[1], NULL);
    stagetimer_profile_stop(timer);
    printf("\n");
    stagetimer_print_summary(timer, stdout);
    stagetimer_format_prometheus(timer, metrics, sizeof metrics);
    printf("\n%s", metrics);
    free(sketch);
    model_free(m);
    return stagetimer_requests(timer, STAGETIMER_FAILED) != 0;
}
