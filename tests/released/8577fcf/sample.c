// The program whose profiles, trace and log are kept here. With an argument, it commits errors.
#include "slimguard.h"
#include <pthread.h>
#include <signal.h>
#include <string.h>

static void *volatile kept[4];

static void *cache(void) { return calloc(3, 1000); }
static void *spike(void) { return malloc(1 << 20); }
static void *churn(void) { return realloc(aligned_alloc(64, 128), 50000); }
static void release(void *block) { free(block); }

static void *worker(void *unused) {
    for (int i = 0; i < 3; i++) release(churn());
    return unused;
}

static void *in_named_heap(void) {
    slimguard_heap heap;
    slimguard_heap_create("a cache", "trace=on,stack_depth=2", &heap);
    return slimguard_heap_malloc(heap, 100);
}

static void work(void) {
    kept[0] = cache();
    release(spike());
    slimguard_profile_save();
    rename("sample.profile", "earlier.profile");
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
    kept[1] = cache();
    kept[2] = cache();
    kept[3] = in_named_heap();
}

static void copy_too_much(void) {
    char *block = malloc(24);
    memcpy(block + 12, "thirteen byte", 13);
    free(block);
}

static void fill_freed_block(void) {
    char *block = malloc(40);
    free(block);
    memset(block, 1, 8);
}

static void free_twice(void) {
    char *block = malloc(72);
    free(block);
    free(block);
}

static void *node(void) { return calloc(1, 200); }

static void lose_list(void) {
    void **head = malloc(16);
    for (int i = 0; i < 2; i++) head[i] = node();
}

static void errors(void) {
    kept[0] = cache();
    copy_too_much();
    fill_freed_block();
    for (int i = 0; i < 2; i++) free_twice();
    lose_list();
    raise(SIGUSR2);
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) errors();
    else work();
    return 0;
}
