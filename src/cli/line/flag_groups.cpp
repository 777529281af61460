#include "cli/line/flag_groups.h"

#include <cstdlib>
#include <ranges>

namespace quire::cli {
namespace {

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
  flags.action("--kv-cache-quantization", "The same as --kv-bits 8", [&options] { options.kv_bits = 8; });
  flags.choice("--kv-bits,--kv-cache-quantization-bits", {"16", "8", "4"}, "Bits for each cached key and value [16]",
               [&options](std::size_t index) { options.kv_bits = 16 >> index; });
  flags.count("--max-kv-size", options.max_kv_size,
              "Tokens that a sequence keeps [all]. The model then sees only its first tokens\n"
              "(--keep) and the latest ones, and forgets everything between.\n"
              "--max-context may then exceed the model's");
  flags.add("--keep", "system|N",
            "With --max-kv-size, the first tokens that are never forgotten. system is\n"
            "a chat's system prompt and tools, up to half of that size [system]",
            [&options](const std::string& flag, const std::string& value) {
              options.keep = CLI::detail::to_lower(value) == "system"
                                 ? EngineOptions::kKeepSystem
                                 : Flags::parse_number(flag + ", if not system,", value, 0, kMaxInt);
            });
  flags.action("--disable-prefix-cache", "Keep and share nothing between requests",
               [&options] { options.prefix_cache = false; });
  flags.needless("--use-paged-cache", "paging");
  flags.needless("--no-memory-aware-cache", "the memory ceiling");
}

void add_tier_flags(CLI::App& command, TierOptions& options) {
  Flags flags(command, "Beyond one process");
  flags.path("--cache-dir,--ssd-cache-dir", "FOLDER", options.cache_dir, "Keep the cache on disk too, across restarts");
  CLI::Option* size =
      flags.size("--cache-dir-size", options.cache_dir_size, "For the whole folder [as before, or 10GiB]");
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

void add_adapter_flags(Flags& flags, EngineOptions& options) {
  const auto add_named = [&options](const std::string& value) {
    std::error_code ignored;
    const std::size_t equals = std::filesystem::exists(value, ignored) ? std::string::npos : value.find('=');
    const bool has_name = equals != std::string::npos;
    options.adapters.push_back(
        {has_name ? value.substr(0, equals) : "", with_home_folder(value.substr(has_name ? equals + 1 : 0))});
  };
  flags.each(
      "--lora", "NAME=FOLDER", add_named,
      "A LoRA adapter, which a request picks as its model; repeatable.\nWithout NAME=, the model itself takes it");
  flags
      .add("--adapter-path", "FOLDER", "",
           [&options](const std::string& /*flag*/, const std::string& path) {
             options.adapters.push_back({"", with_home_folder(path)});
           })
      ->group("");
}

void add_memory_flags(CLI::App& command, EngineOptions& options) {
  Flags flags(command, "Memory");
  flags.size_or_zero("--gpu-memory", options.gpu_memory, "The most to take on each GPU [what is free]");
  flags.size_or_zero("--weight-memory", options.weight_memory, "The most host memory for weights [what is free]");
  flags.size_or_zero("--host-cache-memory", options.host_cache_memory,
                     "Host memory for what a GPU's cache evicts, or 0 [a share of free memory]");
}

}  // namespace

void add_projector_flags(CLI::App& command, EngineOptions& options) {
  Flags flags(command, "GGUF");
  CLI::Option* named = flags.path("--mmproj", "FILE", options.mmproj,
                                  "The projector, which lets the model see images [the one beside it]");
  flags.action("--no-mmproj", "Neither download nor load one", [&options] { options.find_mmproj = false; })
      ->excludes(named);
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
      "--device", "auto|cpu|cuda|cuda:N|cuda:N,N|vulkan|vulkan:N",
      "Where the model runs; auto takes a CUDA GPU that works, or the CPU [cpu]",
      [&options](const std::string& /*flag*/, const std::string& value) { options.device = parse_device(value); });
  add_device_list(command)->group("Engine");
  flags.choice("--numerics", {"portable", "native"},
               "portable gives the same bits on any CPU and on CUDA [native if GPUs run all layers]",
               [&options](std::size_t index) { options.numerics = static_cast<Numerics>(index); });
  flags.choice("--quantize", {"q8_0", "q4", "q4_0"},
               "Quantise the weights while loading; q4 loses far less than q4_0 [as stored]",
               [&options](std::size_t index) {
                 options.quantize = std::array{Quantize::q8_0, Quantize::q4, Quantize::q4_0}.at(index);
               });
  flags.count("--max-num-seqs", options.max_num_seqs, "Sequences that run at once [chosen at start-up]");
  flags.count("--prefill-step-size", options.prefill_step_size, "Prompt tokens in one step [chosen by measurement]");
  flags.choice("--speculate", {"auto", "lookup", "mtp", "off"},
               "Where draft tokens come from; they change no reply [auto]", [&options](std::size_t index) {
                 using enum Speculate;
                 options.speculate = std::array{automatic, lookup, mtp, off}.at(index);
               });
  flags.path("--draft-model", "MODEL", options.draft_model,
             "A smaller model with the same vocabulary, for draft tokens");
  flags.needless("--continuous-batching", "batching");
  add_adapter_flags(flags, options);
  add_memory_flags(command, options);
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

  flags
      .add("--chat-template", "FILE", "A Jinja chat template, or its text",
           [&chat](const std::string& /*flag*/, const std::string& value) { chat.take_template(value); })
      ->transform(with_home_folder)
      ->check([](std::string value) {
        return value.empty() || TemplateOptions::is_source(value) ? "" : CLI::ExistingPath(value);
      });
  flags.text("--chat-template-kwargs", "JSON", chat.variables, "An object of variables for the template");
}

void add_image_limits(Flags& flags, media::ImageOptions& options) {
  flags.count("--max-images", options.max_images, fmt::format("In one request [{}]", options.max_images));
  flags.count("--max-image-tokens", options.max_image_tokens, "Scale a larger image down to this many [the model's]");
  flags.size("--max-image-memory", options.max_image_memory,
             fmt::format("For decoding, and open requests' pixels [{}]", format_size(options.max_image_memory)));
}

}  // namespace quire::cli
