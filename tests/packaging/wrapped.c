/* The functions that every_macro.c wraps. They are in a file of their own, as --wrap needs. */
int scale(int value, int factor);
void touch(int *value);

int scale(int value, int factor) {
    return value * factor;
}

void touch(int *value) {
    ++*value;
}
