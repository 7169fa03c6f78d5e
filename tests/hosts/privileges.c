/* Serves one request. With "raised" it first runs itself again as a set-user-ID program would be run, which
 * only root can arrange. */
#define _GNU_SOURCE
#include "stagetimer.h"
#include <unistd.h>

enum { NOBODY = 65534 };

int main(int argc, char **argv) {
    if (argc > 1) {
        if (!setreuid(NOBODY, 0)) {
            execl(argv[0], argv[0], (char *)NULL);
        }
        perror("this test must run as root");
        return 1;
    }
    {
        STAGETIMER_FORWARD(stagetimer_default());
        STAGETIMER_SCOPE("secret");
    }
    return (int)stagetimer_print(stagetimer_default(), stdout);
}
