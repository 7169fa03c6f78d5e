/* Tests' children leave by _exit, which would lose their counts. Linked with --wrap=_exit. */
void __gcov_dump(void);
void __real__exit(int status);
void __wrap__exit(int status);

void __wrap__exit(int status) {
    __gcov_dump();
    __real__exit(status);
}
