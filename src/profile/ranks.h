/* This process's rank among those that a launcher started. */
#pragma once
#include "../core/hooks.h"

/* The first of the comma-separated variables that is set to a number. */
STAGETIMER_COLD_ unsigned stagetimer_first_number_(const stagetimer *timer, const char *variables,
                                                   unsigned otherwise) {
    for (stagetimer_word_ word; (word = stagetimer_next_item_(&variables)).length;) {
        char variable[32] = "";
        uint64_t number = 0;
        memcpy(variable, word.at, word.length);
        word = stagetimer_env_(variable);
        if (stagetimer_parse_count_(word, &number) && number <= INT32_MAX) {
            return (unsigned)number;
        }
        if (word.length) {
            stagetimer_reject_variable_(timer, variable, "a whole number");
        }
    }
    return otherwise;
}

/* Slurm's variables come last, because the launchers that run under it inherit them. */
STAGETIMER_COLD_ void stagetimer_find_rank_(const stagetimer *timer, unsigned *rank, unsigned *world_size) {
    stagetimer_lock_(timer->state);
    *rank = timer->state->rank;
    *world_size = timer->state->world_size;
    stagetimer_unlock_(timer->state);
    if (!*world_size) {
        *rank =
            stagetimer_first_number_(timer, "RANK,OMPI_COMM_WORLD_RANK,PMIX_RANK,PMI_RANK,SLURM_PROCID", 0);
        *world_size =
            stagetimer_first_number_(timer, "WORLD_SIZE,OMPI_COMM_WORLD_SIZE,PMI_SIZE,SLURM_NTASKS", 1);
        *world_size = STAGETIMER_MAX_(*world_size, *rank + 1);
    }
}

/* Sets the rank for the profiles that start from now on, in place of the launcher's. */
STAGETIMER_API_ stagetimer_status stagetimer_set_rank(int rank, int world_size) {
    if (rank < 0 || rank >= world_size) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    stagetimer_state_ *state = stagetimer_process_();
    if (!state) {
        return STAGETIMER_OUT_OF_MEMORY;
    }
    stagetimer_lock_(state);
    state->rank = (unsigned)rank;
    state->world_size = (unsigned)world_size;
    stagetimer_unlock_(state);
    return STAGETIMER_OK;
}
