#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <limits>
#include <memory>
#include <new>
#include <string>
#include <type_traits>

#include <CLI/CLI.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "text/reply/format.h"

namespace quire::cli {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr int kUsageError = 2;

/// Adds flags to one section of a command's help. A bad value is an Error that names its flag and what it may be.
class Flags {
 public:
  Flags(CLI::App& command, std::string section) : command_(command), section_(std::move(section)) {}

  template <typename Target>
  CLI::Option* text(const std::string& names, const char* type, Target& target, const std::string& help) {
    return add(names, type, help, [&target](const std::string& /*flag*/, const std::string& value) { target = value; });
  }

  CLI::Option* list(const std::string& names, const char* type, std::vector<std::string>& target, const char* help) {
    return command_.add_option(names, target, help)->type_name(type)->allow_extra_args(false)->group(section_);
  }

  CLI::Option* toggle(const std::string& names, bool& target, const std::string& help) {
    return command_.add_flag(names, target, help)->group(section_);
  }

  template <typename Target, typename Number>
  CLI::Option* number(const std::string& names, Target& target, Number min, Number max, const std::string& help) {
    return add(names, std::is_integral_v<Number> ? "N" : "X", help,
               [=, &target](const auto& flag, const auto& value) { target = parse_number(flag, value, min, max); });
  }

  template <typename Target>
  CLI::Option* count(const std::string& names, Target& target, const std::string& help) {
    return number(names, target, 1, kMaxInt, help);
  }

  template <typename Target>
  CLI::Option* size(const std::string& names, Target& target, const std::string& help) {
    return add(names, "SIZE", help, [&target](const std::string& flag, const std::string& value) {
      const std::size_t bytes = parse_size(value).value_or(0);
      if (bytes == 0) refuse(flag, value, "a size such as 512MiB or 2G");
      target = bytes;
    });
  }

  CLI::Option* seconds(const std::string& names, Duration& target, const std::string& help) {
    return add(names, "SECONDS", fmt::format("{} [{}]", help, to_seconds(target)),
               [&target](const std::string& flag, const std::string& value) {
                 const std::chrono::duration<double> seconds(parse_number(flag, value, 0.001, 1e6));
                 target = std::chrono::duration_cast<Duration>(seconds);
               });
  }

  /// `take` gets the index of the value among `choices`.
  CLI::Option* choice(const std::string& names, const std::vector<std::string>& choices, const std::string& help,
                      const std::function<void(std::size_t)>& take = {}) {
    const std::string type = CLI::detail::join(choices, "|");
    return add(names, type, help, [=](const std::string& flag, const std::string& value) {
      const auto found = std::ranges::find(choices, CLI::detail::to_lower(value));
      if (found == choices.end()) refuse(flag, value, CLI::detail::join(choices, " or "));
      if (take) take(found - choices.begin());
    });
  }

  /// Flags that other servers' command lines carry, for what is always on here.
  void needless(const std::string& name, const char* what) {
    command_.add_flag_callback(name, [=] { log::info("{} changes nothing: {} is always on", name, what); })->group("");
  }

  void unavailable(std::initializer_list<const char*> names, const char* what) {
    for (const char* name : names) {
      add(name, "", "", [what](const std::string& flag, const std::string& /*value*/) {
        fail(ErrorKind::bad_setting, "{} is not supported: this version has no {}; leave the flag out", flag, what);
      })->group("");
    }
  }

  using Take = std::function<void(const std::string& flag, const std::string& value)>;

  CLI::Option* add(const std::string& names, const std::string& type, const std::string& help, const Take& take) {
    std::string flag = names;
    if (const std::size_t comma = flag.find(','); comma != std::string::npos) flag.replace(comma, 1, " (").append(")");
    const auto callback = [take, flag](const std::string& value) { take(flag, value); };
    return command_.add_option_function<std::string>(names, callback, help)
        ->type_name(type)
        ->take_last()
        ->group(section_);
  }

  template <typename Number>
  static Number parse_number(const std::string& flag, std::string_view value, Number min, Number max) {
    Number number{};
    const auto [end, error] = std::from_chars(value.begin(), value.end(), number);
    if (error == std::errc() && end == value.end() && number >= min && number <= max) return number;
    refuse(flag, value, fmt::format("a {}number from {} to {}", std::is_integral_v<Number> ? "whole " : "", min, max));
  }

  [[noreturn]] static void refuse(std::string_view flag, std::string_view value, std::string_view expected) {
    fail(ErrorKind::bad_setting, "{} must be {}, not '{}'", flag, expected, value);
  }

 private:
  CLI::App& command_;
  std::string section_;
};

CLI::App& add_command(CLI::App& app, const char* name, const char* summary, std::string& model, const char* example) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command
      .add_option("MODEL", model, "A folder, a .gguf file, or a Hugging Face name: owner/name, or owner/name:Q4_K_M")
      ->required()
      ->type_name("");
  command.footer(fmt::format("Example:\n  quire {} HuggingFaceTB/SmolLM2-360M-Instruct{}", name, example));
  return command;
}

void add_cache_flags(CLI::App& command, EngineOptions& options) {
  Flags flags(command, "Cache");
  flags.count("--max-context,--max-model-len", options.max_context,
              "Tokens of prompt plus reply [the model's, or what the cache holds]");
  CLI::Option* memory = flags.size("--cache-memory", options.cache_memory,
                                   "The pool of live and cached state, such as 2GiB [a share of free memory]");
  flags
      .add("--cache-memory-mb", "N", "The same, in MiB",
           [&options](const std::string& flag, const std::string& value) {
             options.cache_memory = static_cast<std::size_t>(Flags::parse_number(flag, value, 1, kMaxInt)) << 20;
           })
      ->excludes(memory);
  // Callbacks run in this order, so a number of bits overrides the plain switch.
  command.add_flag_callback(
             "--kv-cache-quantization", [&options] { options.kv_bits = 8; }, "The same as --kv-bits 8")
      ->group("Cache");
  flags.choice("--kv-bits,--kv-cache-quantization-bits", {"16", "8", "4"}, "Bits for each cached key and value [16]",
               [&options](std::size_t index) { options.kv_bits = 16 >> index; });
  flags.count("--max-kv-size", options.max_kv_size,
              "Tokens that a sequence keeps [all]. The model then sees only the first --keep\n"
              "tokens and the latest ones. It FORGETS everything between, the system prompt\n"
              "included, and gives no sign of that. --max-context may then exceed the model's");
  flags.number("--keep", options.keep, 0, kMaxInt, "With --max-kv-size, the first tokens that are never forgotten [4]");
  command
      .add_flag_callback(
          "--disable-prefix-cache", [&options] { options.prefix_cache = false; },
          "Keep and share nothing between requests")
      ->group("Cache");
  flags.needless("--use-paged-cache", "paging");
  flags.needless("--no-memory-aware-cache", "the memory ceiling");
}

void add_tier_flags(CLI::App& command, TierOptions& options) {
  Flags flags(command, "Beyond one process");
  flags.text("--cache-dir,--ssd-cache-dir", "FOLDER", options.cache_dir, "Keep the cache on disk too, across restarts");
  CLI::Option* size = flags.size("--cache-dir-size", options.cache_dir_size,
                                 fmt::format("For the whole folder [{}]", format_size(options.cache_dir_size)));
  flags
      .add("--ssd-cache-max-gb", "X", "The same, in GiB",
           [&options](const std::string& flag, const std::string& value) {
             options.cache_dir_size =
                 static_cast<std::size_t>(Flags::parse_number(flag, value, 0.0001, 1e6) * (1 << 30));
           })
      ->excludes(size);
  flags.text("--cache-store", "URL", options.cache_store,
             "Share it through Redis or Valkey: redis://HOST:PORT. Also QUIRE_STORE_PASSWORD");
  flags.seconds("--cache-store-expiry", options.cache_store_expiry, "How long the store keeps an unused page");
  if (const char* password = std::getenv("QUIRE_STORE_PASSWORD")) options.store_password = password;
}

void add_peer_flags(CLI::App& command, TierOptions& options) {
  Flags flags(command, "Beyond one process");
  flags.list("--peer", "HOST:PORT", options.peers,
             "A worker to pull prefilled state from; repeatable. Needs QUIRE_PEER_KEY");
  flags.seconds("--handover-expiry", options.handover_expiry, "How long prefilled state waits to be pulled");
  if (const char* key = std::getenv("QUIRE_PEER_KEY")) options.peer_key = key;
}

void add_projector_flags(CLI::App& command, EngineOptions& options) {
  CLI::Option* named = Flags(command, "GGUF")
                           .text("--mmproj", "FILE", options.mmproj,
                                 "The projector, which lets the model see images [the one beside it]");
  command
      .add_flag_callback(
          "--no-mmproj", [&options] { options.find_mmproj = false; }, "Neither download nor load one")
      ->group("GGUF")
      ->excludes(named);
}

DeviceChoice parse_device(const std::string& flag, const std::string& value) {
  constexpr std::string_view kNumbered = "vulkan:";
  const std::string name = CLI::detail::to_lower(value);
  if (name == "cpu") return {};
  if (name == "vulkan") return {DeviceChoice::Kind::vulkan};
  if (!name.starts_with(kNumbered)) Flags::refuse(flag, value, "cpu, vulkan or vulkan:N");
  return {DeviceChoice::Kind::vulkan, Flags::parse_number(flag + " vulkan:N", name.substr(kNumbered.size()), 0, 63)};
}

/// It acts before a missing MODEL is noticed.
CLI::Option* add_device_list(CLI::App& command) {
  const auto list_and_end = [] {
    list_devices();
    throw CLI::Success();
  };
  return command.add_flag_callback("--list-devices", list_and_end, "List what --device can name")->trigger_on_parse();
}

void add_engine_flags(CLI::App& command, EngineOptions& options) {
  Flags flags(command, "Engine");
  flags.number("--threads", options.threads, 1, 1024, "Threads that run the model [the usable cores]");
  flags.add(
      "--device", "cpu|vulkan|vulkan:N", "Where the model runs; vulkan takes the best GPU [cpu]",
      [&options](const std::string& flag, const std::string& value) { options.device = parse_device(flag, value); });
  add_device_list(command)->group("Engine");
  flags.choice("--quantize", {"q8_0", "q4_0"}, "Quantise the weights while loading [as stored]",
               [&options](std::size_t index) { options.quantize = index == 0 ? Quantize::q8_0 : Quantize::q4_0; });
  flags.count("--max-num-seqs", options.max_num_seqs, "Sequences that run at once [chosen at start-up]");
  flags.count("--prefill-step-size", options.prefill_step_size, "Prompt tokens in one step [chosen by measurement]");
  flags.choice("--speculate", {"off", "lookup"}, "Guess ahead from a request's own text; it changes no reply [lookup]",
               [&options](std::size_t index) { options.speculate = index == 0 ? Speculate::off : Speculate::lookup; });
  flags.needless("--continuous-batching", "batching");
  add_cache_flags(command, options);
  add_tier_flags(command, options.tiers);
  add_projector_flags(command, options);
}

void add_reply_flags(CLI::App& command, SamplingFlags& sampling, TemplateOptions& chat) {
  Flags flags(command, "Replies (by default, as the model's publisher set them)");
  flags.number("--temperature", sampling.temperature, 0.0F, 100.0F, "0 takes the likeliest token");
  flags.number("--top-p", sampling.top_p, 0.0F, 1.0F, "Draw from the likeliest tokens that add up to this share");
  flags.number("--top-k", sampling.top_k, -1, kMaxInt, "Draw from this many likeliest tokens; 0 is all");
  flags.number("--min-p", sampling.min_p, 0.0F, 1.0F, "Leave out tokens below this share of the likeliest one");
  flags.number("--repetition-penalty", sampling.repetition_penalty, 0.01F, 100.0F, "Above 1, discourages repeats");
  flags.text("--chat-template", "FILE", chat.file, "A Jinja chat template")->check(CLI::ExistingPath.description(""));
  flags.text("--chat-template-kwargs", "JSON", chat.variables, "An object of variables for the template");
}

void add_limit_flags(CLI::App& command, http::Limits& limits, int& max_queue) {
  Flags flags(command, "Limits");
  const auto size = [&flags](const char* name, std::size_t& bytes, const char* help) {
    flags.size(name, bytes, fmt::format("{} [{}]", help, format_size(bytes)));
  };
  size("--max-body-size", limits.max_body_size, "A request's body");
  size("--max-reply-size", limits.max_reply_size, "A reply that is not streamed");
  size("--max-buffered", limits.max_buffered, "All such bodies and replies together");
  flags.count("--max-connections", limits.max_connections, fmt::format("Open at once [{}]", limits.max_connections));
  flags.number("--max-queue", max_queue, 0, 1 << 20, fmt::format("Sequences that may wait [{}]", max_queue));
  flags.seconds("--receive-timeout", limits.receive_timeout, "Drop a client whose request stalls or trickles");
  flags.seconds("--send-timeout", limits.send_timeout, "Drop a client that reads none of its reply");
  flags.seconds("--idle-timeout", limits.idle_timeout, "Close a connection that has no request");
  flags.seconds("--heartbeat", limits.heartbeat, "Send a keep-alive in a stream that has been silent");
}

void add_image_limits(Flags& flags, media::PictureOptions& options) {
  flags.count("--max-images", options.max_images, fmt::format("In one request [{}]", options.max_images));
  flags.count("--max-image-tokens", options.max_image_tokens, "Scale a larger image down to this many [the model's]");
  flags.size("--max-image-memory", options.max_image_memory,
             fmt::format("For decoding, and open requests' pixels [{}]", format_size(options.max_image_memory)));
}

void add_serve(CLI::App& app, ServeSettings& settings) {
  CLI::App& command = add_command(app, "serve", "Serve a model over OpenAI's and Anthropic's HTTP APIs",
                                  settings.model.name, " --port 8000 --quantize q8_0");
  Flags flags(command, "Server");
  flags.text("--host", "ADDRESS", settings.host, "0.0.0.0 accepts other machines [127.0.0.1]");
  flags.number("--port", settings.port, 0, 65535, "0 picks a free one [8000]");
  flags.text("--served-model-name", "NAME", settings.served_name, "What replies call the model [MODEL]");
  flags.list("--api-key", "KEY", settings.keys, "Repeatable; each key has a cache of its own. Also QUIRE_API_KEY");
  flags.text("--api-key-file", "FILE", settings.key_file, "Lines of KEY or KEY TENANT; a tenant's keys share a cache");
  flags.list("--allowed-origins", "ORIGIN,...", settings.origins, "Web pages that may call the server, or * [none]")
      ->delimiter(',');
  add_engine_flags(command, settings.model.engine);
  add_peer_flags(command, settings.model.engine.tiers);
  add_reply_flags(command, settings.sampling, settings.chat);
  Flags agents(command, "Agents");
  agents.text("--tool-call-parser", "NAME", settings.chat.tool_call_parser,
              fmt::format("The format of the model's calls [found from its template]:\n{}", call_syntax_names()));
  agents.number("--reasoning-budget", settings.reasoning_budget, 0, kMaxInt,
                "Tokens that a reply may think for, unless its request says [no limit]");
  agents.needless("--enable-auto-tool-choice", "parsing of tool calls");
  Flags images(command, "Images");
  images
      .list("--allowed-media-domains", "HOST,...", settings.pictures.sources.allowed_domains,
            "Hosts that images may be downloaded from [none]")
      ->delimiter(',')
      ->allow_extra_args();
  add_image_limits(images, settings.pictures);
  add_limit_flags(command, settings.limits, settings.model.engine.max_queue);
  command.callback([&settings] { serve(settings); });
}

void add_generate(CLI::App& app, GenerateSettings& settings) {
  using Seed = std::numeric_limits<std::int64_t>;
  CLI::App& command =
      add_command(app, "generate", "Write one reply", settings.model.name, " --prompt 'Why is the sky blue?'");
  Flags flags(command, "Prompt");
  flags.text("--prompt", "TEXT", settings.prompt, "The user's message")->required();
  CLI::Option* system = flags.text("--system", "TEXT", settings.system, "A system message before it");
  CLI::Option* raw = flags.toggle("--raw", settings.raw, "Continue the prompt as it is, without the chat template");
  raw->excludes(system);
  flags.count("--max-tokens", settings.max_tokens, "The longest reply [to the end of the context]");
  flags.number("--seed", settings.seed, Seed::min(), Seed::max(), "The same seed gives the same reply [random]");
  flags.unavailable({"--input", "--output"}, "batch files");
  Flags images(command, "Images");
  images.list("--image", "FILE", settings.images, "A JPEG, PNG or WebP file, before the prompt; repeatable")
      ->excludes(raw);
  images.choice("--detail", {"low", "high", "auto"}, "How much of each the model sees [auto]",
                [&settings](std::size_t index) { settings.detail = static_cast<Detail>(index); });
  add_image_limits(images, settings.pictures);
  add_reply_flags(command, settings.sampling, settings.chat);
  add_engine_flags(command, settings.model.engine);
  command.callback([&settings] { generate(settings); });
}

void add_pull(CLI::App& app, ModelSettings& model) {
  CLI::App& command = add_command(app, "pull", "Download a model, and print where it lies", model.name, "");
  add_projector_flags(command, model.engine);
  command.callback([&model] { pull(model); });
}

void add_plan(CLI::App& app, PlanSettings& settings) {
  CLI::App& command = add_command(app, "plan", "Work out a model's memory from its config.json or GGUF header alone",
                                  settings.model.name, " --cache-memory 4GiB --kv-bits 8");
  Flags(command, "Output").toggle("--json", settings.json, "Print one JSON object");
  add_engine_flags(command, settings.model.engine);
  command.callback([&settings] { plan(settings); });
}

void add_bench(CLI::App& app, BenchSettings& settings) {
  CLI::App& command = add_command(app, "bench", "Measure prefill, decode and batched decode speed", settings.model.name,
                                  " --quantize q4_0 --threads 4");
  Flags flags(command, "Work");
  flags.count("--prompt-tokens", settings.prompt_tokens, "Tokens to prefill [512]");
  flags.number("--reply-tokens", settings.reply_tokens, 1, 1 << 20, "Tokens to decode in each stream [128]");
  flags.number("--streams", settings.streams, 1, 1024, "Streams of the batched decode [8]");
  flags.count("--runs", settings.runs, "Report the best of this many [3]");
  flags.toggle("--json", settings.json, "Print one JSON object");
  add_engine_flags(command, settings.model.engine);
  command.callback([&settings] { bench(settings); });
}

void add_perplexity(CLI::App& app, PerplexitySettings& settings) {
  CLI::App& command = add_command(app, "perplexity", "Measure the quality of these settings on a text; lower is better",
                                  settings.model.name, " --file book.txt --kv-bits 4");
  Flags flags(command, "Text");
  flags.text("--file", "FILE", settings.file, "UTF-8 text")->required();
  CLI::Option* context = flags.number("--context", settings.context, 2, kMaxInt,
                                      "Tokens in each window [--max-context if given, else at most 2048]");
  flags
      .toggle("--one-stream", settings.one_stream,
              "One window for the whole text; past the context, needs --max-kv-size")
      ->excludes(context);
  flags.number("--max-tokens", settings.max_tokens, 2, kMaxInt, "Read only this much of the text [all]");
  flags.toggle("--stretches", settings.stretches, "Also print the figure for each 1,000 tokens");
  flags.toggle("--json", settings.json, "Print one JSON object");
  add_engine_flags(command, settings.model.engine);
  command.callback([&settings] { perplexity(settings); });
}

/// Only flags are named: a stray value may be an API key.
std::string describe_extras(const CLI::App& app) {
  const std::vector<std::string> extras = app.remaining(true);
  const auto flag = std::ranges::find_if(extras, [](const std::string& extra) { return extra.starts_with("--"); });
  if (flag != extras.end()) return "there is no flag " + flag->substr(0, flag->find('='));
  if (app.get_subcommands().empty() && !extras.empty()) return "there is no command " + extras.front();
  return "there are more arguments than MODEL and one value for each flag";
}

int run(int count, char** arguments) {
  CLI::App app("Quire runs language models for many users at once.", "quire");
  app.set_version_flag("--version", "quire " QUIRE_VERSION);
  add_device_list(app);
  app.get_formatter()->column_width(34);
  app.require_subcommand(0, 1);

  ServeSettings serve_settings;
  GenerateSettings generate_settings;
  ModelSettings pulled;
  PlanSettings plan_settings;
  BenchSettings bench_settings;
  PerplexitySettings perplexity_settings;
  add_serve(app, serve_settings);
  add_generate(app, generate_settings);
  add_pull(app, pulled);
  add_plan(app, plan_settings);
  add_bench(app, bench_settings);
  add_perplexity(app, perplexity_settings);
  app.footer("Example:\n  quire serve HuggingFaceTB/SmolLM2-360M-Instruct\n\n'quire COMMAND --help' lists its flags.");

  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const auto commands = app.get_subcommands();
    fmt::print(stderr, "quire: {}; see 'quire {}--help'\n",
               dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr ? describe_extras(app) : error.what(),
               commands.empty() ? "" : commands.front()->get_name() + " ");
    return kUsageError;
  }
  if (!app.get_subcommands().empty()) return EXIT_SUCCESS;
  fmt::print(stderr, "{}", app.help());
  return kUsageError;
}

}  // namespace
}  // namespace quire::cli

int main(int count, char** arguments) {
  try {
    const int status = quire::cli::run(count, arguments);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    std::fputs("quire: cannot write to standard output\n", stderr);
  } catch (const std::bad_alloc&) {
    std::fputs("quire: out of memory; try --quantize q4_0, a smaller --cache-memory or a smaller model\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "quire: %s\n", error.what());
  }
  return EXIT_FAILURE;
}
