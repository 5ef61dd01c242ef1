// Usage: stress PATTERN THREADS [SCALE]. The threads share a fixed amount of work, times SCALE.
// The checksum depends on what the blocks held, and never on their addresses or on scheduling.
#include "common.h"
#include <stdatomic.h>

enum { MAX_THREADS = 64 };

typedef struct {
    long index, steps;
    uint64_t random, sum;
    unsigned char **blocks;
    unsigned char *gift;
} Worker;

static long threads;
static Worker workers[MAX_THREADS];

static unsigned char *make(size_t size) {
    unsigned char *block = need(malloc(size));
    block[size - 1] = 1;
    block[0] = (unsigned char)size;
    return block;
}

static unsigned retire(unsigned char *block) {
    unsigned mark = block ? block[0] : 0;
    free(block);
    return mark;
}

static uint64_t retire_all(unsigned char **blocks, size_t count) {
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) sum += retire(blocks[i]);
    free(blocks);
    return sum;
}

// Most blocks are under 256 bytes, and a few reach 32 KiB.
static size_t mixed_size(uint64_t *random) {
    size_t kind = below(random, 100);
    return any_size(random, 8, kind < 85 ? 5 : kind < 98 ? 8 : 12);
}

// Random lifetimes.
static void mixed(Worker *w) {
    enum { LIVE = 8192 };
    unsigned char **blocks = need(calloc(LIVE, sizeof *blocks));
    for (long i = 0; i < w->steps; i++) {
        size_t at = below(&w->random, LIVE);
        w->sum += retire(blocks[at]);
        blocks[at] = make(mixed_size(&w->random));
    }
    w->sum += retire_all(blocks, LIVE);
}

enum { SESSIONS = 2000, SHIFT = 20000 };

static void *serve(void *argument) {
    Worker w = *(Worker *)argument;
    for (long i = 0; i < SHIFT; i++) {
        size_t at = below(&w.random, SESSIONS);
        w.sum += retire(w.blocks[at]);
        w.blocks[at] = make(16 + below(&w.random, 500));
    }
    *(Worker *)argument = w;
    return NULL;
}

// Each thread serves a shift, then exits and leaves its blocks to the next.
static void server(Worker *w) {
    w->blocks = need(calloc(SESSIONS, sizeof *w->blocks));
    for (long i = 0; i < w->steps; i += SHIFT) pthread_join(spawn(serve, w), NULL);
    w->sum += retire_all(w->blocks, SESSIONS);
}

enum { BATCH = 1024, DEPTH = 8 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t room, work;
    unsigned char **batches[DEPTH];
    size_t pushed, popped;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .room = PTHREAD_COND_INITIALIZER,
           .work = PTHREAD_COND_INITIALIZER};

static void produce(Worker *w) {
    unsigned char **batch = need(malloc(BATCH * sizeof *batch));
    for (size_t i = 0; i < BATCH; i++) batch[i] = make(any_size(&w->random, 16, 4));
    pthread_mutex_lock(&queue.lock);
    while (queue.pushed - queue.popped == DEPTH) pthread_cond_wait(&queue.room, &queue.lock);
    queue.batches[queue.pushed++ % DEPTH] = batch;
    pthread_mutex_unlock(&queue.lock);
    pthread_cond_signal(&queue.work);
}

static void consume(Worker *w) {
    pthread_mutex_lock(&queue.lock);
    while (queue.pushed == queue.popped) pthread_cond_wait(&queue.work, &queue.lock);
    unsigned char **batch = queue.batches[queue.popped++ % DEPTH];
    pthread_mutex_unlock(&queue.lock);
    pthread_cond_signal(&queue.room);
    w->sum += retire_all(batch, BATCH);
}

// Even threads only allocate and odd ones only free. A thread with no partner does both.
static void pipeline(Worker *w) {
    int alone = (w->index ^ 1) >= threads;
    for (long i = 0; i < w->steps * (alone ? 1 : 2); i += BATCH) {
        if (alone || w->index % 2 == 0) produce(w);
        if (alone || w->index % 2 == 1) consume(w);
    }
}

enum { SHELF = 4096, HELD = 256, VISIT = 8000 };

static _Atomic(unsigned char *) shelf[SHELF];

static void *visit(void *argument) {
    Worker w = *(Worker *)argument;
    unsigned char **held = need(calloc(HELD, sizeof *held));
    for (long i = 0; i < VISIT; i++) {
        size_t at = below(&w.random, HELD);
        w.sum += retire(held[at]);
        held[at] = make(any_size(&w.random, 16, 6));
        if (i % 4 == 0) held[at] = atomic_exchange(&shelf[below(&w.random, SHELF)], held[at]);
    }
    w.sum += retire_all(held, HELD);
    *(Worker *)argument = w;
    return NULL;
}

// Short-lived threads trade a quarter of their blocks through a shared shelf.
static void swap(Worker *w) {
    for (long i = 0; i < w->steps; i += VISIT) pthread_join(spawn(visit, w), NULL);
}

// Lasting threads put every block on the shelf, and free the one that any of them had left there.
static void exchange(Worker *w) {
    for (long i = 0; i < w->steps; i++) {
        unsigned char *block = make(mixed_size(&w->random));
        w->sum += retire(atomic_exchange(&shelf[below(&w->random, SHELF)], block));
    }
}

typedef struct Node {
    struct Node *child[4];
    size_t length;
    char key[];
} Node;

static uint64_t fell(Node *node) {
    if (!node) return 0;
    uint64_t sum = node->length + (uint64_t)node->key[node->length - 1];
    for (size_t i = 0; i < COUNT(node->child); i++) sum += fell(node->child[i]);
    free(node);
    return sum;
}

// Tries over a four-letter alphabet, with the key inside each node, built and torn down.
static void trie(Worker *w) {
    enum { KEYS = 10000, LONGEST = 128 };
    Node *root = NULL;
    for (long i = 1; i <= w->steps; i++) {
        char key[LONGEST];
        size_t length = any_size(&w->random, 4, 5), letters = below(&w->random, 1u << 31);
        memset(key, 'a', length);
        for (size_t j = 0; j < length && j < 16; j++) key[j] = (char)('a' + (letters >> 2 * j & 3));
        Node **link = &root;
        for (size_t depth = 0; *link && depth < length; depth++)
            link = &(*link)->child[key[depth] - 'a'];
        if (!*link) {
            *link = need(calloc(1, sizeof(Node) + length));
            (*link)->length = length;
            memcpy((*link)->key, key, length);
        }
        if (i % KEYS == 0) {
            w->sum += fell(root);
            root = NULL;
        }
    }
    w->sum += fell(root);
}

// Every byte of a block is written and then read.
static void search(Worker *w) {
    enum { LIVE = 512, TEXT = 8192 };
    unsigned char text[TEXT], **blocks = need(calloc(LIVE, sizeof *blocks));
    for (size_t i = 0; i < TEXT; i++) text[i] = (unsigned char)('a' + below(&w->random, 26));
    for (long i = 0; i < w->steps; i++) {
        size_t at = below(&w->random, LIVE), size = any_size(&w->random, 32, 7);
        w->sum += retire(blocks[at]);
        blocks[at] = need(malloc(size));
        memcpy(blocks[at], text + below(&w->random, TEXT - size), size - 1);
        blocks[at][size - 1] = '!';
        w->sum += (uint64_t)((unsigned char *)memchr(blocks[at], '!', size) - blocks[at]);
    }
    w->sum += retire_all(blocks, LIVE);
}

// Buffers grow side by side: short ones a few bytes at a time, long ones by half.
static void grow(Worker *w) {
    enum { LIVE = 32 };
    unsigned char **blocks = need(calloc(LIVE, sizeof *blocks));
    size_t sizes[LIVE] = {0}, limits[LIVE] = {0};
    for (long i = 0; i < w->steps; i++) {
        size_t at = below(&w->random, LIVE);
        if (sizes[at] >= limits[at]) {
            w->sum += retire(blocks[at]);
            blocks[at] = NULL;
            sizes[at] = 0;
            limits[at] = any_size(&w->random, 64, 12);
        }
        size_t more = sizes[at] < 1024 ? 1 + below(&w->random, 64) : sizes[at] / 2;
        blocks[at] = need(realloc(blocks[at], sizes[at] + more));
        memset(blocks[at] + sizes[at], (int)more, more);
        sizes[at] += more;
    }
    w->sum += retire_all(blocks, LIVE);
}

// Blocks of 128 KiB to 4 MiB, filled.
static void large(Worker *w) {
    enum { LIVE = 4 };
    unsigned char **blocks = need(calloc(LIVE, sizeof *blocks));
    for (long i = 0; i < w->steps; i++) {
        size_t at = below(&w->random, LIVE), size = any_size(&w->random, 128 << 10, 5);
        w->sum += retire(blocks[at]);
        blocks[at] = memset(need(malloc(size)), (int)size, size);
    }
    w->sum += retire_all(blocks, LIVE);
}

// Each thread frees a tiny block that lay beside the other threads', then writes hard to new ones.
// That is slow if the allocator gives two threads the same cache line.
static void sharing(Worker *w) {
    w->sum += retire(w->gift);
    w->gift = NULL;
    for (long i = 0; i < w->steps; i++) {
        unsigned char *block = make(8);
        for (int j = 0; j < 1000; j++) ((volatile unsigned char *)block)[j % 8] = (unsigned char)j;
        w->sum += retire(block);
    }
}

static const struct Pattern {
    const char *name;
    void (*run)(Worker *);
    long steps;
} patterns[] = {
    {"mixed", mixed, 1600000},  {"server", server, 2560000}, {"pipeline", pipeline, 1500000},
    {"swap", swap, 1536000},    {"trie", trie, 800000},      {"search", search, 640000},
    {"realloc", grow, 240000},  {"large", large, 320},       {"sharing", sharing, 192000},
    {"exchange", exchange, 800000},
}, *pattern;

// A worker's state lives on its own stack, or the harness would cause false sharing itself.
static void *work(void *argument) {
    Worker w = *(Worker *)argument;
    pattern->run(&w);
    *(Worker *)argument = w;
    return NULL;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 4) fail("usage: stress PATTERN THREADS [SCALE]");
    for (size_t i = 0; i < COUNT(patterns); i++)
        if (!strcmp(argv[1], patterns[i].name)) pattern = &patterns[i];
    if (!pattern)
        fail("patterns: mixed server pipeline swap trie search realloc large sharing exchange");
    threads = positive(argv[2]);
    if (threads > MAX_THREADS) fail("at most 64 threads");
    long steps = (long)((double)pattern->steps * scale(argv[3])) / threads;

    pthread_t others[MAX_THREADS];
    for (long i = 0; i < threads; i++)
        workers[i] = (Worker){.index = i, .steps = steps, .random = (uint64_t)i, .gift = make(8)};
    for (long i = 1; i < threads; i++) others[i] = spawn(work, &workers[i]);
    work(&workers[0]);

    uint64_t sum = 0;
    for (long i = 0; i < threads; i++) {
        if (i > 0) pthread_join(others[i], NULL);
        sum += workers[i].sum;
        free(workers[i].gift);
    }
    for (size_t i = 0; i < SHELF; i++) sum += retire(shelf[i]);
    printf("checksum %llu\n", (unsigned long long)sum);
    return 0;
}
