// The program of commands.txt and known.supp: two kinds of fault, and lost lists.
#include <stdlib.h>

static void free_inside(void) {
    char *block = malloc(72);
    free(block + 16);
    free(block);
}

static void free_twice(void) {
    char *block = malloc(72);
    free(block);
    free(block);
}

static void *node(void) { return calloc(1, 200); }

static void lose_list(void) {
    void **head = malloc(8);
    *head = node();
}

int main(void) {
    free_inside();
    free_twice();
    for (int i = 0; i < 9; i++) lose_list();
    return 0;
}
