#include <csignal>
#include <cstdlib>
#include <future>
#include <optional>
#include <thread>
#include <tuple>
#include <utility>

#include <sys/resource.h>

#include "base/log.h"
#include "base/memory.h"
#include "cli/commands.h"
#include "cli/load.h"
#include "server/server.h"

namespace quire::cli {
namespace {

using namespace std::chrono_literals;

/// Clients get a second to read their last answers, and workers stop at their next check.
constexpr Duration kStopLimit = 3s;

/// The engine flushes for less than this, but then waits for any call to a disk that hangs.
constexpr Duration kFlushLimit = 15s;

constexpr Duration kLogLimit = 500ms;

/// Ends the process with a failure, unless it is destroyed in time.
class ShutdownDeadline {
 public:
  ShutdownDeadline(Duration limit, const char* task)
      : watcher_([limit, task, finished = finished_.get_future()] {
          if (finished.wait_for(limit) == std::future_status::ready) return;
          log::error("the shutdown was cut short after {} s, while it waited for {}", to_seconds(limit), task);
          std::ignore = log::flush(kLogLimit);
          std::_Exit(EXIT_FAILURE);
        }) {}
  ~ShutdownDeadline() { finished_.set_value(); }

 private:
  std::promise<void> finished_;
  std::jthread watcher_;
};

media::PictureOptions picture_options(const ServeSettings& settings) {
  media::PictureOptions options = settings.pictures;
  options.prefix_cache = settings.model.engine.prefix_cache;
  if (const char* file = std::getenv("SSL_CERT_FILE")) options.sources.ca_file = file;
  if (const char* folder = std::getenv("SSL_CERT_DIR")) options.sources.ca_folder = folder;
  [[maybe_unused]] const media::Sources checked(options.sources);
  return options;
}

ServerOptions server_options(const ServeSettings& settings) {
  ServerOptions options{.model_name = settings.served_name.value_or(settings.model.name),
                        .sampling = settings.sampling,
                        .reasoning_budget = settings.reasoning_budget,
                        .limits = settings.limits,
                        .pictures = picture_options(settings)};
  for (const std::string& key : settings.keys) options.keys.add(key, "", "--api-key");
  if (const char* key = std::getenv("QUIRE_API_KEY")) options.keys.add(key, "", "QUIRE_API_KEY");
  if (settings.key_file) options.keys.add_file(*settings.key_file);
  if (const std::string& key = settings.model.engine.tiers.peer_key; !key.empty()) {
    options.peer_key.add(key, "", "QUIRE_PEER_KEY");
  }
  for (const std::string& origin : settings.origins) options.origins.allow(origin);
  return options;
}

/// The usual soft limit of 1,024 is below the limit on connections.
void allow_more_open_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// While no request is open there is nothing to finish: a cut download resumes.
void exit_on_signals() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { std::_Exit(EXIT_SUCCESS); });
}

}  // namespace

void serve(const ServeSettings& settings) {
  exit_on_signals();
  std::signal(SIGPIPE, SIG_IGN);  // The log's reader may go away.
  allow_more_open_files();
  return_large_buffers();

  // What can fail quickly comes before what takes minutes.
  ServerOptions options = server_options(settings);
  http::Listener listener(settings.host, settings.port);
  const std::filesystem::path path = fetch(settings.model);
  ChatFormat format = ChatFormat::load(path, settings.chat);
  std::optional<Engine> engine(std::in_place, path, settings.model.engine);
  std::optional<ShutdownDeadline> deadline;
  {
    const Prompter prompter(engine->tokenizer(), std::move(format), engine->info().vision);
    describe(settings.model, engine->info());
    if (!prompter.chat_template()) log::warning("the model has no chat template, so chats need --chat-template FILE");
    if (options.keys.empty() && !listener.is_loopback()) {
      log::warning("anyone who can reach this port can use the server; --api-key prevents that");
    }
    Server server(*engine, prompter, listener, std::move(options));
    server.stop_on_signals([&deadline] { deadline.emplace(kStopLimit, "open requests"); });
    log::write_in_background();
    log::info("the page is at {}/, and the API at {}/v1", listener.url(), listener.url());
    log::info("listening on {}", listener.url());
    server.run();
  }
  exit_on_signals();
  deadline.emplace(kFlushLimit, "the cache's disk or store");
  engine.reset();
  log::info("stopped");
  if (!log::flush(kLogLimit)) std::_Exit(EXIT_SUCCESS);
}

}  // namespace quire::cli
