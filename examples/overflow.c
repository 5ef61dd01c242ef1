// A one-byte overflow that glibc doesn't notice. Build it with -g, and run it under slimguard.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *copy(const char *text) {
    char *block = malloc(strlen(text)); // No room for the NUL.
    return block ? strcpy(block, text) : NULL;
}

int main(int argc, char **argv) {
    char *name = copy(argc > 1 ? argv[1] : "world");
    if (name) printf("hello, %s\n", name);
    free(name);
    return 0;
}
