// Usage: measure EXPERIMENT NUMBER. Each experiment prints its figures as "@name value".
#include "common.h"
#include <dlfcn.h>
#include <fcntl.h>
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
    // glibc's first arena lies between the program's data and its break.
    extern char end;
    size_t in_arena = 0;
    for (size_t i = 0; i < count; i++) {
        uintptr_t block = (uintptr_t)filled(100);
        in_arena += (uintptr_t)&end < block && block < (uintptr_t)sbrk(0);
    }
    printf("@glibc_share %f\n", (double)in_arena / (double)count);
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

// The first threads are left out: they pay for pools, of which there is a fixed number.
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

// A service with standing data has a burst of `count` blocks, frees them in random order, and then has
// only light traffic for some seconds.
static void burst(size_t count) {
    enum { QUIET_SECONDS = 4 };
    char **blocks = table(count);
    uint64_t random = 1;
    for (size_t i = 0; i < count / 4; i++) filled(any_size(&random, 16, 7));
    double before = resident_kib();
    for (size_t i = 0; i < count; i++) blocks[i] = filled(any_size(&random, 16, 7));
    printf("@burst_mib %f\n", (resident_kib() - before) / 1024);
    for (size_t left = count; left; left--) {
        size_t at = below(&random, left);
        free(blocks[at]);
        blocks[at] = blocks[left - 1];
    }
    printf("@freed_mib %f\n", (resident_kib() - before) / 1024);
    for (double start = now(); now() - start < QUIET_SECONDS; usleep(1000)) free(filled(100));
    printf("@quiet_mib %f\n", (resident_kib() - before) / 1024);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(size_t);
    } experiments[] = {{"owner", owner}, {"pair", pair}, {"churn", churn}, {"idle", idle}, {"burst", burst}};
    for (size_t i = 0; argc == 3 && i < COUNT(experiments); i++) {
        if (strcmp(argv[1], experiments[i].name)) continue;
        experiments[i].run((size_t)positive(argv[2]));
        return 0;
    }
    fail("usage: measure owner|pair|churn|idle|burst NUMBER");
}
