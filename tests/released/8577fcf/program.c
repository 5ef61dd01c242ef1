// A program written for 8577fcf. It calls every function that the release added to the header.
//   program              checks what the functions give; it needs profile_file=saved.profile
//   program no_file      checks that no profile is saved; it needs an empty profile_file
//   program show KEY...  prints KEY=VALUE for each option, or "glibc" if it was handed back
#define _GNU_SOURCE
#ifdef CURRENT_HEADER
#include <slimguard.h>
#else
#include "slimguard.h"
#endif
#include <errno.h>
#include <malloc.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static bool has_the_block(FILE *profile) {
    static char text[1 << 16];
    CHECK(profile);
    rewind(profile);
    text[fread(text, 1, sizeof text - 1, profile)] = 0;
    fclose(profile);
    return strstr(text, "slimguard profile 1\n") == text && strstr(text, "\nstack 12345 1000 ");
}

static void profiles(void) {
    slimguard_heap heap;
    CHECK(slimguard_heap_create("profiled", "profile=on,profile_interval=1", &heap) == 0);
    CHECK(slimguard_heap_malloc(heap, 12345));
    FILE *written = fopen("written.profile", "w+"), *read_only = fopen("written.profile", "r");
    CHECK(slimguard_profile_write(written) == 0 && has_the_block(written));
    CHECK(slimguard_profile_write(NULL) == EINVAL);
    CHECK(read_only && slimguard_profile_write(read_only) == EIO);

    CHECK(mkdir("saved.profile", 0700) == 0 && slimguard_profile_save() == EEXIST);
    CHECK(rmdir("saved.profile") == 0 && slimguard_profile_save() == 0);
    CHECK(has_the_block(fopen("saved.profile", "r")));
}

static void note_fault(const slimguard_fault *fault, void *last) {
    *(slimguard_fault *)last = *fault;
}

// Through a volatile pointer, the compiler sees neither a block's size nor that it was freed.
static void checked_copies(void) {
    static slimguard_fault last;
    CHECK(SLIMGUARD_FAULT_USE_AFTER_FREE == 10);
    CHECK(slimguard_heap_set_options(SLIMGUARD_DEFAULT_HEAP, "on_fault=report") == 0);
    slimguard_set_fault_callback(note_fault, &last);
#if defined(__x86_64__) || defined(__aarch64__)
    char *volatile block = calloc(1, 24);
    memset(block, 1, 25);
    CHECK(last.kind == SLIMGUARD_FAULT_OVERFLOW && last.address == block && block[0] == 0);
    free(block);
    memset(block, 1, 8);
    CHECK(last.kind == SLIMGUARD_FAULT_USE_AFTER_FREE && slimguard_fault_count() == 2);
#endif
}

#ifdef __GLIBC__
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), *__libc_valloc(size_t), *__libc_pvalloc(size_t);
void __libc_free(void *);
int __libc_mallopt(int, int);
struct mallinfo __libc_mallinfo(void);

static void second_names(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    void *blocks[] = {__libc_realloc(__libc_malloc(10), 50), __libc_calloc(3, 5),
                      __libc_memalign(256, 10), __libc_valloc(10), __libc_pvalloc(10)};
    const size_t sizes[] = {50, 15, 10, 10, page}, alignments[] = {8, 8, 256, page, page};
    CHECK(__libc_mallinfo().uordblks > 0 && __libc_mallopt(M_TOP_PAD, 0) == 1);
    for (int i = 0; i < 5; i++) {
        CHECK(slimguard_bytes_left(blocks[i]) == sizes[i]);
        CHECK((uintptr_t)blocks[i] % alignments[i] == 0);
        __libc_free(blocks[i]);
        CHECK(!slimguard_can_free(blocks[i]));
    }
}
#else
static void second_names(void) {}
#endif

static void show(char **keys) {
    if (!slimguard_is_ours(malloc(1))) {
        puts("glibc");
        return;
    }
    for (char value[256]; *keys; keys++) {
        CHECK(slimguard_heap_get_option(SLIMGUARD_DEFAULT_HEAP, *keys, value, sizeof value) >= 0);
        printf("%s=%s\n", *keys, value);
    }
}

int main(int argc, char **argv) {
    if (argc == 1) {
        profiles();
        second_names();
        checked_copies();
    } else if (!strcmp(argv[1], "no_file")) {
        CHECK(slimguard_profile_save() == EINVAL);
    } else {
        show(argv + 2);
    }
    return 0;
}
