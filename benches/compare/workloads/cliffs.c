// Usage: cliffs PATTERN NUMBER [SCALE]. Patterns on which allocators differ a hundredfold, so no
// one count of repeats suits them all. Each is repeated for SCALE times 0.12 s, and at least once.
#include "common.h"
#include <malloc.h>

enum { KIB = 1 << 10, MIB = 1 << 20 };

static uint64_t seed = 1;

// From half of `size` to one and a half times it.
static size_t about(uint64_t *random, size_t size) { return size / 2 + 1 + below(random, size); }

static void append(size_t total, size_t step) {
    char *buffer = NULL;
    for (size_t length = 0; length < total; length += step) {
        buffer = need(realloc(buffer, length + step));
        buffer[length] = 1;
    }
    free(buffer);
}

static void by_byte(size_t total) { append(total, 1); }

static void by_mib(size_t total) { append(total, MIB); }

// Tables that gain a row of 24 bytes in turn, until each has `total` bytes.
static void by_row(size_t total) {
    enum { ROW = 24 };
    char *tables[64] = {0};
    for (size_t length = 0; length < total; length += ROW)
        for (size_t i = 0; i < COUNT(tables); i++) {
            tables[i] = need(realloc(tables[i], length + ROW));
            memset(tables[i] + length, 1, ROW);
        }
    for (size_t i = 0; i < COUNT(tables); i++) free(tables[i]);
}

static char *partly_filled(size_t size) {
    return memset(need(malloc(size)), 1, size < 8 * KIB ? size : 8 * KIB);
}

// Buffers that are sized for the longest message, and get a short one.
static void sparse(size_t size) {
    for (int i = 0; i < 32; i++) free(partly_filled(about(&seed, size)));
}

// Pages for a database's cache, which are aligned to their own size.
static void aligned(size_t size) {
    static char *pages[32];
    for (size_t i = 0; i < COUNT(pages); i++) {
        free(pages[i]);
        pages[i] = memset(need(aligned_alloc(size, size)), 1, size);
    }
}

// A request builds a list of `count` blocks, frees it, and returns what it can to the kernel.
static void trim(size_t count) {
    void **list = NULL;
    while (count--) {
        size_t size = any_size(&seed, 16, 7);
        void **link = memset(need(malloc(size)), 1, size);
        *link = list;
        list = link;
    }
    while (list) {
        void **rest = *list;
        free(list);
        list = rest;
    }
    malloc_trim(0);
}

static void *replace_blocks(void *size) {
    char *blocks[4] = {0};
    uint64_t random = 1;
    for (size_t i = 0; i < 256; i++) {
        free(blocks[i % COUNT(blocks)]);
        blocks[i % COUNT(blocks)] = partly_filled(about(&random, *(size_t *)size));
    }
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    return NULL;
}

static void threads(size_t size) {
    pthread_t all[4];
    for (size_t i = 0; i < COUNT(all); i++) all[i] = spawn(replace_blocks, &size);
    for (size_t i = 0; i < COUNT(all); i++) pthread_join(all[i], NULL);
}

// A compressor's context for one short message, laid out as zstd's is: a small header, and one
// workspace with a hash table that is cleared, and a window and an output that are barely used.
static void context(size_t size) {
    enum { MESSAGE = 4 * KIB };
    if (size < 4 * MESSAGE) fail("a context has at least 16384 bytes");
    void *header = need(calloc(1, 5 * KIB));
    char *workspace = need(malloc(size)), *window = workspace + size / 2;
    uint32_t *table = memset(workspace, 0, size / 8);
    memset(window, 'm', MESSAGE);
    for (uint32_t at = 0; at < MESSAGE; at++) table[below(&seed, size / 8 / sizeof *table)] = at;
    memcpy(workspace + size - MESSAGE, window, MESSAGE / 2);
    free(workspace);
    free(header);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(size_t);
    } patterns[] = {{"by_byte", by_byte}, {"by_mib", by_mib},   {"sparse", sparse},
                    {"aligned", aligned}, {"threads", threads}, {"context", context},
                    {"trim", trim},       {"by_row", by_row}};
    for (size_t i = 0; (argc == 3 || argc == 4) && i < COUNT(patterns); i++) {
        if (strcmp(argv[1], patterns[i].name)) continue;
        size_t number = (size_t)positive(argv[2]);
        double seconds = 0.12 * scale(argv[3]), start = now(), done = 0;
        do {
            patterns[i].run(number);
            done++;
        } while (now() - start < seconds);
        printf("@ns %f\n", (now() - start) * 1e9 / done);
        return 0;
    }
    fail("usage: cliffs by_byte|by_row|by_mib|sparse|aligned|threads|context|trim NUMBER [SCALE]");
}
