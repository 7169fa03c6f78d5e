/* Reading a file back before it gets its name. These damage the temporary file between its write and its
 * check, which only the module itself allows. */
#define _XOPEN_SOURCE 700
#include "support.h"

static const stagetimer_codec_ *codec;
static void (*damage)(int descriptor, off_t size);

static int write_then_damage(stagetimer_file_ *file, bool last) {
    const int error = codec->write(file, last);
    if (last) {
#ifdef _WIN32
        const int descriptor = _open_osfhandle(file->descriptor, 0);
#else
        const int descriptor = file->descriptor;
#endif
        damage(descriptor, lseek(descriptor, 0, SEEK_END));
    }
    return error;
}

static void nothing(int descriptor, off_t size) {
    EXPECT(descriptor >= 0 && size > 100);
}

static void empty(int descriptor, off_t size) {
    EXPECT(size && !ftruncate(descriptor, 0));
}

static void cut(int descriptor, off_t size) {
    EXPECT(!ftruncate(descriptor, size - 1));
}

static void flip(int descriptor, off_t size) {
    EXPECT(lseek(descriptor, size - 7, SEEK_SET) > 0 && write(descriptor, "\1\2\3", 3) == 3);
}

static void add_an_empty_member(int descriptor, off_t size) {
    EXPECT_EQ(size ? write(descriptor, "\x1f\x8b\x08\0\0\0\0\0\0\3\3\0\0\0\0\0\0\0\0\0", 20) : 0, 20);
}

TEST(a_file_that_is_empty_cut_changed_or_extended_does_not_pass) {
    void (*const damages[])(int, off_t) = {nothing, empty, cut, flip, add_an_empty_member};
    for (int i = 0; i < 10; i++) {
        stagetimer_file_ file;
        codec = i < 5 ? stagetimer_plain_() : stagetimer_trace_codec_();
        damage = damages[i % 5];
        const stagetimer_codec_ damaging = {"", write_then_damage, codec->verify};
        stagetimer_file_open_(&file, ".", &damaging);
        for (uint64_t number = 0; number < 50000; number++) {
            stagetimer_put_fixed_(&file.text, number * number, 0);
        }
        EXPECT_EQ(stagetimer_file_close_(&file), i % 5 ? EBADMSG : 0);
        EXPECT_EQ(!remove(file.temporary), i % 5 == 0);
    }
}
