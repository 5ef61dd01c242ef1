// The program whose trace and log are kept here. With an argument, it also commits errors.
#include "slimguard.h"
#include <thread>

static void calls() {
    free(realloc(malloc(24), 5000));
    free(calloc(10, 30));
    free(aligned_alloc(64, 128));
    free(malloc(1 << 20));
    delete new long;
    delete[] new char[70];
}

static void lose(size_t size) { *static_cast<char *>(malloc(size)) = 1; }

static void errors() {
    char *block = static_cast<char *>(malloc(24));
    block[24] = 1;
    free(block);
    block = static_cast<char *>(malloc(40));
    block[-1] ^= 1;
    free(block);
    block = static_cast<char *>(malloc(56));
    free(block + 16);
    free_sized(block, 57);
    block = static_cast<char *>(malloc(72));
    free(block);
    free(block);
    free(realloc(block, 10));
    block[8] = 1;
    slimguard_heap_check(SLIMGUARD_DEFAULT_HEAP);
    free(new int);
    for (int i = 0; i < 3; i++) lose(1000);
    lose(1);
}

static void in_named_heap() {
    slimguard_heap heap;
    slimguard_heap_create("a cache", "trace=on,stack_depth=2", &heap);
    free(slimguard_heap_malloc(heap, 100));
}

int main(int argc, char **) {
    calls();
    if (argc > 1) {
        errors();
    } else {
        std::thread(calls).join();
        in_named_heap();
    }
}
