#include "quire/c_api.h"

#include "api/options.h"
#include "dialects/pipeline/local_client.h"

// NOLINTBEGIN(readability-identifier-naming): these are C's names.

struct quire_models {
  quire_models(std::unique_ptr<quire::ModelRegistry> loaded, const quire::PipelineOptions& options)
      : registry(std::move(loaded)), client(*registry, options) {}

  std::unique_ptr<quire::ModelRegistry> registry;
  quire::LocalClient client;
};

struct quire_request {
  std::shared_ptr<quire::LocalExchange> exchange;
  quire::LocalEvent last_read;
};

// NOLINTEND(readability-identifier-naming)

namespace {

std::string& last_error() {
  thread_local std::string message;
  return message;
}

/// No exception may reach a caller in C.
auto or_null(const auto& make) -> decltype(make()) {
  try {
    return make();
  } catch (const std::exception& error) {
    last_error() = error.what();
    return nullptr;
  }
}

}  // namespace

const char* quire_version() {
  return QUIRE_VERSION;
}

quire_models* quire_open(const char* options, quire_progress on_progress, void* context) {
  const auto report = [=](const quire::DownloadProgress& progress) {
    if (on_progress == nullptr ||
        on_progress(context, std::string(progress.file).c_str(), progress.done_bytes, progress.total_bytes) == 0)
      return;
    quire::fail(quire::ErrorKind::unavailable, "the download was stopped");
  };
  return or_null([&] {
    const quire::LibraryOptions read = quire::read_library_options(options == nullptr ? "" : options);
    return new quire_models(
        quire::open_models(read.models, report, [](const auto& /*settings*/, const auto& /*model*/) {}), read.pipeline);
  });
}

const char* quire_last_error() {
  return last_error().c_str();
}

void quire_close(quire_models* models) {
  delete models;
}

quire_request* quire_send(quire_models* models, const char* method, const char* path, const char* body, size_t size) {
  return or_null([&] {
    return new quire_request{models->client.send(method, path, body == nullptr ? "" : std::string(body, size))};
  });
}

quire_result quire_read(quire_request* request, int timeout_ms, quire_event* event) {
  const std::optional<quire::Duration> longest =
      timeout_ms < 0 ? std::nullopt : std::optional<quire::Duration>(std::chrono::milliseconds(timeout_ms));
  std::optional<quire::LocalEvent> next = request->exchange->read(longest);
  if (!next) return request->exchange->is_over() ? QUIRE_END : QUIRE_TIMEOUT;
  const auto& [status, is_streamed, name, data] = request->last_read = *std::move(next);
  *event = {status, is_streamed ? 1 : 0, name.c_str(), data.c_str(), data.size()};
  return QUIRE_EVENT;
}

void quire_cancel(quire_request* request) {
  request->exchange->cancel();
}

void quire_finish(quire_request* request) {
  if (request != nullptr) request->exchange->abandon();
  delete request;
}
