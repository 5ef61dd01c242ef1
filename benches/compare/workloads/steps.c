// Usage: steps KIND NUMBER STEPS. Repeats one small step, whose instructions `compare budgets`
// counts. The loop is counted too, so it does no more than it must, and checks no result.
#include "common.h"

static void pair(size_t size, size_t steps) {
    while (steps--) free(malloc(size));
}

static void zeroed_pair(size_t size, size_t steps) {
    while (steps--) free(calloc(1, size));
}

static void replace(size_t largest, size_t steps) {
    static void *live[1024];
    uint64_t random = 1;
    while (steps--) {
        void **chosen = &live[below(&random, COUNT(live))];
        free(*chosen);
        *chosen = malloc(1 + below(&random, largest));
    }
}

static void *end_at_once(void *unused) { return unused; }

// An allocator may take short cuts until the process starts its second thread.
static void replace_threaded(size_t largest, size_t steps) {
    pthread_join(spawn(end_at_once, NULL), NULL);
    replace(largest, steps);
}

// A step is one block's malloc and free, in a batch too large for any cache of free blocks.
static void batch(size_t size, size_t steps) {
    static void *live[100000];
    if (steps % COUNT(live)) fail("batch takes a multiple of 100000 steps");
    for (size_t batches = steps / COUNT(live); batches; batches--) {
        for (void **at = live; at < live + COUNT(live); at++) *at = malloc(size);
        for (void **at = live; at < live + COUNT(live); at++) free(*at);
    }
}

// Grows a block to `size` and shrinks it to a fifth, in turn. No size class holds both.
static void resize(size_t size, size_t steps) {
    const size_t sizes[] = {size / 5, size};
    void *block = NULL;
    // cppcheck-suppress memleakOnRealloc
    while (steps--) block = realloc(block, sizes[steps & 1]);
    free(block);
}

static void copy(size_t length, size_t steps) {
    char *source = need(calloc(1, length)), *target = need(malloc(length));
    while (steps--) memcpy(target, source, length);
    free(source);
    free(target);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(size_t, size_t);
    } kinds[] = {{"pair", pair},   {"calloc", zeroed_pair}, {"replace", replace},
                 {"batch", batch}, {"realloc", resize},     {"threaded", replace_threaded},
                 {"memcpy", copy}};
    for (size_t i = 0; argc == 4 && i < COUNT(kinds); i++) {
        if (strcmp(argv[1], kinds[i].name)) continue;
        kinds[i].run((size_t)positive(argv[2]), (size_t)positive(argv[3]));
        return 0;
    }
    fail("usage: steps pair|calloc|replace|threaded|batch|realloc|memcpy NUMBER STEPS");
}
