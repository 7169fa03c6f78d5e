/* Private functions whose corners no public call reaches. */
#define _POSIX_C_SOURCE 200809L
#include "support.h"

TEST(a_cell_escapes_what_xml_forbids_and_ends_at_its_limit) {
    char cell[64];
    stagetimer_text_ text = stagetimer_buffer_text_(cell, sizeof cell);
    EXPECT_EQ(stagetimer_put_xml_(&text, "\a_x0041_\xff<😀 and more", 13), 1);
    stagetimer_terminate_(&text);
    EXPECT_STR(cell, "_x0007__x005f_x0041_�&#x003c;😀");
}

TEST(timestamps_agree_with_the_c_librarys_calendar) {
    for (time_t second = 0; second < INT32_MAX - 100000; second += 86399) {
        char ours[64];
        char theirs[64];
        stagetimer_text_ text = stagetimer_buffer_text_(ours, sizeof ours);
        stagetimer_put_timestamp_(&text, (uint64_t)second * 1000000000 + 42000);
        stagetimer_terminate_(&text);
        strftime(theirs, sizeof theirs, "%Y-%m-%dT%H:%M:%S.000042+00:00", gmtime(&second));
        EXPECT_STR(ours, theirs);
    }
}
