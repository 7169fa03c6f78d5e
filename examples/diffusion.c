/* Serves three requests, prints each one's stages, and leaves the pictures and a trace in a folder:
 * the first argument, or "build". */
#include "stagetimer.h"
#include "model/model.h"
#include <stdlib.h>

enum { STEPS = 30 };

static void diffuse(const model *m, latent *z, const embedding *text) {
    add_noise(m, z, 7);
    for (int i = 0; i < STEPS; i++) {
        STAGETIMER_STEP(i);
        denoise_step(m, z, text, i, STEPS);
    }
}

static image *forward(const model *m, const image *sketch, const char *prompt) {
    STAGETIMER_FORWARD(stagetimer_default());
    tokens *words = STAGETIMER_CALL("tokenizer", tokenize(prompt));
    embedding *text = STAGETIMER_CALL("text_encoder", encode_text(m, words));
    latent *z = STAGETIMER_CALL("vae.encode", vae_encode(m, sketch));
    STAGETIMER_CALL("diffuse", diffuse(m, z, text));
    image *picture = STAGETIMER_CALL("vae.decode", vae_decode(m, z));
    free(words);
    free(text);
    free(z);
    return picture;
}

static bool serve(const model *m, const image *sketch, const char *prompt, const char *path) {
    image *picture = forward(m, sketch, prompt);
    const bool saved = image_save(picture, path);
    printf("\n\"%s\": %s %s\n", prompt, saved ? "saved as" : "could not be saved as", path);
    stagetimer_print(stagetimer_default(), stdout);
    free(picture);
    return saved;
}

static void announce(void *user, const char *path) {
    (void)user;
    printf("To see the trace, open https://ui.perfetto.dev and drop this file on it:\n%s\n", path);
}

int main(int argc, char **argv) {
    static const char *const prompts[] = {"a red sun over the sea", "a moon over mountains at night",
                                          "northern lights over a pine forest"};
    const char *folder = argc > 1 ? argv[1] : "build";
    stagetimer *timer = stagetimer_default();
    stagetimer_configure(timer, &(stagetimer_desc){.name = "Diffusion"});
    model *m = STAGETIMER_CALL("load", model_load(256));
    image *sketch = image_sketch(m);

    /* A timer has one profile at a time, so leave room for one that the environment asks for. */
    if (!getenv("STAGETIMER_PROFILE")) {
        stagetimer_profile_start(
            timer, &(stagetimer_profile_desc){.dir = folder, .id = "diffusion", .on_file = announce});
    }
    bool served = true;
    for (int i = 0; i < 3 && served; i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/picture-%d.png", folder, i + 1);
        served = serve(m, sketch, prompts[i], path);
    }
    printf("\n");
    fflush(stdout);
    stagetimer_profile_stop(timer);
    free(sketch);
    model_free(m);
    return !served;
}
