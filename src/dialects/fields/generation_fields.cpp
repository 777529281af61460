#include <charconv>

#include "base/random.h"
#include "dialects/fields/common_fields.h"
#include "dialects/fields/foreign_fields.h"

namespace quire {
namespace {

constexpr int kMaxChoices = 128;
constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kMaxStopTokens = 1024;
constexpr std::size_t kMaxShortString = 1024;  ///< Bytes of a stop string or a salt.

const std::string& short_string(const Field& field) {
  const std::string& text = field.string();
  if (text.size() > kMaxShortString) field.reject(fmt::format("is longer than the limit of {} bytes", kMaxShortString));
  return text;
}

std::vector<std::string> read_stops(const Field& body) {
  std::vector<std::string> stops;
  for (const char* spelling : {"stop", "stop_sequences", "stop_strings"}) {
    for (const Field& stop : body[spelling].parts(kMaxStops)) {
      if (!short_string(stop).empty()) stops.push_back(stop.string());
    }
  }
  return stops;
}

/// Other servers' clients write -1 for a setting that is not given.
bool is_set(const Field& field) {
  return field && !field.equals("-1");
}

std::vector<TokenBias> read_logit_bias(const Field& field) {
  std::vector<TokenBias> biases;
  for (const auto& [key, bias] : field.members(kMaxBiases)) {
    TokenId token = 0;
    const auto [end, error] = std::from_chars(key.begin(), key.end(), token);
    if (error != std::errc() || end != key.end()) {
      field.reject(fmt::format(R"(must have token ids as keys, not "{:.64}")", key));
    }
    biases.emplace_back(token, bias.number().value_or(0));
  }
  return biases;
}

Field seed_field(const Field& body) {
  return body.first_of({"seed", "random_seed", "sampling_seed"});
}

Sampling read_sampling(const Field& body, Sampling sampling) {
  const auto read = [&body](std::initializer_list<std::string_view> spellings, float& setting) {
    setting = body.first_of(spellings).number().value_or(setting);
  };
  read({"temperature"}, sampling.temperature);
  read({"top_p"}, sampling.top_p);
  read({"min_p"}, sampling.min_p);
  read({"repetition_penalty", "repeat_penalty", "rep_pen"}, sampling.repetition_penalty);
  read({"presence_penalty"}, sampling.presence_penalty);
  read({"frequency_penalty"}, sampling.frequency_penalty);
  if (body["do_sample"].boolean() == false) sampling.temperature = 0;
  sampling.top_k = body["top_k"].ceiling(-1).value_or(sampling.top_k);
  sampling.logit_bias = read_logit_bias(body["logit_bias"]);
  // A seed that is drawn here must come back whole from a client whose numbers are doubles.
  const Field seed = seed_field(body);
  sampling.seed = is_set(seed) ? *seed.bits() : random_bits() >> (64 - std::numeric_limits<double>::digits);
  return sampling;
}

/// vLLM's `kv_transfer_params`: a router asks one worker to prefill, and passes what that answers on to another.
void read_handover(const Field& parameters, EngineRequest& request) {
  request.hands_over = parameters["do_remote_decode"].boolean().value_or(false);
  if (!parameters["do_remote_prefill"].boolean().value_or(false)) return;
  request.prefilled_by = {parameters["remote_host"].optional_string().value_or("").substr(0, 256),
                          parameters["remote_port"].integer(0, 65535).value_or(0)};
}

}  // namespace

GenerationOptions read_generation(const Field& body, const Sampling& defaults) {
  GenerationOptions options;
  options.choices = body.first_of({"n", "n_cmpl"}).integer(1, kMaxChoices).value_or(1);
  if (const int best_of = body["best_of"].integer(1).value_or(1); best_of != 1 && best_of != options.choices) {
    body["best_of"].reject("is not supported; use 'n', and choose by the logprobs");
  }
  options.text.stop = read_stops(body);
  options.text.include_stop = body.first_of({"include_stop_str_in_output", "no_stop_trim"}).boolean().value_or(false);
  options.text.skip_special = body["skip_special_tokens"].boolean().value_or(true);
  options.include_reasoning =
      body["include_reasoning"].boolean().value_or(true) && !body["reasoning"]["exclude"].boolean().value_or(false);

  EngineRequest& request = options.request;
  request.sampling = read_sampling(body, defaults);
  const Sampling& sampling = request.sampling;
  refuse_unsupported(body, kForeignInGeneration);
  if (sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 || sampling.frequency_penalty != 0) {
    refuse_unsupported(body, kPenaltyWindows);
  }
  request.min_tokens = body.first_of({"min_tokens", "min_new_tokens"}).integer(0).value_or(0);
  request.ignore_eos = body.first_of({"ignore_eos", "ban_eos_token"}).boolean().value_or(false);
  request.stop_tokens = body["stop_token_ids"].token_ids();
  if (request.stop_tokens.size() > kMaxStopTokens) {
    body["stop_token_ids"].reject(fmt::format("has more than the limit of {} items", kMaxStopTokens));
  }
  read_cache_settings(body, request);
  read_handover(body["kv_transfer_params"], request);
  return options;
}

std::string spell_seed(const Field& body, std::uint64_t seed) {
  return seed_field(body).number() < 0 ? fmt::to_string(static_cast<std::int64_t>(seed)) : fmt::to_string(seed);
}

void read_cache_settings(const Field& body, EngineRequest& request) {
  request.priority = body["priority"].integer().value_or(request.priority);
  if (const Field salt = body["cache_salt"]) request.cache_salt = short_string(salt);
}

Field max_tokens_field(const Field& body) {
  return body.first_of(
      {"max_completion_tokens", "max_tokens", "max_output_tokens", "max_new_tokens", "n_predict", "num_predict"});
}

std::optional<int> read_max_tokens(const Field& field, int least) {
  return is_set(field) ? field.ceiling(least) : std::nullopt;
}

}  // namespace quire
