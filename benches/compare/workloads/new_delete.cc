// Usage: new_delete STEPS. The C++ companion of steps.c: new and sized delete of 32 bytes.
#include <cstdio>
#include <cstdlib>

struct Object {
    char bytes[32];
};

int main(int argc, char **argv) {
    char *end = nullptr;
    long steps = argc == 2 ? std::strtol(argv[1], &end, 10) : 0;
    if (steps < 1 || *end) {
        std::fputs("usage: new_delete STEPS\n", stderr);
        return 1;
    }
    while (steps--) {
        // Even with -fno-builtin, a compiler may drop a new whose result it sees unused.
        Object *volatile object = new Object;
        // cppcheck-suppress uninitdata
        delete object;
    }
}
