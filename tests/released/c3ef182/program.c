// A program written for 0.1.0. It calls every function of that release's header.
//   program              checks what the functions give, then prints the statistics as JSON
//   program option KEY   prints an option of the default heap
//   program symbols ...  prints those of the names that the library does not define
#define _GNU_SOURCE
#ifdef CURRENT_HEADER
#include <slimguard.h>
#else
#include "slimguard.h"
#endif
#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

// A result that the library writes, followed by a word that shows if it has grown.
#define FENCE 0x5a5a5a5a5a5a5a5au
#define FENCED(type, name) struct { type value; uint64_t fence; } name = {.fence = FENCE}

enum { SMALL = 100, LARGE = 1 << 20 };

static slimguard_heap create(const char *name, const char *options) {
    FENCED(slimguard_heap, heap);
    CHECK(slimguard_heap_create(name, options, &heap.value) == 0 && heap.fence == FENCE);
    CHECK(heap.value != SLIMGUARD_DEFAULT_HEAP);
    return heap.value;
}

static void standard_functions(void) {
    char *block = reallocarray(realloc(calloc(3, 5), 40), 6, 10);
    CHECK(block && block[14] == 0 && malloc_usable_size(block) == 60);
    free_sized(block, 60);
    void *aligned[] = {aligned_alloc(64, 128), memalign(256, 10), valloc(10), malloc(10)};
    const uintptr_t alignments[] = {64, 256, 4096, 8};
    for (int i = 0; i < 4; i++)
        CHECK(slimguard_can_free(aligned[i]) && (uintptr_t)aligned[i] % alignments[i] == 0);
    free_aligned_sized(aligned[0], 64, 128);
    for (int i = 1; i < 4; i++) free(aligned[i]);
}

static void heaps_and_queries(void) {
    slimguard_heap heap = create("cache", "entropy=4"), previous = heap;
    char text[SLIMGUARD_NAME_SIZE];
    CHECK(slimguard_heap_name(heap, text, sizeof text) == 5 && !strcmp(text, "cache"));
    CHECK(slimguard_heap_set_options(heap, "verify=64") == 0);
    CHECK(slimguard_heap_get_option(heap, "verify", text, sizeof text) == 2 && !strcmp(text, "64"));
    CHECK(slimguard_heap_get_option(heap, "no_such_key", text, sizeof text) == -1);
    CHECK(slimguard_heap_set_options(heap, "entropy=5") == EPERM);
    CHECK(slimguard_heap_set_options(heap, "no_such_key=1") == EINVAL);

    CHECK(slimguard_heap_set_current(heap, &previous) == 0 && previous == SLIMGUARD_DEFAULT_HEAP);
    char *block = malloc(SMALL);
    CHECK(slimguard_heap_set_current(previous, NULL) == 0);
    FENCED(slimguard_block, found);
    CHECK(slimguard_find_block(block + 7, &found.value) && found.fence == FENCE);
    CHECK(found.value.start == block && found.value.size == SMALL && found.value.heap == heap);
    CHECK(slimguard_bytes_left(block + 7) == SMALL - 7 && !slimguard_can_free(block + 7));
    CHECK(slimguard_is_ours(block) && !slimguard_is_ours(&heap));
    CHECK(slimguard_slot_size(SMALL, 0) >= SMALL && slimguard_slot_size(0, 0) == 0);

    CHECK(slimguard_heap_check(heap) == 0);
    CHECK(slimguard_heap_reset(heap) == 0 && slimguard_heap_stats(heap).live_blocks == 0);
    slimguard_heap_trim(heap);
    CHECK(slimguard_heap_destroy(heap) == 0);
    CHECK(slimguard_heap_reset(SLIMGUARD_DEFAULT_HEAP) == EINVAL);
    CHECK(slimguard_heap_destroy(SLIMGUARD_DEFAULT_HEAP) == EINVAL);
}

static slimguard_fault last;

static void note_fault(const slimguard_fault *fault, void *heap_name) {
    CHECK(!*fault->heap || !strcmp(fault->heap, heap_name) || !strcmp(fault->heap, "default"));
    last = *fault;
}

// Through a volatile pointer, the compiler sees neither a block's size nor that it was freed.
static void faults(void) {
    slimguard_heap heap = create("faulty", "on_fault=report,check_delete=on");
    CHECK(slimguard_heap_set_options(SLIMGUARD_DEFAULT_HEAP, "on_fault=report") == 0);
    slimguard_fault_callback callback = note_fault;
    slimguard_set_fault_callback(callback, "faulty");
    char *volatile block = slimguard_heap_malloc(heap, SMALL);
    block[SMALL] ^= 0x55;
    free(block);
    CHECK(last.kind == SLIMGUARD_FAULT_OVERFLOW && last.address == block);
    CHECK(last.size == SMALL && last.offset == SMALL && last.heap && last.caller);

    block = slimguard_heap_malloc(heap, SMALL);
    block[-1] ^= 0x55;
    free(block);
    CHECK(last.kind == SLIMGUARD_FAULT_UNDERFLOW && last.offset == -1);

    block = slimguard_heap_malloc(heap, SMALL);
    char *volatile inside = block + 16;
    free(inside);
    CHECK(last.kind == SLIMGUARD_FAULT_INVALID_FREE);
    CHECK(!realloc(inside, 10) && last.kind == SLIMGUARD_FAULT_INVALID_REALLOC);
    free_sized(block, SMALL + 1);
    CHECK(last.kind == SLIMGUARD_FAULT_WRONG_SIZE);

    block = slimguard_heap_malloc(heap, SMALL);
    free(block);
    free(block);
    CHECK(last.kind == SLIMGUARD_FAULT_DOUBLE_FREE);
    block[8] = 1;
    CHECK(slimguard_heap_check(heap) == 1 && last.kind == SLIMGUARD_FAULT_WRITE_AFTER_FREE);
    CHECK(slimguard_heap_stats(heap).faults == 7 && slimguard_heap_totals(heap).faults == 7);

    CHECK(slimguard_heap_destroy(heap) == 0);
    CHECK(!slimguard_heap_malloc(heap, 1) && last.kind == SLIMGUARD_FAULT_DESTROYED_HEAP);
    CHECK(slimguard_fault_count() == 8);
    slimguard_set_fault_callback(NULL, NULL);
}

static void classes_add_up(slimguard_heap heap) {
    FENCED(slimguard_class_stats, first);
    size_t count = slimguard_heap_class_stats(heap, &first.value, 1), seen = 0;
    CHECK(count >= 3 && first.fence == FENCE);
    slimguard_class_stats classes[count];
    CHECK(slimguard_heap_class_stats(heap, classes, count) == count);
    for (const slimguard_class_stats *class = classes; class < classes + count; class++) {
        size_t bytes = class->stats.live_bytes;
        seen += class->stats.live_blocks;
        if (!class->stats.live_blocks) continue;
        if (class->kind == SLIMGUARD_CLASS_LARGE) CHECK(bytes == LARGE && !class->slot_size);
        else if (class->kind == SLIMGUARD_CLASS_ZERO) CHECK(!bytes && !class->slot_size);
        else CHECK(bytes == SMALL && class->slot_size >= SMALL);
    }
    CHECK(seen == 3);
}

static void statistics(void) {
    slimguard_heap heap = create("counted", NULL);
    CHECK(slimguard_heap_malloc(heap, 0) && slimguard_heap_calloc(heap, SMALL, 1));
    CHECK(slimguard_heap_realloc(heap, NULL, LARGE));
    slimguard_stats stats = slimguard_heap_stats(heap);
    CHECK(stats.live_blocks == 3 && stats.live_bytes == SMALL + LARGE && stats.slots >= 3);
    CHECK(stats.waste_bytes > 0 && stats.metadata_bytes > 0 && stats.guard_pages > 0);
    CHECK(stats.resident_bytes >= LARGE && stats.peak_bytes >= stats.resident_bytes);
    CHECK(stats.mapped_bytes > stats.resident_bytes && stats.faults == 0);
    classes_add_up(heap);

    slimguard_totals totals = slimguard_heap_totals(heap);
    CHECK(totals.small_bytes >= SMALL && totals.large_blocks == 1 && totals.large_bytes >= LARGE);
    CHECK(totals.resident_bytes >= LARGE && totals.peak_bytes >= totals.resident_bytes);
    CHECK(totals.mapped_bytes > totals.resident_bytes && !totals.faults && !totals.guards_skipped);
    CHECK(slimguard_process_totals().mapped_bytes > totals.mapped_bytes);

    CHECK(slimguard_heap_write_stats(heap, stderr, SLIMGUARD_TEXT) == 0);
    CHECK(slimguard_write_stats(stdout, -1) == EINVAL);
    CHECK(slimguard_write_stats(stdout, SLIMGUARD_JSON) == 0);
}

typedef struct {
    slimguard_heap heap;
    void *block;
    int visits;
} Expected;

static bool check_site(const slimguard_site *site, void *context) {
    Expected *expected = context;
    if (site->heap != expected->heap) return true;
    CHECK(site->bytes == SMALL && site->count == 1 && site->blocks[0] == expected->block);
    CHECK(site->depth == 1 && site->frames[0]);
    expected->visits++;
    return true;
}

static void leaks(void) {
    Expected expected = {.heap = create("leaky", "stack_depth=1")};
    void *earlier = slimguard_heap_malloc(expected.heap, 1);
    slimguard_checkpoint since = slimguard_leaks_checkpoint();
    expected.block = slimguard_heap_malloc(expected.heap, SMALL);
    slimguard_site_visitor visit = check_site;
    CHECK(slimguard_leaks_list(since, SLIMGUARD_LEAKS_LIVE, visit, &expected) == 0);
    CHECK(slimguard_leaks_list(since, SLIMGUARD_LEAKS_LOST, visit, &expected) == 0);
    CHECK(slimguard_leaks_list(since, -1, visit, &expected) == EINVAL && expected.visits == 1);
    CHECK(slimguard_leaks_log(since, SLIMGUARD_LEAKS_LIVE) == 0);
    size_t freed = 0;
    CHECK(slimguard_leaks_free(since, SLIMGUARD_LEAKS_LIVE, &freed) == 0 && freed == 1);
    CHECK(slimguard_can_free(earlier) && !slimguard_can_free(expected.block));
}

static slimguard_event events[8];

static bool keep_event(const slimguard_event *event, void *count) {
    CHECK(*(int *)count < 8 && event->depth == 1 && event->frames[0]);
    events[(*(int *)count)++] = *event;
    return true;
}

static int matching(slimguard_trace_filter filter) {
    int count = 0;
    slimguard_event_visitor visit = keep_event;
    CHECK(slimguard_trace_read(&filter, visit, &count) == 0);
    return count;
}

#define MATCHING(...) matching((slimguard_trace_filter){__VA_ARGS__})

static void trace(void) {
    slimguard_heap heap = create("traced", "trace=on,stack_depth=1"), other = 0;
    uint32_t thread = (uint32_t)syscall(SYS_gettid);
    void *volatile first = slimguard_heap_malloc(heap, 10);
    void *volatile moved = slimguard_heap_realloc(heap, first, 5000);
    CHECK(slimguard_heap_calloc(heap, 4, 5) && slimguard_heap_aligned_alloc(heap, 64, 128));
    free(moved);

    CHECK(MATCHING(.heap = &heap) == 5 && slimguard_trace_dropped() == 0);
    const slimguard_call calls[] = {SLIMGUARD_CALL_MALLOC, SLIMGUARD_CALL_REALLOC,
                                    SLIMGUARD_CALL_CALLOC, SLIMGUARD_CALL_ALIGNED,
                                    SLIMGUARD_CALL_FREE};
    for (int i = 0; i < 5; i++)
        CHECK(events[i].call == calls[i] && events[i].heap == heap && events[i].thread == thread);
    CHECK(events[1].address == moved && events[1].old_address == first && events[1].size == 5000);
    CHECK(events[0].alignment == 1 && events[3].alignment == 64);

    CHECK(MATCHING(.after = events[2].time) == 2);
    CHECK(MATCHING(.heap = &other) == 0 && MATCHING(.thread = thread + 1) == 0);
    CHECK(MATCHING(.calls = SLIMGUARD_CALL_CALLOC | SLIMGUARD_CALL_FREE) == 2);
    CHECK(MATCHING(.address = moved) == 2 && MATCHING(.min_size = 20, .max_size = 128) == 2);
    slimguard_trace_clear();
    CHECK(MATCHING(.thread = thread) == 0);
}

// What a compiled program has built in. Structs that the library owns may grow at the end.
static void numbers(void) {
    const int faults[] = {SLIMGUARD_FAULT_OTHER,            SLIMGUARD_FAULT_OVERFLOW,
                          SLIMGUARD_FAULT_UNDERFLOW,        SLIMGUARD_FAULT_DOUBLE_FREE,
                          SLIMGUARD_FAULT_INVALID_FREE,     SLIMGUARD_FAULT_INVALID_REALLOC,
                          SLIMGUARD_FAULT_WRITE_AFTER_FREE, SLIMGUARD_FAULT_WRONG_SIZE,
                          SLIMGUARD_FAULT_WRONG_FAMILY,     SLIMGUARD_FAULT_DESTROYED_HEAP};
    for (int i = 0; i < 10; i++) CHECK(faults[i] == i);
    const int classes[] = {SLIMGUARD_CLASS_OTHER,   SLIMGUARD_CLASS_TIGHT, SLIMGUARD_CLASS_ROOMY,
                           SLIMGUARD_CLASS_ALIGNED, SLIMGUARD_CLASS_ZERO,  SLIMGUARD_CLASS_LARGE};
    for (int i = 0; i < 6; i++) CHECK(classes[i] == i);
    const int calls[] = {SLIMGUARD_CALL_MALLOC,    SLIMGUARD_CALL_CALLOC,
                         SLIMGUARD_CALL_REALLOC,   SLIMGUARD_CALL_ALIGNED,
                         SLIMGUARD_CALL_FREE,      SLIMGUARD_CALL_NEW,
                         SLIMGUARD_CALL_NEW_ARRAY, SLIMGUARD_CALL_DELETE,
                         SLIMGUARD_CALL_DELETE_ARRAY};
    for (int i = 0; i < 9; i++) CHECK(calls[i] == 1 << i);
    CHECK(SLIMGUARD_NAME_SIZE == 64 && SLIMGUARD_DEFAULT_HEAP == 0);
    CHECK(SLIMGUARD_LEAKS_LIVE == 0 && SLIMGUARD_LEAKS_LOST == 1);
    CHECK(SLIMGUARD_TEXT == 0 && SLIMGUARD_JSON == 1);
    CHECK(sizeof(slimguard_stats) == 112 && sizeof(slimguard_class_stats) == 128);
    CHECK(sizeof(slimguard_totals) == 96 && sizeof(slimguard_block) == 24);
    CHECK(sizeof(slimguard_trace_filter) == 48);
}

static void *module_of(const char *symbol) {
    Dl_info info;
    return dladdr(dlsym(RTLD_DEFAULT, symbol), &info) ? info.dli_fbase : NULL;
}

int main(int argc, char **argv) {
    if (argc == 1) {
        numbers();
        standard_functions();
        heaps_and_queries();
        leaks();
        trace();
        statistics();
        faults();
    } else if (!strcmp(argv[1], "option")) {
        char value[256];
        CHECK(slimguard_heap_get_option(SLIMGUARD_DEFAULT_HEAP, argv[2], value, sizeof value) >= 0);
        puts(value);
    } else {
        CHECK(slimguard_fault_count() == 0);
        for (int i = 2; i < argc; i++)
            if (module_of(argv[i]) != module_of("slimguard_fault_count")) puts(argv[i]);
    }
    return 0;
}
