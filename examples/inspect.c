// Serves a request in a heap of its own, and asks what it allocated and what it left behind.
//
//     cargo build --release
//     cc -g -Icapi/include examples/inspect.c -o /tmp/inspect -Ltarget/release -Wl,-rpath,$PWD/target/release -lslimguard
//     /tmp/inspect
#include <slimguard.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Ordinary code, which knows nothing of heaps.
static char *serve(const char *name) {
    char *copy = strdup(name), *reply = malloc(100);
    if (!copy || !reply) abort();
    snprintf(reply, 100, "hello, %s", copy);
    free(copy);
    return reply;
}

static bool print_event(const slimguard_event *event, void *out) {
    const char *verb = event->call == SLIMGUARD_CALL_FREE ? "freed" : "allocated";
    return fprintf(out, "%s %zu bytes\n", verb, event->size) > 0;
}

static bool print_site(const slimguard_site *site, void *out) {
    return fprintf(out, "still live: %zu bytes, from %p\n", site->bytes, site->frames[0]) > 0;
}

int main(void) {
    // This also makes the buffer of standard output, which must not land in the request's heap.
    puts("serving one request");
    slimguard_heap heap, previous;
    if (slimguard_heap_create("request", "limit=1M,trace=on", &heap) != 0) return 1;

    slimguard_checkpoint before = slimguard_leaks_checkpoint();
    slimguard_heap_set_current(heap, &previous);
    char *reply = serve("world");
    slimguard_heap_set_current(previous, NULL);

    printf("after \"%s\" there is room for %zu bytes\n", reply, slimguard_bytes_left(reply + strlen(reply)));
    slimguard_trace_read(NULL, print_event, stdout);
    slimguard_leaks_list(before, SLIMGUARD_LEAKS_LIVE, print_site, stdout);
    slimguard_heap_write_stats(heap, stdout, SLIMGUARD_TEXT);
    return slimguard_heap_destroy(heap);
}
