/* A small decoder with random weights, on the real ggml: `make run-ggml GGML=PREFIX`. It reads a prompt and
 * generates tokens on ggml's best back end. Its argument is a folder for the profile. */
#include "stagetimer.h"
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* ---- The glue, for any engine that has a ggml_backend_sched ---- */

static int wait_for_ggml(void *scheduler) {
    ggml_backend_sched_synchronize(scheduler);
    return 0;
}

/* What engines call print_timings and reset_timings: all the work since the last reset, of every request. */
static void print_timings(stagetimer *timer) {
    stagetimer_print(stagetimer_totals(timer), stdout);
}

static void reset_timings(stagetimer *timer) {
    stagetimer_reset(stagetimer_totals(timer));
}

/* "[[256,1024,1,1],[256,48,1,1]]", for the first two inputs. */
static void describe_inputs(const struct ggml_tensor *node, char text[256]) {
    for (int i = 0; i < 2 && node->src[i]; i++) {
        const int64_t *size = node->src[i]->ne;
        text += sprintf(text, "%c[%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 "]", i ? ',' : '[', size[0],
                        size[1], size[2], size[3]);
        sprintf(text, "]");
    }
}

/* ggml asks before a node whether we want it; if so, it runs the node, waits, and calls again. `user` points
 * to a stagetimer_scope. */
static bool time_node(struct ggml_tensor *node, bool is_before, void *user) {
    stagetimer_scope *op = user;
    if (!is_before) {
        stagetimer_pop(*op);
        return true;
    }
    if (node->op == GGML_OP_VIEW || node->op == GGML_OP_RESHAPE || node->op == GGML_OP_PERMUTE ||
        node->op == GGML_OP_TRANSPOSE) {
        return false; /* these do no work */
    }
    char shapes[256] = "";
    if (stagetimer_wants_shapes()) {
        describe_inputs(node, shapes);
    }
    *op = stagetimer_push_op(ggml_op_desc(node), shapes);
    return true;
}

/* ---- The model ---- */

enum {
    VOCABULARY = 512,
    WIDTH = 256,
    HEADS = 4,
    HEAD_WIDTH = WIDTH / HEADS,
    HIDDEN_WIDTH = 4 * WIDTH,
    LAYERS = 2,
    PROMPT_TOKENS = 48,
    NEW_TOKENS = 16,
    MAX_TOKENS = PROMPT_TOKENS + NEW_TOKENS,
    MAX_TENSORS = 256
};

typedef struct ggml_tensor tensor;

typedef struct {
    tensor *query, *key, *value, *mix, *up, *down;
    tensor *cached_keys, *cached_values; /* a row for each token so far */
} layer;

typedef struct {
    ggml_backend_t backends[2]; /* the best, and the CPU for whatever that cannot run */
    ggml_backend_sched_t scheduler;
    struct ggml_context *weights;
    ggml_backend_buffer_t memory;
    tensor *embedding, *output;
    layer layers[LAYERS];
} engine;

static void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "ggml could not %s\n", what);
        exit(1);
    }
}

static struct ggml_context *new_context(void) {
    const size_t size = MAX_TENSORS * ggml_tensor_overhead() + ggml_graph_overhead();
    return ggml_init((struct ggml_init_params){.mem_size = size, .no_alloc = true});
}

static tensor *new_matrix(const engine *e, int columns, int rows) {
    return ggml_new_tensor_2d(e->weights, GGML_TYPE_F32, columns, rows);
}

static void fill_at_random(tensor *matrix) {
    float *numbers = malloc(ggml_nbytes(matrix));
    require(numbers, "allocate the weights");
    for (int64_t i = 0; i < ggml_nelements(matrix); i++) {
        numbers[i] = ((float)rand() / (float)RAND_MAX - 0.5F) / sqrtf((float)matrix->ne[0]);
    }
    ggml_backend_tensor_set(matrix, numbers, 0, ggml_nbytes(matrix));
    free(numbers);
}

static engine load_engine(void) {
    ggml_backend_load_all();
    engine e = {.backends = {ggml_backend_init_best(), ggml_backend_init_by_name("CPU", NULL)},
                .weights = new_context()};
    require(e.backends[0] && e.backends[1], "find a back end");
    e.scheduler = ggml_backend_sched_new(e.backends, NULL, 2, GGML_DEFAULT_GRAPH_SIZE, false, true);
    e.embedding = new_matrix(&e, WIDTH, VOCABULARY);
    e.output = new_matrix(&e, WIDTH, VOCABULARY);
    for (layer *l = e.layers; l < e.layers + LAYERS; l++) {
        l->query = new_matrix(&e, WIDTH, WIDTH);
        l->key = new_matrix(&e, WIDTH, WIDTH);
        l->value = new_matrix(&e, WIDTH, WIDTH);
        l->mix = new_matrix(&e, WIDTH, WIDTH);
        l->up = new_matrix(&e, WIDTH, HIDDEN_WIDTH);
        l->down = new_matrix(&e, HIDDEN_WIDTH, WIDTH);
        l->cached_keys = new_matrix(&e, WIDTH, MAX_TOKENS);
        l->cached_values = new_matrix(&e, WIDTH, MAX_TOKENS);
    }
    e.memory = ggml_backend_alloc_ctx_tensors(e.weights, e.backends[0]);
    require(e.memory, "allocate the weights");
    ggml_backend_buffer_set_usage(e.memory, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    for (tensor *t = ggml_get_first_tensor(e.weights); t; t = ggml_get_next_tensor(e.weights, t)) {
        fill_at_random(t);
    }
    return e;
}

static void free_engine(const engine *e) {
    ggml_backend_sched_free(e->scheduler);
    ggml_backend_buffer_free(e->memory);
    ggml_free(e->weights);
    ggml_backend_free(e->backends[0]);
    ggml_backend_free(e->backends[1]);
}

/* One run of the model, on `count` tokens that follow `past` others. */
typedef struct {
    int past, count;
    struct ggml_context *context;
    struct ggml_cgraph *graph;
    tensor *tokens, *logits;
} pass;

/* Appends rows to a cache, and returns all its rows so far as [HEAD_WIDTH, HEADS, tokens]. */
static tensor *append_to_cache(const pass *p, tensor *cache, tensor *rows) {
    const size_t row_bytes = cache->nb[1];
    tensor *end = ggml_view_2d(p->context, cache, WIDTH, p->count, row_bytes, (size_t)p->past * row_bytes);
    ggml_build_forward_expand(p->graph, ggml_cpy(p->context, rows, end));
    return ggml_view_3d(p->context, cache, HEAD_WIDTH, HEADS, p->past + p->count, row_bytes / HEADS,
                        row_bytes, 0);
}

static tensor *attend(const pass *p, const layer *l, tensor *x) {
    struct ggml_context *c = p->context;
    tensor *keys = append_to_cache(p, l->cached_keys, ggml_mul_mat(c, l->key, x));
    tensor *values = append_to_cache(p, l->cached_values, ggml_mul_mat(c, l->value, x));
    tensor *queries = ggml_reshape_3d(c, ggml_mul_mat(c, l->query, x), HEAD_WIDTH, HEADS, p->count);
    tensor *scores = ggml_mul_mat(c, ggml_permute(c, keys, 0, 2, 1, 3), ggml_permute(c, queries, 0, 2, 1, 3));
    scores = ggml_soft_max_ext(c, ggml_diag_mask_inf(c, scores, p->past), NULL, 1 / sqrtf(HEAD_WIDTH), 0);
    tensor *heads = ggml_mul_mat(c, ggml_cont(c, ggml_permute(c, values, 1, 2, 0, 3)), scores);
    return ggml_mul_mat(c, l->mix, ggml_cont_2d(c, ggml_permute(c, heads, 0, 2, 1, 3), WIDTH, p->count));
}

static pass build_graph(const engine *e, int past, int count) {
    struct ggml_context *c = new_context();
    pass p = {past, count, c, ggml_new_graph(c), ggml_new_tensor_1d(c, GGML_TYPE_I32, count), NULL};
    ggml_set_input(p.tokens);
    tensor *x = ggml_get_rows(c, e->embedding, p.tokens);
    for (const layer *l = e->layers; l < e->layers + LAYERS; l++) {
        x = ggml_add(c, x, attend(&p, l, ggml_rms_norm(c, x, 1e-5F)));
        tensor *hidden = ggml_silu(c, ggml_mul_mat(c, l->up, ggml_rms_norm(c, x, 1e-5F)));
        x = ggml_add(c, x, ggml_mul_mat(c, l->down, hidden));
    }
    p.logits = ggml_mul_mat(c, e->output, ggml_view_1d(c, x, WIDTH, (size_t)(count - 1) * x->nb[1]));
    ggml_set_output(p.logits);
    ggml_build_forward_expand(p.graph, p.logits);
    ggml_backend_sched_reset(e->scheduler);
    require(ggml_backend_sched_alloc_graph(e->scheduler, p.graph), "allocate a graph");
    return p;
}

/* Waits for the logits, and picks the likeliest token. */
static int32_t sample(const engine *e, const tensor *logits) {
    float scores[VOCABULARY];
    int32_t best = 0;
    ggml_backend_sched_synchronize(e->scheduler);
    ggml_backend_tensor_get(logits, scores, 0, sizeof scores);
    for (int32_t token = 1; token < VOCABULARY; token++) {
        best = scores[token] > scores[best] ? token : best;
    }
    return best;
}

/* ---- The timed pipeline ---- */

/* On a GPU "compute" only queues the work. Without the sync hook, its time would show up in "sample". */
static int32_t next_token(const engine *e, const int32_t *tokens, int past, int count) {
    const pass p = STAGETIMER_CALL("build_graph", build_graph(e, past, count));
    ggml_backend_tensor_set(p.tokens, tokens + past, 0, ggml_nbytes(p.tokens));
    const enum ggml_status status =
        STAGETIMER_CALL("compute", ggml_backend_sched_graph_compute_async(e->scheduler, p.graph));
    require(status == GGML_STATUS_SUCCESS, "compute a graph");
    const int32_t token = STAGETIMER_CALL("sample", sample(e, p.logits));
    ggml_free(p.context);
    return token;
}

static void generate(stagetimer *timer, const engine *e) {
    STAGETIMER_FORWARD(timer);
    int32_t tokens[MAX_TOKENS + 1];
    for (int i = 0; i < PROMPT_TOKENS; i++) {
        tokens[i] = rand() % VOCABULARY;
    }

    const stagetimer_scope prefill = stagetimer_push("prefill");
    tokens[PROMPT_TOKENS] = next_token(e, tokens, 0, PROMPT_TOKENS);
    stagetimer_count("tokens", PROMPT_TOKENS);
    stagetimer_mark("first_token");
    stagetimer_pop(prefill);

    STAGETIMER_SCOPE("decode");
    for (int past = PROMPT_TOKENS; past < MAX_TOKENS; past++) {
        STAGETIMER_STEP(past - PROMPT_TOKENS);
        tokens[past + 1] = next_token(e, tokens, past, 1);
        stagetimer_count("tokens", 1);
    }
}

int main(int argc, char **argv) {
    const engine e = load_engine();
    const stagetimer_device device = {
        .name = ggml_backend_name(e.backends[0]), .user = e.scheduler, .sync = wait_for_ggml};
    stagetimer *timer = stagetimer_create(&(stagetimer_desc){.name = "Decoder", .device = device});

    generate(timer, &e); /* warms up: a GPU back end compiles its kernels here */
    reset_timings(timer);
    generate(timer, &e);
    stagetimer_print(timer, stdout);

    puts("\nAfter another request, the totals since the warm-up:\n");
    generate(timer, &e);
    print_timings(timer);

    puts("\nOnce more with each op timed, which is slower, since ggml now waits after every node:\n");
    fflush(stdout);
    stagetimer_scope op = 0;
    ggml_backend_sched_set_eval_callback(e.scheduler, time_node, &op);
    stagetimer_profile_start(timer,
                             &(stagetimer_profile_desc){.dir = argc > 1 ? argv[1] : NULL, .id = "ggml"});
    generate(timer, &e);
    const stagetimer_status status = stagetimer_profile_stop(timer);
    stagetimer_print(timer, stdout);
    putchar('\n');
    stagetimer_print_ops(timer, stdout, &(stagetimer_ops_desc){.by = STAGETIMER_BY_SHAPE, .limit = 8});

    stagetimer_destroy(timer); /* first, because its hook uses the scheduler */
    free_engine(&e);
    return status != STAGETIMER_OK;
}
