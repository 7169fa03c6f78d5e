/* A user's whole program. */
#include "stagetimer.h"

static int decode(int latent) {
    return latent + 1;
}

static int forward(int input) {
    STAGETIMER_FORWARD(stagetimer_default());
    return STAGETIMER_CALL("vae.decode", decode(input));
}

int main(void) {
    printf("%d from version %s\n", forward(1), STAGETIMER_VERSION);
    return (int)stagetimer_print(stagetimer_default(), stdout);
}
