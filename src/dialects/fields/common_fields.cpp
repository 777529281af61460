#include "dialects/fields/common_fields.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "base/random.h"
#include "dialects/fields/handover.h"

namespace quire {
namespace {

constexpr int kMaxChoices = 128;
constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kMaxStopTokens = 1024;
constexpr std::size_t kMaxBiases = 16384;
constexpr std::size_t kMaxShortString = 1024;  ///< Bytes of a stop string or a salt.

constexpr std::array kEfforts{"minimal", "low", "medium", "high", "xhigh", "max"};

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

std::vector<std::pair<TokenId, float>> read_logit_bias(const Field& field) {
  std::vector<std::pair<TokenId, float>> biases;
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

Sampling read_sampling(const Field& body, Sampling sampling) {
  const auto read = [&body](std::initializer_list<std::string_view> spellings, float& setting) {
    setting = first_given(body, spellings).number().value_or(setting);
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
  const Field seed = first_given(body, {"seed", "random_seed", "sampling_seed"});
  sampling.seed = is_set(seed) ? *seed.bits() : random_bits();
  return sampling;
}

/// Anthropic's switch, which other providers have copied into chat completions. A model decides for itself how long to
/// think, so `adaptive` is on.
std::optional<bool> read_thinking_switch(const Field& type) {
  if (!type || type.string() == "between_tools") return std::nullopt;
  if (type.string() == "disabled") return false;
  if (type.string() != "enabled" && type.string() != "adaptive") refuse_type(type, "enabled, disabled or adaptive");
  return true;
}

/// Every server spells these settings in its own way, and clients send the spelling that they were written for.
ThinkingOptions read_thinking(const Field& body) {
  ThinkingOptions thinking;
  // Ollama's `think` is a switch or an effort.
  const Field think = body["think"];
  Field effort = body["reasoning_effort"] ? body["reasoning_effort"] : body["reasoning"]["effort"];
  if (!effort && think.is_string()) effort = think;
  thinking.effort = read_effort(effort);
  if (effort) thinking.enabled = effort.string() != "none";
  if (think && !think.is_string()) thinking.enabled = think.boolean();
  if (const auto enabled = body["reasoning"]["enabled"].boolean()) thinking.enabled = enabled;
  if (const auto enabled = read_thinking_switch(body["thinking"]["type"])) thinking.enabled = enabled;
  if (const auto enabled = body["enable_thinking"].boolean()) thinking.enabled = enabled;
  for (const Field& budget :
       {body["chat_template_kwargs"]["thinking_budget"], body["reasoning"]["max_tokens"],
        body["thinking"]["budget_tokens"], body["reasoning_budget"], body["reasoning_budget_tokens"],
        body["thinking_budget_tokens"], body["thinking_token_budget"], body["thinking_budget"]}) {
    if (const int tokens = budget.ceiling(-1).value_or(-1); tokens >= 0) thinking.budget = tokens;
  }
  return thinking;
}

ToolChoice::Mode read_tool_mode(const Field& field) {
  const std::string mode = field.optional_string().value_or("auto");
  if (mode == "auto") return ToolChoice::Mode::automatic;
  if (mode == "none") return ToolChoice::Mode::none;
  if (mode == "required") return ToolChoice::Mode::required;
  field.reject(fmt::format(R"(must be auto, none, required or an object, not "{:.64}")", mode));
}

}  // namespace

void refuse_type(const Field& type, std::string_view supported) {
  type.reject(fmt::format(R"(is "{:.64}", which is not supported; use {})", type.string(), supported));
}

GenerationOptions read_generation(const Field& body, const Sampling& defaults, int least_max_tokens) {
  GenerationOptions options;
  options.choices = first_given(body, {"n", "n_cmpl"}).integer(1, kMaxChoices).value_or(1);
  if (const int best_of = body["best_of"].integer(1).value_or(1); best_of != 1 && best_of != options.choices) {
    body["best_of"].reject("is not supported; use 'n', and choose by the logprobs");
  }
  options.text.stop = read_stops(body);
  options.text.include_stop =
      first_given(body, {"include_stop_str_in_output", "no_stop_trim"}).boolean().value_or(false);
  options.text.skip_special = body["skip_special_tokens"].boolean().value_or(true);
  options.include_reasoning =
      body["include_reasoning"].boolean().value_or(true) && !body["reasoning"]["exclude"].boolean().value_or(false);

  Request& request = options.request;
  request.sampling = read_sampling(body, defaults);
  const Sampling& sampling = request.sampling;
  refuse_foreign_generation(
      body, sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 || sampling.frequency_penalty != 0);
  if (const Field most = max_tokens_field(body); is_set(most)) request.max_tokens = most.ceiling(least_max_tokens);
  request.min_tokens = first_given(body, {"min_tokens", "min_new_tokens"}).integer(0).value_or(0);
  request.ignore_eos = first_given(body, {"ignore_eos", "ban_eos_token"}).boolean().value_or(false);
  request.stop_tokens = body["stop_token_ids"].token_ids();
  if (request.stop_tokens.size() > kMaxStopTokens) {
    body["stop_token_ids"].reject(fmt::format("has more than the limit of {} items", kMaxStopTokens));
  }
  request.priority = body["priority"].integer().value_or(0);
  if (const Field salt = body["cache_salt"]) request.cache_salt = short_string(salt);
  read_handover(body["kv_transfer_params"], request);
  return options;
}

Field max_tokens_field(const Field& body) {
  return first_given(
      body, {"max_completion_tokens", "max_tokens", "max_output_tokens", "max_new_tokens", "n_predict", "num_predict"});
}

Conversation read_chat_settings(const Field& body) {
  refuse_foreign_chat(body);
  Conversation conversation;
  conversation.variables = body["chat_template_kwargs"].object();
  conversation.thinking = read_thinking(body);
  // Gateways pass Anthropic's `output_config` on to every kind of server.
  const Field output = body["output_config"];
  if (output["effort"]) conversation.thinking.effort = read_effort(output["effort"]);
  const Field format = output["format"] ? output["format"] : body["output_format"];
  conversation.answer_format = read_answer_format(format, format);
  if (conversation.answer_format) conversation.answer_format->strict = format["strict"].boolean().value_or(true);
  conversation.continue_final_message = body["continue_final_message"].boolean().value_or(false);
  conversation.add_generation_prompt =
      body["add_generation_prompt"].boolean().value_or(!conversation.continue_final_message);
  if (conversation.continue_final_message && conversation.add_generation_prompt) {
    body["continue_final_message"].reject("cannot be true together with 'add_generation_prompt'");
  }
  conversation.add_special_tokens = body["add_special_tokens"].boolean().value_or(false);
  return conversation;
}

Role read_role(const Field& field) {
  const std::string& role = field.string();
  if (role == "system" || role == "developer") return Role::system;
  if (role == "user") return Role::user;
  if (role == "assistant") return Role::assistant;
  if (role == "tool") return Role::tool;
  field.reject(fmt::format(R"(must be system, developer, user, assistant or tool, not "{:.64}")", role));
}

Detail read_detail(const Field& field) {
  const std::string detail = field.optional_string().value_or("auto");
  if (detail == "auto") return Detail::automatic;
  if (detail == "low") return Detail::low;
  if (detail == "high" || detail == "original") return Detail::high;
  field.reject(fmt::format(R"(must be auto, low or high, not "{:.64}")", detail));
}

std::optional<std::string> read_effort(const Field& field) {
  if (!field) return std::nullopt;
  const std::string& effort = field.string();
  if (effort == "none") return kEfforts.front();
  if (std::ranges::count(kEfforts, effort) > 0) return effort;
  field.reject(fmt::format(R"(must be none, minimal, low, medium, high, xhigh or max, not "{:.64}")", effort));
}

std::optional<AnswerFormat> read_answer_format(const Field& format, const Field& details) {
  if (!format || format["type"].string() == "text") return std::nullopt;
  const std::string type = format["type"].string();
  // llama.cpp's clients put a schema beside this type.
  if (type == "json_object") return AnswerFormat{format["schema"].object(), false, format["schema"].path()};
  if (type != "json_schema") refuse_type(format["type"], "text, json_object or json_schema");
  const Field schema = details.required()["schema"];
  return AnswerFormat{schema.required().object(), details["strict"].boolean().value_or(false), schema.path()};
}

ToolChoice read_tool_choice(const Field& body, bool has_tools, const ToolFinder& find) {
  const Field field = body["tool_choice"];
  ToolChoice choice{.parallel = body["parallel_tool_calls"].boolean().value_or(true)};
  if (!field || field.is_string()) {
    choice.mode = read_tool_mode(field);
  } else if (field["type"].equals(R"("allowed_tools")")) {
    const Field subset = field["allowed_tools"] ? field["allowed_tools"] : field;
    choice.mode = read_tool_mode(subset["mode"]);
    for (const Field& reference : subset["tools"].required().items(kMaxItems)) {
      if (std::optional<std::string> name = find(reference)) choice.allowed.push_back(*std::move(name));
    }
    has_tools = !choice.allowed.empty();
    if (!has_tools && choice.mode == ToolChoice::Mode::automatic) choice.mode = ToolChoice::Mode::none;
  } else {
    const std::optional<std::string> name = find(field);
    if (!name) refuse_type(field["type"], "function");
    choice = {ToolChoice::Mode::required, {*name}, false};
  }
  if (choice.mode == ToolChoice::Mode::required && !has_tools) field.reject("requires a call, but there is no tool");
  return choice;
}

void append_text(Conversation& conversation, std::string_view text) {
  if (text.empty()) return;
  Message& message = conversation.messages.back();
  const std::vector<PicturePart>& pictures = conversation.pictures;
  const bool follows_picture = !pictures.empty() && pictures.back().message + 1 == conversation.messages.size() &&
                               pictures.back().offset == message.content.size();
  if (!message.content.empty() && !follows_picture) message.part_starts.push_back(message.content.size());
  message.content += text;
}

void append_picture(Conversation& conversation, std::shared_ptr<const std::string> url, Detail detail,
                    std::string field) {
  conversation.pictures.push_back({conversation.messages.size() - 1, conversation.messages.back().content.size(),
                                   std::move(url), detail, std::move(field)});
}

Message& assistant_turn(Conversation& conversation) {
  std::vector<Message>& messages = conversation.messages;
  if (messages.empty() || messages.back().role != Role::assistant) messages.push_back({Role::assistant});
  return messages.back();
}

void append_reasoning(Conversation& conversation, std::string_view text) {
  std::optional<std::string>& reasoning = assistant_turn(conversation).reasoning;
  if (!reasoning) reasoning.emplace();
  if (!reasoning->empty() && !text.empty()) *reasoning += '\n';
  *reasoning += text;
}

void name_tool_results(Conversation& conversation) {
  std::map<std::string_view, std::string_view> names;
  for (Message& message : conversation.messages) {
    for (const ToolCall& call : message.tool_calls) {
      if (call.id) names[*call.id] = call.name;
    }
    if (message.name || !message.tool_call_id) continue;
    // One call may be answered many times, so a long name is not copied.
    const auto found = names.find(*message.tool_call_id);
    if (found != names.end() && found->second.size() <= kMaxShortString) message.name = found->second;
  }
}

}  // namespace quire
