// Usage: measure EXPERIMENT NUMBER. Each experiment prints its figures as "@name value".
#include "common.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

// Counted from the page tables: the kernel's running counters lag by hundreds of KiB.
static double resident_kib(void) {
    char text[4096] = {0};
    int file = open("/proc/self/smaps_rollup", O_RDONLY);
    if (file < 0 || read(file, text, sizeof text - 1) <= 0) fail("cannot read smaps_rollup");
    close(file);
    const char *field = strstr(text, "Rss:");
    if (!field) fail("smaps_rollup has no Rss");
    return strtod(field + strlen("Rss:"), NULL);
}

// A resident array of null pointers that owes nothing to the allocator.
static char **table(size_t count) {
    void *pages = mmap(NULL, count * sizeof(char *), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    return need(pages == MAP_FAILED ? NULL : pages);
}

static char *filled(size_t size) { return memset(need(malloc(size)), 1, size); }

// Names the file behind each entry point, and shows whether glibc's heap holds `count` new blocks.
static void owner(size_t count) {
    static const char *const symbols[] = {"malloc", "calloc", "realloc", "free"};
    for (size_t i = 0; i < COUNT(symbols); i++) {
        Dl_info info;
        if (!dladdr(dlsym(RTLD_DEFAULT, symbols[i]), &info)) fail("a symbol has no file");
        puts(info.dli_fname);
    }
    struct mallinfo2 (*glibc_info)(void);
    *(void **)&glibc_info = dlsym(dlopen(LIBC_SO, RTLD_NOW), "mallinfo2");
    if (!glibc_info) fail("glibc 2.33 or later is needed");
    char **blocks = table(count);
    size_t before = glibc_info().uordblks;
    for (size_t i = 0; i < count; i++) blocks[i] = filled(100);
    printf("@glibc_share %f\n", (double)(glibc_info().uordblks - before) / (100.0 * (double)count));
}

// A large block is filled, since its cost lies in the page faults.
static void pair(size_t size) {
    int is_large = size > 128 << 10;
    double best = 1e18;
    for (int attempt = 0; attempt < 4; attempt++) {
        double start = now(), spent, done = 0;
        do {
            for (int i = 0; i < (is_large ? 8 : 1000); i++, done++) {
                char *block = need(malloc(size));
                if (is_large) memset(block, 1, size);
                *(volatile char *)block = 1;
                free(block);
            }
        } while ((spent = now() - start) < 0.008);
        if (spent / done < best) best = spent / done;
    }
    printf("@ns %f\n", best * 1e9);
}

// Few live blocks, of every size from 8 bytes to 128 KiB.
static void churn(size_t live) {
    char **blocks = table(live);
    uint64_t random = 1;
    double peak = 0;
    for (int i = 0; i < 40000; i++) {
        size_t at = below(&random, live);
        free(blocks[at]);
        blocks[at] = filled(any_size(&random, 8, 14));
        double resident = i % 500 == 499 ? resident_kib() : 0;
        if (resident > peak) peak = resident;
    }
    printf("@kib %f\n", peak);
}

static pthread_barrier_t parked;

static void *work_then_idle(void *unused) {
    char *blocks[32] = {0};
    uint64_t random = 1;
    for (size_t i = 0; i < 512; i++) {
        free(blocks[i % COUNT(blocks)]);
        blocks[i % COUNT(blocks)] = filled(any_size(&random, 16, 6));
    }
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    pthread_barrier_wait(&parked);
    pause();
    return unused;
}

// The first threads are left out: they pay for arenas, of which there is a fixed number.
static void idle(size_t count) {
    enum { FIRST = 32 };
    double before = 0;
    pthread_barrier_init(&parked, NULL, 2);
    for (size_t i = 0; i < FIRST + count; i++) {
        if (i == FIRST) before = resident_kib();
        pthread_detach(spawn(work_then_idle, NULL));
        pthread_barrier_wait(&parked);
    }
    printf("@kib %f\n", (resident_kib() - before) / (double)count);
}

// The blocks that get replaced are spread over the whole heap, but their number is fixed, so that
// the workload's own cache misses do not grow with it.
static void scaling(size_t live) {
    enum { BUSY = 4096, STEPS = 400000 };
    if (live < BUSY) fail("the heap needs at least 4096 blocks");
    char **blocks = table(live), **busy = table(BUSY);
    uint64_t random = 1;
    double start = now();
    for (size_t i = 0; i < live; i++) blocks[i] = filled(any_size(&random, 16, 4));
    printf("@fill_ns %f\n", (now() - start) * 1e9 / (double)live);
    for (size_t i = 0; i < BUSY; i++) busy[i] = blocks[i * (live / BUSY)];
    start = now();
    for (int i = 0; i < STEPS; i++) {
        size_t at = below(&random, BUSY);
        free(busy[at]);
        busy[at] = filled(any_size(&random, 16, 4));
    }
    printf("@ns %f\n", (now() - start) * 1e9 / STEPS);
}

static void footprint(size_t size) {
    size_t count = (100000000 + size - 1) / size;
    char **blocks = table(count);
    double before = resident_kib();
    for (size_t i = 0; i < count; i++) blocks[i] = filled(size);
    printf("@ratio %f\n", (resident_kib() - before) * 1024 / (double)(count * size));
}

static int by_address(const void *left, const void *right) {
    uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;
    return (a > b) - (a < b);
}

// A neighbour is free if another block would fit before the next live one, on accessible pages.
static void neighbours(size_t count) {
    enum { SIZE = 1024 };
    char **blocks = table(count), byte;
    for (size_t i = 0; i < count; i++) blocks[i] = need(malloc(SIZE));
    qsort(blocks, count, sizeof *blocks, by_address);
    int ends[2];
    if (pipe(ends)) fail("cannot make a pipe");
    double vacant = 0, guarded = 0;
    for (size_t i = 0; i < count; i++) {
        uintptr_t last = (uintptr_t)blocks[i] + 2 * SIZE - 1;
        if (i + 1 < count && (uintptr_t)blocks[i + 1] <= last) continue;
        // The kernel answers an inaccessible address with EFAULT and no signal.
        if (write(ends[1], (void *)last, 1) == 1 && read(ends[0], &byte, 1) == 1) vacant++;
        else guarded++;
    }
    printf("@free %f\n@guard %f\n", 100 * vacant / (double)count, 100 * guarded / (double)count);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(size_t);
    } experiments[] = {{"owner", owner},     {"pair", pair},           {"churn", churn},
                       {"idle", idle},       {"footprint", footprint}, {"neighbours", neighbours},
                       {"scaling", scaling}};
    for (size_t i = 0; argc == 3 && i < COUNT(experiments); i++) {
        if (strcmp(argv[1], experiments[i].name)) continue;
        experiments[i].run((size_t)positive(argv[2]));
        return 0;
    }
    fail("usage: measure owner|pair|churn|idle|footprint|neighbours|scaling NUMBER");
}
