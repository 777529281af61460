#include "server/openai/request.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <span>
#include <utility>

namespace quire::openai {
namespace {

constexpr int kMaxChoices = 128;
constexpr std::size_t kMaxSequences = 1024;  ///< Prompts times choices.
constexpr std::size_t kMaxItems = 65536;     ///< Messages, parts of a message, tools, or calls of a message.
constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kMaxStopTokens = 1024;
constexpr std::size_t kMaxBiases = 16384;
constexpr std::size_t kMaxShortString = 1024;  ///< Bytes of a stop string or a salt.
constexpr int kDefaultCompletionTokens = 16;

/// A field of OpenAI's or of another server that would change the reply, so that it cannot be ignored.
struct Unsupported {
  std::string_view name;
  std::array<std::string_view, 2> harmless;  ///< The values, as JSON, that ask for nothing.
};

constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"allowed_token_ids"},
    {"audio"},
    {"bad_words", {"[]"}},
    {"function_call", {R"("none")", R"("auto")"}},
    {"grammar", {R"("")"}},
    {"guided_choice"},
    {"guided_grammar"},
    {"guided_json"},
    {"guided_regex"},
    {"json_schema"},
    {"kv_transfer_params", {"{}"}},
    {"length_penalty", {"1"}},
    {"logits_processors", {"[]"}},
    {"mirostat", {"0"}},
    {"modalities", {R"(["text"])"}},
    {"prediction"},
    {"prompt_embeds"},
    {"prompt_logprobs"},
    {"reasoning_effort", {R"("medium")"}},
    {"store", {"false"}},
    {"structured_outputs"},
    {"suffix", {R"("")"}},
    {"tool_choice", {R"("auto")", R"("none")"}},
    {"truncate_prompt_tokens"},
    {"typical_p", {"1"}},
    {"use_beam_search", {"false"}},
    {"verbosity", {R"("medium")"}},
    {"web_search_options"},
});

constexpr auto kUnsupportedInConversations = std::to_array<Unsupported>({
    {"chat_template"},
    {"continue_final_message", {"false"}},
    {"documents", {"[]"}},
    {"echo", {"false"}},
    {"functions", {"[]"}},
});

constexpr auto kUnsupportedInMessages = std::to_array<Unsupported>({{"audio"}, {"function_call"}});

void refuse_unsupported(const Field& object, std::span<const Unsupported> table) {
  for (const auto& [name, harmless] : table) {
    const Field field = object[name];
    const auto matches = [&field](std::string_view json) { return !json.empty() && field.equals(json); };
    if (!field || std::ranges::any_of(harmless, matches)) continue;
    field.reject(harmless[0].empty() ? "is not supported; leave it out"
                                     : fmt::format("is not supported with this value; use {}", harmless[0]));
  }
}

void require_type(const Field& type, std::string_view supported) {
  if (type && type.string() != supported) {
    type.reject(fmt::format(R"(is "{:.64}", which is not supported; only "{}" is)", type.string(), supported));
  }
}

const std::string& short_string(const Field& field) {
  const std::string& text = field.string();
  if (text.size() > kMaxShortString) field.reject(fmt::format("is longer than the limit of {} bytes", kMaxShortString));
  return text;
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

PicturePart read_picture(const Field& part, std::size_t message, std::size_t offset) {
  const Field image = part["image_url"];
  const Field url = image.required().is_string() ? image : image["url"];
  const Field detail = !image.is_string() && image["detail"] ? image["detail"] : part["detail"];
  return {message, offset, {url.json(), &url.string()}, read_detail(detail), image.path()};
}

/// Gives the text of the conversation's next message, and adds its pictures.
std::string read_content(const Field& content, Conversation& conversation) {
  if (!content || content.is_string()) return content.optional_string().value_or("");
  if (!content.is_list()) content.reject("must be a string or a list of parts");
  std::string text;
  for (const Field& part : content.items(kMaxItems)) {
    if (part.is_string()) {
      text += part.string();
    } else if (const std::string type = part["type"].string(); type == "text" || type == "refusal") {
      text += part[type].string();
    } else if (type == "image_url") {
      conversation.pictures.push_back(read_picture(part, conversation.messages.size(), text.size()));
    } else {
      part["type"].reject(fmt::format(R"(is "{:.64}", which is not supported; only "text" and "image_url" are)", type));
    }
  }
  return text;
}

ToolCall read_tool_call(const Field& call) {
  require_type(call["type"], "function");
  const Field function = call["function"];
  const Field arguments = function.required()["arguments"];
  return {call["id"].optional_string(), function["name"].string(),
          arguments.is_string() ? arguments.json() : arguments.object()};
}

Message read_message(const Field& field, Conversation& conversation) {
  refuse_unsupported(field.required(), kUnsupportedInMessages);
  Message message{.role = read_role(field["role"])};
  if (message.role != Role::assistant) field["content"].required();
  message.content = read_content(field["content"], conversation);
  message.name = field["name"].optional_string();
  message.tool_call_id = field["tool_call_id"].optional_string();
  message.reasoning = field["reasoning_content"].optional_string();
  if (!message.reasoning && field["reasoning"].is_string()) message.reasoning = field["reasoning"].string();
  for (const Field& call : field["tool_calls"].items(kMaxItems)) message.tool_calls.push_back(read_tool_call(call));
  return message;
}

std::shared_ptr<const Json> read_tools(const Field& field) {
  const std::vector<Field> tools = field.items(kMaxItems);
  for (const Field& tool : tools) {
    require_type(tool["type"], "function");
    tool["function"].required()["name"].string();
    tool["function"]["parameters"].object();
  }
  return tools.empty() ? nullptr : field.json();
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
  const auto read = [&body](std::string_view name, float& setting) { setting = body[name].number().value_or(setting); };
  read("temperature", sampling.temperature);
  read("top_p", sampling.top_p);
  read("min_p", sampling.min_p);
  read("repetition_penalty", sampling.repetition_penalty);
  read("presence_penalty", sampling.presence_penalty);
  read("frequency_penalty", sampling.frequency_penalty);
  sampling.top_k = body["top_k"].ceiling(-1).value_or(sampling.top_k);
  sampling.logit_bias = read_logit_bias(body["logit_bias"]);
  const std::optional<std::uint64_t> seed = body["seed"].bits();
  sampling.seed = seed ? *seed : random_bits();
  return sampling;
}

std::vector<std::string> read_stops(const Field& field) {
  if (field && !field.is_string() && !field.is_list()) field.reject("must be a string or a list of strings");
  std::vector<std::string> stops;
  for (const Field& stop : field.is_string() ? std::vector{field} : field.items(kMaxStops)) {
    if (!short_string(stop).empty()) stops.push_back(stop.string());
  }
  return stops;
}

/// What chats and completions share.
GenerationOptions read_generation(const Field& body, const Sampling& defaults, int least_max_tokens) {
  refuse_unsupported(body, kUnsupported);
  if (const Field format = body["response_format"]; format && !format["type"].equals(R"("text")")) {
    format.reject(R"(is not supported with this value; use {"type": "text"})");
  }
  GenerationOptions options;
  options.choices = body["n"].integer(1, kMaxChoices).value_or(1);
  if (const int best_of = body["best_of"].integer(1).value_or(1); best_of != 1 && best_of != options.choices) {
    body["best_of"].reject("is not supported; use 'n', and choose by the logprobs");
  }
  options.text.stop = read_stops(body["stop"]);
  options.text.include_stop = body["include_stop_str_in_output"].boolean().value_or(false);
  options.text.skip_special = body["skip_special_tokens"].boolean().value_or(true);

  Request& request = options.request;
  request.sampling = read_sampling(body, defaults);
  request.max_tokens = body["max_tokens"].ceiling(least_max_tokens);
  if (const auto newer = body["max_completion_tokens"].ceiling(least_max_tokens)) request.max_tokens = newer;
  request.min_tokens = body["min_tokens"].integer(0).value_or(0);
  request.ignore_eos = body["ignore_eos"].boolean().value_or(false);
  request.stop_tokens = body["stop_token_ids"].token_ids();
  if (request.stop_tokens.size() > kMaxStopTokens) {
    body["stop_token_ids"].reject(fmt::format("has more than the limit of {} items", kMaxStopTokens));
  }
  request.priority = body["priority"].integer().value_or(0);
  if (const Field salt = body["cache_salt"]) request.cache_salt = short_string(salt);
  return options;
}

ReplyOptions read_reply_options(const Field& body, const Request& request) {
  return {.stream = body["stream"].boolean().value_or(false),
          .include_usage = body["stream_options"]["include_usage"].boolean().value_or(false),
          .logprobs = request.logprobs.has_value(),
          .tokens_as_ids = body["return_tokens_as_token_ids"].boolean().value_or(false),
          .token_ids = body["return_token_ids"].boolean().value_or(false)};
}

CompletionRequest::TextOrTokens read_prompt(const Field& field) {
  if (field.required().is_string()) return field.string();
  if (!field.is_list()) field.reject("must be a string, a list of token ids, or a list of either");
  return field.token_ids();
}

}  // namespace

Conversation read_conversation(const Field& body) {
  refuse_unsupported(body, kUnsupportedInConversations);
  Conversation conversation;
  for (const Field& message : body["messages"].required().items(kMaxItems)) {
    conversation.messages.push_back(read_message(message, conversation));
  }
  if (conversation.messages.empty()) body["messages"].reject("must hold at least one message");
  conversation.tools = read_tools(body["tools"]);
  conversation.variables = body["chat_template_kwargs"].object();
  conversation.add_generation_prompt = body["add_generation_prompt"].boolean().value_or(true);
  conversation.add_special_tokens = body["add_special_tokens"].boolean().value_or(false);
  return conversation;
}

ChatRequest read_chat_request(const Field& body, const Sampling& defaults) {
  ChatRequest chat{read_conversation(body), read_generation(body, defaults, 1)};
  const int alternatives = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  if (body["logprobs"].boolean().value_or(false)) {
    chat.generation.request.logprobs = alternatives;
  } else if (alternatives > 0) {
    body["top_logprobs"].reject("needs 'logprobs' to be true");
  }
  chat.reply = read_reply_options(body, chat.generation.request);
  return chat;
}

CompletionRequest read_completion_request(const Field& body, const Sampling& defaults) {
  CompletionRequest completion;
  const Field prompt = body["prompt"];
  const bool several = prompt.is_list() && !prompt.is_list_of_numbers();
  for (const Field& one : several ? prompt.items(kMaxSequences) : std::vector{prompt}) {
    completion.prompts.push_back(read_prompt(one));
  }
  if (completion.prompts.empty()) prompt.reject("must not be an empty list");
  completion.add_special_tokens = body["add_special_tokens"].boolean().value_or(true);

  GenerationOptions& options = completion.generation;
  options = read_generation(body, defaults, 0);
  if (completion.prompts.size() * options.choices > kMaxSequences) {
    body["n"].reject(fmt::format("times the number of prompts is over the limit of {}", kMaxSequences));
  }
  options.echo = body["echo"].boolean().value_or(false);
  options.text.continues_text = true;
  options.request.logprobs = body["logprobs"].integer(0, kMaxTopLogprobs);
  if (!options.request.max_tokens) {
    options.request.max_tokens = std::max(kDefaultCompletionTokens, options.request.min_tokens);
  }
  completion.reply = read_reply_options(body, options.request);
  return completion;
}

}  // namespace quire::openai
