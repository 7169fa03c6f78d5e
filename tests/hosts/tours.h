/* Tours: short programs that between them use every feature. Each does the same on every run, writes its
 * files into "out", and checks as it goes that errno is kept and that the host's own calls run. */
#pragma once
#include "host.h"

typedef struct {
    FILE *reports;           /* all that the library printed or formatted */
    bool saw_failure;        /* a status or a NULL handle said that something had failed */
    const stagetimer *timer; /* the one that the tour created and destroyed, if any */
    size_t timer_allocation; /* that timer's serial number on the heap */
    int markers;             /* those that the device has made and not had back */
} journal;

typedef void tour(journal *log);

tour tour_of_requests, tour_of_reports, tour_of_the_default_timer, tour_of_events, tour_of_outputs,
    tour_of_gzip, tour_of_a_captured_window, tour_of_the_flight_recorder, tour_of_variables;
