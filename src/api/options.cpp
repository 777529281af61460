#include "api/options.h"

#include <cstdlib>
#include <functional>
#include <map>
#include <ranges>

#include <fmt/ranges.h>

#include "base/strings.h"
#include "base/units.h"
#include "dialects/fields/field.h"
#include "engine/setup/devices.h"

namespace quire {
namespace {

constexpr std::size_t kMostOptions = 256;

using OptionReader = std::function<void(const Field&)>;

OptionReader text_into(auto& target) {
  return [&target](const Field& field) { target = field.string(); };
}

OptionReader count_into(auto& target, int least = 1) {
  return [&target, least](const Field& field) { target = field.integer(least).value_or(least); };
}

OptionReader number_into(std::optional<float>& target) {
  return [&target](const Field& field) { target = field.number(); };
}

std::size_t read_size(const Field& field) {
  const std::optional<std::size_t> bytes = parse_size(field.is_string() ? field.string() : field.dump());
  if (!bytes) field.reject("must be a number of bytes, or a size such as \"512MiB\"");
  return *bytes;
}

OptionReader size_into(auto& target) {
  return [&target](const Field& field) { target = read_size(field); };
}

template <typename Value>
OptionReader choice_into(auto& target, std::map<std::string, Value> choices) {
  return [&target, choices = std::move(choices)](const Field& field) {
    const auto found = choices.find(lower_case(field.string()));
    if (found == choices.end()) field.reject_unsupported(fmt::to_string(fmt::join(std::views::keys(choices), ", ")));
    target = found->second;
  };
}

std::map<std::string_view, OptionReader> engine_readers(EngineOptions& engine) {
  using enum Speculate;
  return {
      {"cache_dir", text_into(engine.tiers.cache_dir)},
      {"cache_dir_size", size_into(engine.tiers.cache_dir_size)},
      {"cache_memory", size_into(engine.cache_memory)},
      {"cache_store", text_into(engine.tiers.cache_store)},
      {"device", [&](const Field& field) { engine.device = parse_device(field.string()); }},
      {"disable_prefix_cache", [&](const Field& field) { engine.prefix_cache = field.boolean() == false; }},
      {"draft_model", text_into(engine.draft_model)},
      {"gpu_memory", size_into(engine.gpu_memory)},
      {"host_cache_memory", size_into(engine.host_cache_memory)},
      {"keep",
       [&](const Field& field) {
         if (!field.equals(R"("system")")) count_into(engine.keep, 0)(field);
       }},
      {"kv_bits", count_into(engine.kv_bits)},
      {"lora",
       [&](const Field& field) {
         for (const auto& [name, path] : field.members(kMostOptions))
           engine.adapters.push_back({std::string(name), field[name].string()});
       }},
      {"max_context", count_into(engine.max_context)},
      {"max_kv_size", count_into(engine.max_kv_size)},
      {"max_num_seqs", count_into(engine.max_num_seqs)},
      {"max_queue", count_into(engine.max_queue, 0)},
      {"mmproj", text_into(engine.mmproj)},
      {"no_mmproj", [&](const Field& field) { engine.find_mmproj = field.boolean() == false; }},
      {"numerics",
       choice_into<Numerics>(engine.numerics, {{"portable", Numerics::portable}, {"native", Numerics::native}})},
      {"prefill_step_size", count_into(engine.prefill_step_size)},
      {"quantize", choice_into<Quantize>(engine.quantize,
                                         {{"q8_0", Quantize::q8_0}, {"q4", Quantize::q4}, {"q4_0", Quantize::q4_0}})},
      {"speculate",
       choice_into<Speculate>(engine.speculate, {{"auto", automatic}, {"lookup", lookup}, {"mtp", mtp}, {"off", off}})},
      {"threads", count_into(engine.threads)},
      {"weight_memory", size_into(engine.weight_memory)},
  };
}

std::map<std::string_view, OptionReader> reply_readers(LibraryOptions& options) {
  ServedModels& models = options.models;
  return {
      {"allowed_media_domains",
       [&](const Field& field) {
         for (const Field& host : field.parts()) models.images.sources.allowed_domains.push_back(host.string());
       }},
      {"chat_template", [&](const Field& field) { models.chat.take_template(field.string()); }},
      {"chat_template_kwargs", [&](const Field& field) { models.chat.variables = field.dump(); }},
      {"max_image_tokens", count_into(models.images.max_image_tokens)},
      {"max_images", count_into(models.images.max_images)},
      {"max_tokens", count_into(options.pipeline.max_tokens)},
      {"min_p", number_into(models.sampling.min_p)},
      {"models",
       [&](const Field& field) {
         for (const Field& name : field.parts()) models.further.push_back(name.string());
       }},
      {"reasoning_budget", count_into(options.pipeline.reasoning_budget, 0)},
      {"repetition_penalty", number_into(models.sampling.repetition_penalty)},
      {"revision", text_into(models.revision)},
      {"served_model_name", text_into(models.served_name)},
      {"temperature", number_into(models.sampling.temperature)},
      {"tool_call_parser", text_into(models.chat.tool_call_parser)},
      {"top_k", count_into(models.sampling.top_k, -1)},
      {"top_p", number_into(models.sampling.top_p)},
  };
}

}  // namespace

LibraryOptions read_library_options(std::string_view json) {
  LibraryOptions options;
  ServedModels& models = options.models;
  std::map<std::string_view, OptionReader> readers = engine_readers(models.engine);
  readers.merge(reply_readers(options));
  const Field given = Field::parse(json);
  for (const auto& [name, unnamed] : given.members(kMostOptions)) {
    const Field field = given[name];
    const auto reader = readers.find(name);
    if (reader == readers.end())
      field.reject(fmt::format("is not an option; those are {}", fmt::join(std::views::keys(readers), ", ")));
    if (field) reader->second(field);
  }
  if (models.further.empty() || models.further.front().empty()) given["models"].reject("must name at least one model");
  models.name = models.further.front();
  models.further.erase(models.further.begin());

  if (const char* password = std::getenv("QUIRE_STORE_PASSWORD")) models.engine.tiers.store_password = password;
  models.images.sources.read_environment();
  models.images.prefix_cache = models.engine.prefix_cache;
  options.pipeline.store_beside(models.engine.tiers);
  return options;
}

}  // namespace quire
