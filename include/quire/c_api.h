// Quire for C, and for any language that can call it: open models, send the JSON that the server takes, and read the
// JSON that it gives. Text is UTF-8. docs/guides/library.md has more.

#ifndef QUIRE_C_API_H
#define QUIRE_C_API_H

// NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C.

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/// Any thread may use them, and all their requests are batched together.
typedef struct quire_models quire_models;

/// One thread reads it at a time, and any may cancel it.
typedef struct quire_request quire_request;

/// A whole reply, an error, or one event of a stream. Its strings end with a zero, and last until the request's next
/// `quire_read` or `quire_finish`.
typedef struct quire_event {
  int status;  ///< As HTTP's. An error may also end a stream.
  int is_streamed;
  const char* name;  ///< That of a server-sent event, or empty.
  const char* data;  ///< JSON.
  size_t size;       ///< Of `data`.
} quire_event;

typedef enum quire_result { QUIRE_END = 0, QUIRE_EVENT = 1, QUIRE_TIMEOUT = 2 } quire_result;

/// Hears of a download, whose `total` is 0 while unknown. Any result but 0 makes `quire_open` fail.
typedef int (*quire_progress)(void* context, const char* file, uint64_t done, uint64_t total);

const char* quire_version(void);

/// `options` is a JSON object, such as {"models": ["owner/name"], "kv_bits": 8}. It waits for the downloads, and for
/// the first model to load. `on_progress` may be null. Gives null on a failure, which `quire_last_error` then explains.
quire_models* quire_open(const char* options, quire_progress on_progress, void* context);

/// Why this thread's last `quire_open` or `quire_send` gave null.
const char* quire_last_error(void);

/// Open requests end with an error, and must still be finished. Nothing else may be using `models`, which may be null.
void quire_close(quire_models* models);

/// Starts a request, such as a POST to /v1/chat/completions, and never waits. `body` may be null. A bad request gives
/// an event with the error, so this gives null only for want of memory.
quire_request* quire_send(quire_models* models, const char* method, const char* path, const char* body, size_t size);

/// Waits for the next event, for at most `timeout_ms` unless that is negative.
quire_result quire_read(quire_request* request, int timeout_ms, quire_event* event);

/// The reply ends soon, with what it has so far.
void quire_cancel(quire_request* request);

/// Frees a request, and stops it if it is still open. It may be null.
void quire_finish(quire_request* request);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-*, readability-identifier-naming)

#endif
