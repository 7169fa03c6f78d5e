/* Runs every_macro.c, and calls its wrapped functions from a file that knows nothing of the library. */
#include <stdio.h>

int scale(int value, int factor);
void touch(int *value);
int serve(int input);

int main(int argc, char **argv) {
    int value = 20;
    (void)argv;
    touch(&value);
    printf("result: %d\n", argc > 1 ? serve(value) : scale(value, 2));
    return 0;
}
