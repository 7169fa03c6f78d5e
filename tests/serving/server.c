/* Plays the requests on its standard input on a clock of its own, one a line: "PIPELINE SIZE OUTCOME
 * NANOSECONDS". Pipeline 0 is Flux, and 1 and 2 are both Wan. Then it leaves a request hanging for two
 * seconds, prints a port of the loopback interface, and answers everything there with the metrics. */
#define _POSIX_C_SOURCE 200809L
#include "stagetimer.h"
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static uint64_t clock_ns = 1;

static uint64_t now(void *user) {
    (void)user;
    return clock_ns;
}

static void play(stagetimer *timer, const char *size, stagetimer_outcome outcome, uint64_t ns) {
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_set_label(request, "resolution", size);
    {
        STAGETIMER_USE_BATCH(&request, 1);
        STAGETIMER_SCOPE("vae.decode");
        stagetimer_mark("first_token");
        stagetimer_count("tokens", 10);
        stagetimer_gauge("queue_length", 3);
        clock_ns += ns;
    }
    stagetimer_finish(request, outcome);
    stagetimer_destroy(request);
}

static void answer(int connection) {
    static char page[1 << 20];
    char line[1024];
    FILE *in = fdopen(connection, "r");
    while (fgets(line, sizeof line, in) && strcmp(line, "\r\n") != 0) {
    }
    const size_t length = stagetimer_format_prometheus_all(page, sizeof page);
    dprintf(connection,
            "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: %zu\r\n\r\n%s",
            length, page);
    fclose(in);
}

int main(void) {
    stagetimer *timers[3];
    char line[256];
    for (int i = 0; i < 3; i++) {
        timers[i] = stagetimer_create(&(stagetimer_desc){.name = i ? "Wan" : "Flux", .now_ns = now});
        stagetimer_set_measures(timers[i], STAGETIMER_MEASURE_CPU | STAGETIMER_MEASURE_MEMORY);
    }
    while (fgets(line, sizeof line, stdin)) {
        stagetimer *timer = timers[strtoul(strtok(line, " "), NULL, 10) % 3];
        const char *size = strtok(NULL, " ");
        const stagetimer_outcome outcome = (stagetimer_outcome)strtoul(strtok(NULL, " "), NULL, 10);
        play(timer, size, outcome, strtoull(strtok(NULL, " "), NULL, 10));
    }
    stagetimer_request(timers[0], "hung");
    clock_ns += 2000000000;

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, size) || listen(listener, 8) ||
        getsockname(listener, (struct sockaddr *)&address, &size)) {
        perror("cannot listen on the loopback interface");
        return 1;
    }
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    for (int connection; (connection = accept(listener, NULL, NULL)) >= 0;) {
        answer(connection);
    }
    return 1;
}
