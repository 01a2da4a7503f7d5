/* One stream between each pair of ranks, as a wireup node.
 *
 * A frame is a tag, a length and a payload. The first frame in each direction is a hello, whose tag
 * is the sender's rank. The profile `racy` has a planted bug.
 *
 * To need no library, it finds values by their keys and leaves bytes in hexadecimal. */

#define _POSIX_C_SOURCE 200809L
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANKS = 256, MAX_STREAMS = 4 * MAX_RANKS, TAG_DIGITS = 16, HEADER_DIGITS = 24 };

struct stream {
    bool greeted;
    unsigned peer;
    char *unread;
    size_t len;
};

static struct node {
    unsigned rank, size, links;
    bool racy;
    char addresses[MAX_RANKS][64];
    unsigned stream_to[MAX_RANKS];
    struct stream streams[MAX_STREAMS];
} node;

static const char *line;
static const char *separator;

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "mesh: %s\n", what);
        exit(1);
    }
}

/* The value of the line's first key of this name, or NULL. */
static const char *find(const char *key) {
    char pattern[32];
    int len = snprintf(pattern, sizeof pattern, "\"%s\":", key);
    const char *found = strstr(line, pattern);
    return found ? found + len : NULL;
}

static uint64_t number(const char *key) {
    require(find(key), "a key is missing");
    return strtoull(find(key), NULL, 10);
}

static const char *text(const char *key, size_t *len) {
    require(find(key), "a key is missing");
    const char *start = find(key) + 1;
    *len = strcspn(start, "\"");
    return start;
}

static uint64_t from_hex(const char *digits, size_t count) {
    char copy[TAG_DIGITS + 1] = {0};
    return strtoull(memcpy(copy, digits, count), NULL, 16);
}

__attribute__((format(printf, 1, 2))) static void output(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs(separator, stdout);
    vprintf(format, arguments);
    va_end(arguments);
    separator = ",";
}

static void start(void) {
    for (int stream = 0; stream < MAX_STREAMS; stream++)
        free(node.streams[stream].unread);
    memset(&node, 0, sizeof node);
    node.rank = number("rank");
    node.size = number("size");
    node.racy = strstr(line, "\"profile\":\"racy\"");
    require(node.size <= MAX_RANKS, "too many ranks");
    const char *rest = find("fixed_addresses");
    for (unsigned rank = 0; rank < node.size; rank++) {
        int used = 0;
        sscanf(rest, "%*[[,]\"%63[^\"]\"%n", node.addresses[rank], &used);
        require(used, "a host has no IPv4 address");
        rest += used;
    }
    unsigned backlog = find("queue_length") ? number("queue_length") : 128;
    output("{\"listen\":{\"listener\":0,\"port\":{\"exactly\":%s},\"backlog\":%u}}",
           strrchr(node.addresses[node.rank], ':') + 1, backlog);
    output("\"fence\"");
}

static void ready_once_linked(void) {
    if (node.links == node.size - 1)
        output("\"ready\"");
}

static void write_frame(unsigned stream, uint64_t tag, const char *payload, size_t digits) {
    output("{\"write\":{\"stream\":%u,\"bytes\":\"%016" PRIx64 "%08zx%.*s\"}}", stream, tag,
           digits / 2, (int)digits, payload);
}

static void link_up(unsigned id, uint64_t peer) {
    require(peer < node.size, "a hello names no rank");
    node.streams[id].greeted = true;
    node.streams[id].peer = peer;
    node.stream_to[peer] = id;
    node.links++;
    output("{\"link-up\":{\"peer\":%" PRIu64 ",\"link\":{\"stream\":%u},\"transport\":\"tcp\"}}",
           peer, id);
    ready_once_linked();
}

static void read_frames(unsigned id) {
    require(id < MAX_STREAMS, "too many streams");
    struct stream *stream = &node.streams[id];
    if (stream->len > 0)
        output("{\"mark\":{\"name\":\"split frame\"}}");
    size_t digits;
    const char *bytes = text("bytes", &digits);
    stream->unread = realloc(stream->unread, stream->len + digits);
    require(stream->unread, "out of memory");
    memcpy(stream->unread + stream->len, bytes, digits);
    stream->len += digits;

    while (stream->len >= HEADER_DIGITS) {
        uint64_t tag = from_hex(stream->unread, TAG_DIGITS);
        digits = 2 * from_hex(stream->unread + TAG_DIGITS, HEADER_DIGITS - TAG_DIGITS);
        if (stream->len < HEADER_DIGITS + digits)
            return;
        bool is_hello = !stream->greeted;
        if (is_hello)
            link_up(id, tag);
        else
            output("{\"deliver\":{\"peer\":%u,\"message\":{\"tag\":%" PRIu64
                   ",\"payload\":\"%.*s\"}}}",
                   stream->peer, tag, (int)digits, stream->unread + HEADER_DIGITS);
        stream->len -= HEADER_DIGITS + digits;
        memmove(stream->unread, stream->unread + HEADER_DIGITS + digits, stream->len);
        if (is_hello && node.racy)
            return; /* A message may have come in the same read. */
    }
}

static void handle(void) {
    if (find("start")) {
        start();
    } else if (strstr(line, "\"input\":\"fenced\"")) {
        for (unsigned peer = 0; peer < node.rank; peer++)
            output("{\"dial\":{\"stream\":%u,\"peer\":%u,\"to\":\"%s\"}}", 2 * peer, peer,
                   node.addresses[peer]);
        ready_once_linked();
    } else if (find("connected") || find("accepted")) {
        write_frame(number("stream"), node.rank, "", 0);
    } else if (find("read")) {
        read_frames(number("stream"));
    } else if (find("send")) {
        size_t digits;
        const char *payload = text("payload", &digits);
        write_frame(node.stream_to[number("peer")], number("tag"), payload, digits);
    } else if (find("dial-failed") || find("broken")) {
        output("{\"failed\":{\"reason\":\"reset\",\"detail\":\"a stream failed\"}}");
    }
}

int main(void) {
    puts("{\"format\":1,\"reusable\":true,\"profiles\":[\"fixed\",\"racy\"],"
         "\"marks\":[\"split frame\"]}");
    char *buffer = NULL;
    size_t capacity = 0;
    while (fflush(stdout) == 0 && getline(&buffer, &capacity, stdin) > 0) {
        line = buffer;
        separator = "";
        printf("{\"step\":%" PRIu64 ",\"outputs\":[", number("step"));
        handle();
        puts("]}");
    }
    free(buffer);
}
