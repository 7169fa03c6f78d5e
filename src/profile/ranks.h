/* This process's rank among those that a launcher started. */
#pragma once
#include "../host/caller.h"

/* The first of the comma-separated variables that is set to a number. */
STAGETIMER_COLD_ unsigned stagetimer_first_number_(stagetimer_pipeline_ *pipeline, const char *variables,
                                                   unsigned otherwise) {
    for (stagetimer_word_ word; (word = stagetimer_next_item_(&variables)).length;) {
        char variable[32] = "";
        uint64_t number = 0;
        memcpy(variable, word.at, word.length);
        word = stagetimer_variable_of_(&pipeline->troubles, variable);
        if (stagetimer_parse_count_(word, &number) && number <= INT32_MAX) {
            return (unsigned)number;
        }
        if (word.length) {
            stagetimer_reject_variable_(pipeline, variable, "a whole number");
        }
    }
    return otherwise;
}

/* Slurm's variables come last, because the launchers that run under it inherit them. */
static inline void stagetimer_find_rank_(stagetimer_pipeline_ *pipeline, unsigned *rank,
                                         unsigned *world_size) {
    stagetimer_process_ *process = pipeline->handle.process;
    stagetimer_lock_(&process->lock);
    *rank = process->rank;
    *world_size = process->world_size;
    stagetimer_unlock_(&process->lock);
    if (!*world_size) {
        *rank = stagetimer_first_number_(
            pipeline,
            "RANK,OMPI_COMM_WORLD_RANK,MV2_COMM_WORLD_RANK,PMIX_RANK,PMI_RANK,PALS_RANKID,SLURM_PROCID", 0);
        *world_size = stagetimer_first_number_(
            pipeline, "WORLD_SIZE,OMPI_COMM_WORLD_SIZE,MV2_COMM_WORLD_SIZE,PMI_SIZE,SLURM_NTASKS", 1);
        *world_size = STAGETIMER_MAX_(*world_size, *rank + 1);
    }
}

STAGETIMER_API_ stagetimer_status stagetimer_set_rank(int rank, int world_size) {
    if (rank < 0 || rank >= world_size) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    if (!caller.thread) {
        return STAGETIMER_OUT_OF_MEMORY;
    }
    stagetimer_process_ *process = caller.task->process;
    stagetimer_lock_(&process->lock);
    process->rank = (unsigned)rank;
    process->world_size = (unsigned)world_size;
    stagetimer_unlock_(&process->lock);
    return STAGETIMER_OK;
}
