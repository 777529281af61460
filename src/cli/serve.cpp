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
#include "cli/line/flag_groups.h"
#include "cli/load.h"
#include "server/server.h"
#include "text/reply/format.h"

namespace quire::cli {
namespace {

using namespace std::chrono_literals;

/// Clients get a second to read their last answers, and workers stop at their next check.
constexpr Duration kStopLimit = 3s;

/// The engine flushes for less than this, but then waits for any call to a disk that hangs.
constexpr Duration kFlushLimit = 15s;

constexpr Duration kLogLimit = 500ms;

struct ServeSettings : ServedModels {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::optional<std::size_t> response_store_size;
  std::vector<std::string> keys;
  std::optional<std::filesystem::path> key_file;
  std::vector<std::string> origins;
  ServerOptions server;
};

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

void complete_image_options(ServeSettings& settings) {
  media::ImageOptions& options = settings.images;
  options.prefix_cache = settings.engine.prefix_cache;
  options.sources.read_environment();
  [[maybe_unused]] const media::Sources checked(options.sources);
}

ServerOptions server_options(const ServeSettings& settings) {
  ServerOptions options = settings.server;
  const TierOptions& tiers = settings.engine.tiers;
  options.pipeline.store_beside(tiers);
  if (settings.response_store_size) options.pipeline.stored.size = *settings.response_store_size;
  for (const std::string& key : settings.keys) options.keys.add(key, "", "--api-key");
  if (const char* key = std::getenv("QUIRE_API_KEY")) options.keys.add(key, "", "QUIRE_API_KEY");
  if (settings.key_file) options.keys.add_file(*settings.key_file);
  options.pipeline.has_tenants = !options.keys.empty();
  if (const std::string& key = tiers.peer_key; !key.empty()) {
    options.peer_key.add(key, "", "QUIRE_PEER_KEY");
    options.pipeline.has_peer_key = true;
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

void serve(ServeSettings& settings) {
  if (settings.name.empty() && !settings.offers_downloads) throw CLI::RequiredError("MODEL");
  exit_on_signals();
  std::signal(SIGPIPE, SIG_IGN);  // The log's reader may go away.
  allow_more_open_files();
  return_large_buffers();

  // What can fail quickly comes before what takes minutes.
  complete_image_options(settings);
  ServerOptions options = server_options(settings);
  http::Listener listener(settings.host, settings.port);
  std::unique_ptr<ModelRegistry> models = load_all(settings);
  models->limit_shutdown();
  if (options.keys.empty() && !listener.is_loopback()) {
    log::warning("anyone who can reach this port can use the server; --api-key prevents that");
  }
  std::optional<ShutdownDeadline> deadline;
  {
    Server server(*models, listener, std::move(options));
    server.stop_on_signals([&deadline] { deadline.emplace(kStopLimit, "open requests"); });
    log::write_in_background();
    log::info("the page is at {}/, and the API at {}/v1", listener.url(), listener.url());
    log::info("listening on {}", listener.url());
    server.run();
  }
  exit_on_signals();
  deadline.emplace(kFlushLimit, "the cache's disk or store");
  models.reset();
  log::info("stopped");
  if (!log::flush(kLogLimit)) std::_Exit(EXIT_SUCCESS);
}

void add_peer_flags(CLI::App& command, TierOptions& options) {
  Flags flags(command, "Beyond one process");
  flags.list("--peer", "HOST:PORT", options.peers,
             "A worker to pull prefilled state from; repeatable. Needs QUIRE_PEER_KEY");
  flags.seconds("--handover-expiry", options.handover_expiry, "How long prefilled state waits to be pulled");
  if (const char* key = std::getenv("QUIRE_PEER_KEY")) options.peer_key = key;
}

void add_limit_flags(CLI::App& command, ServerOptions& options, int& max_queue) {
  http::Limits& limits = options.limits;
  Flags flags(command, "Limits");
  const auto size = [&flags](const char* name, std::size_t& bytes, const char* help) {
    flags.size(name, bytes, fmt::format("{} [{}]", help, format_size(bytes)));
  };
  size("--max-body-size", limits.max_body_size, "A request's body");
  size("--max-reply-size", options.pipeline.max_reply_size, "A reply that is not streamed");
  size("--max-buffered", options.pipeline.max_buffered, "The memory of all open requests together");
  flags.count("--max-connections", limits.max_connections, fmt::format("Open at once [{}]", limits.max_connections));
  flags.number("--max-queue", max_queue, 0, 1 << 20, fmt::format("Sequences that may wait [{}]", max_queue));
  flags.seconds("--receive-timeout", limits.receive_timeout, "Drop a client whose request stalls or trickles");
  flags.seconds("--send-timeout", limits.send_timeout, "Drop a client that reads none of its reply");
  flags.seconds("--idle-timeout", limits.idle_timeout, "Close a connection that has no request");
  flags.seconds("--heartbeat", limits.heartbeat, "Send a keep-alive in a stream that has been silent");
}

void add_response_flags(CLI::App& command, ServeSettings& settings) {
  PipelineOptions& options = settings.server.pipeline;
  Flags flags(command, "Responses");
  flags.size_or_zero("--response-store-size", settings.response_store_size,
                     fmt::format("For stored responses; 0 stores none [{}, or {} with --cache-dir]",
                                 format_size(PipelineOptions::kResponseBytesInMemory),
                                 format_size(PipelineOptions::kResponseBytesOnDisk)));
  flags.seconds("--response-expiry", options.stored.expiry, "How long a stored response is kept");
  flags.toggle("--open-responses", options.open_responses, "Follow Open Responses where it differs from OpenAI");
}

/// They take effect as soon as they are read.
void add_log_flags(CLI::App& command) {
  Flags flags(command, "Log");
  flags
      .choice("--log-format", {"text", "json"}, "json is one object on each line [text]",
              [](std::size_t index) { log::set_format(static_cast<log::Format>(index)); })
      ->trigger_on_parse();
  flags
      .choice("--log-level", {"debug", "info", "warning", "error", "critical"},
              "info has a line for each request [info]",
              [](std::size_t index) { log::set_level(std::min(static_cast<log::Level>(index), log::Level::error)); })
      ->trigger_on_parse();
}

}  // namespace

void add_serve(CLI::App& app) {
  auto [command, settings] =
      add_command<ServeSettings>(app, "serve", serve, "Serve models over OpenAI's, Anthropic's and Ollama's HTTP APIs",
                                 " --port 8000 --quantize q8_0");
  command.get_option("MODEL")->required(false);
  const auto add_model = [&further = settings.further](const std::string& name) {
    further.push_back(with_home_folder(name));
  };
  Flags(command, "Options")
      .each("MORE", "", add_model, "Further models. Each loads when a request names it")
      ->allow_extra_args();
  Flags(command, "").each("--further-model", "MODEL", add_model, "");
  Flags flags(command, "Server");
  flags.toggle("--downloaded", settings.offers_downloads, "Also offer every model of 'quire list'");
  flags.text("--host", "ADDRESS", settings.host, "0.0.0.0 accepts other machines [127.0.0.1]");
  flags.number("--port", settings.port, 0, 65535, "0 picks a free one [8000]");
  flags.text("--served-model-name", "NAME", settings.served_name, "What replies call the first model [MODEL]");
  flags.list("--api-key", "KEY", settings.keys, "Repeatable; each key has a cache of its own. Also QUIRE_API_KEY");
  flags.path("--api-key-file", "FILE", settings.key_file, "Lines of KEY or KEY TENANT; a tenant's keys share a cache");
  flags.list("--allowed-origins", "ORIGIN,...", settings.origins, "Web pages that may call the server, or * [none]")
      ->delimiter(',');
  add_engine_flags(command, settings.engine);
  add_peer_flags(command, settings.engine.tiers);
  add_reply_flags(command, settings.sampling, settings.chat);
  Flags agents(command, "Agents");
  agents.count("--max-tokens", settings.server.pipeline.max_tokens,
               "The longest reply, unless its request says [to the end of the context]");
  agents.text("--tool-call-parser", "NAME", settings.chat.tool_call_parser,
              fmt::format("The format of the model's calls [found from its template]:\n{}", call_syntax_names()));
  agents.number("--reasoning-budget", settings.server.pipeline.reasoning_budget, 0, kMaxInt,
                "Tokens that a reply may think for, unless its request says [no limit]");
  agents.needless("--enable-auto-tool-choice", "parsing of tool calls");
  add_response_flags(command, settings);
  Flags images(command, "Images");
  images
      .list("--allowed-media-domains", "HOST,...", settings.images.sources.allowed_domains,
            "Hosts that images may be downloaded from [none]")
      ->delimiter(',')
      ->allow_extra_args();
  add_image_limits(images, settings.images);
  add_limit_flags(command, settings.server, settings.engine.max_queue);
  add_log_flags(command);
}

}  // namespace quire::cli
