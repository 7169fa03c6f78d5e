/* The variables that launchers and SGLang set, and the names that they give a profile's files. */
#define _POSIX_C_SOURCE 200809L
#include "rig.h"

static void profile_one_request(void) {
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(stagetimer_profile_start(timer, &(stagetimer_profile_desc){.id = "p"}), STAGETIMER_OK);
    run_request(timer, &machine.queues[0]);
    stagetimer_destroy(timer);
}

TEST(mvapich_rank_comes_before_slurms) {
    setenv("SLURM_PROCID", "0", 1);
    setenv("SLURM_NTASKS", "1", 1);
    setenv("MV2_COMM_WORLD_RANK", "2", 1);
    setenv("MV2_COMM_WORLD_SIZE", "8", 1);
    profile_one_request();
    EXPECT_HAS(read_file("logs/p-full_stages-global-rank2.trace.json"), "{\"rank\":2,\"world_size\":8}");
}

TEST(pals_rank_comes_before_slurms) {
    setenv("SLURM_PROCID", "0", 1);
    setenv("PALS_RANKID", "5", 1);
    profile_one_request();
    EXPECT_STR(list_folder("logs"), "p-full_stages-global-rank5.trace.json\n");
}

TEST(sglangs_diffusion_folder_comes_between_ours_and_its_general_one) {
    setenv("SGLANG_TORCH_PROFILER_DIR", "general", 1);
    setenv("SGLANG_DIFFUSION_TORCH_PROFILER_DIR", "diffusion", 1);
    profile_one_request();
    setenv("STAGETIMER_PROFILE_DIR", "ours", 1);
    profile_one_request();
    EXPECT_STR(list_folder("."), "diffusion\nours\n");
}
