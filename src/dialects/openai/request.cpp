#include <algorithm>
#include <array>
#include <utility>

#include "base/interrupts.h"
#include "dialects/endpoints.h"
#include "dialects/fields/common_fields.h"
#include "dialects/fields/foreign_fields.h"
#include "dialects/fields/tool_list.h"
#include "dialects/openai/reply.h"
#include "dialects/openai/stored_chat.h"

namespace quire::openai {
namespace {

constexpr std::size_t kMaxSequences = 1024;  ///< Prompts times choices.
constexpr int kDefaultCompletionTokens = 16;

constexpr auto kUnsupportedInChats = std::to_array<Unsupported>({
    {"instructions", {}, "a message with the role system"},
    {"system", {}, "a message with the role system"},
});

constexpr std::string_view kChatRoute = "/v1/chat/completions";

constexpr auto kUnsupportedInCompletions = std::to_array<Unsupported>({
    {"images", {"[]"}, kChatRoute},
    {"reasoning_effort", {R"("medium")"}, kChatRoute},
    {"response_format", {R"({"type": "text"})"}, kChatRoute},
    {"store", {"false"}, kChatRoute},
    {"system", {}, kChatRoute},
    {"tool_choice", {R"("auto")", R"("none")"}, kChatRoute},
    {"tools", {"[]"}, kChatRoute},
    {"top_logprobs", {"0"}, "'logprobs', as a number"},
    {"verbosity", {R"("medium")"}, kChatRoute},
});

constexpr auto kUnsupportedInMessages = std::to_array<Unsupported>({
    {"audio"},
    {"function_call", {}, "'tool_calls'"},
    {"images", {"[]"}, "a part of the type image_url"},
    {"partial", {"false"}, "'continue_final_message'"},
    {"prefix", {"false"}, "'continue_final_message'"},
});

bool is_custom(const Field& tool_or_call) {
  const std::string type = tool_or_call["type"].optional_string().value_or("function");
  if (type != "function" && type != "custom") tool_or_call["type"].reject_unsupported("function or custom");
  return type == "custom";
}

void read_image(const Field& part, Conversation& conversation) {
  const Field image = part["image_url"];
  const Field url = image.required().is_string() ? image : image["url"];
  const Field detail = !image.is_string() && image["detail"] ? image["detail"] : part["detail"];
  conversation.append_image(url.shared_string(), read_detail(detail), image.path());
}

void read_content(const Field& content, Conversation& conversation) {
  for (const Field& part : content.parts()) {
    if (part.is_string()) {
      conversation.append_text(part.string(), part.path());
    } else if (const std::string type = part["type"].string(); type == "text" || type == "refusal") {
      conversation.append_text(part[type].string(), part[type].path());
    } else if (type == "image_url") {
      read_image(part, conversation);
    } else {
      part["type"].reject_unsupported("text or image_url");
    }
  }
}

ToolCall read_tool_call(const Field& call) {
  if (is_custom(call)) {
    const Field custom = call["custom"].required();
    return {call["id"].optional_string(), custom["name"].string(), custom_arguments(custom["input"].string())};
  }
  const Field function = call["function"];
  const Field arguments = function.required()["arguments"];
  return {call["id"].optional_string(), function["name"].string(),
          arguments.is_string() ? arguments.json() : arguments.object()};
}

void read_message(const Field& field, Conversation& conversation) {
  refuse_unsupported(field.required(), kUnsupportedInMessages);
  Message& message = conversation.messages.emplace_back(Message{.role = read_role(field["role"])});
  if (message.role != Role::assistant) field["content"].required();
  read_content(field["content"], conversation);
  conversation.append_text(field["refusal"].optional_string().value_or(""), field["refusal"].path());
  message.name = field["name"].optional_string();
  message.tool_call_id = field["tool_call_id"].optional_string();
  message.reasoning = field["reasoning_content"].optional_string();
  const Field thoughts = field.first_of({"reasoning", "thinking"});
  if (!message.reasoning && thoughts.is_string()) message.reasoning = thoughts.string();
  for (const Field& call : field["tool_calls"].items())
    message.tool_calls.emplace_back(read_tool_call(call)).field = call.path();
  message.field = field.path();
  if (message.role == Role::assistant)
    message.reasoning_field = field.first_of({"reasoning_content", "reasoning", "thinking"}).path();
}

void read_tools(const Field& body, Conversation& conversation) {
  ToolList tools;
  for (const Field& tool : body["tools"].items()) {
    if (is_custom(tool)) {
      const Field custom = tool["custom"].required();
      tools.add(
          custom_function(read_name(custom["name"]), custom["description"], custom["format"]["grammar"]["definition"]));
    } else {
      tools.add_as_it_is(tool);
    }
  }
  conversation.tools = tools.json();
  std::vector<std::string> named;
  for (const Field& reference : tool_references(body["tool_choice"])) {
    named.push_back(tools.require(reference[is_custom(reference) ? "custom" : "function"].required()["name"]));
  }
  conversation.tool_choice = read_tool_choice(body, conversation.tools != nullptr, std::move(named));
}

ReplyOptions read_reply_options(const Field& body, const EngineRequest& request) {
  return {.stream = body["stream"].boolean().value_or(false),
          .include_usage = body["stream_options"]["include_usage"].boolean().value_or(false),
          .logprobs = request.logprobs.has_value(),
          .tokens_as_ids = body["return_tokens_as_token_ids"].boolean().value_or(false),
          .token_ids = body["return_token_ids"].boolean().value_or(false),
          .seed = spell_seed(body, request.sampling.seed)};
}

Conversation read_conversation(const Field& body) {
  refuse_unsupported(body, kUnsupportedInChats);
  Conversation conversation = read_chat_settings(body);
  for (const Field& message : body["messages"].required().items()) read_message(message, conversation);
  if (conversation.messages.empty()) body["messages"].reject("must hold at least one message");
  conversation.name_tool_results();
  read_tools(body, conversation);
  read_verbosity(body["verbosity"], conversation);
  if (const Field format = body["response_format"]; format && !body["structured_outputs"])
    conversation.answer_format = read_answer_format(format, format["json_schema"]);
  return conversation;
}

std::string read_prediction(const Field& prediction) {
  if (!prediction) return "";
  if (prediction["type"].string() != "content") prediction["type"].reject_unsupported("content");
  std::string text;
  for (const Field& part : prediction["content"].required().parts())
    text += part.is_string() ? part.string() : part["text"].string();
  return text;
}

ParsedRequest read_chat(const Field& body, const ReadContext& context) {
  ParsedRequest chat{read_conversation(body), read_generation(body, context.sampling)};
  EngineRequest& request = chat.generation.request;
  request.max_tokens = read_max_tokens(max_tokens_field(body), 1);
  const int alternatives = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  if (body["logprobs"].boolean().value_or(false)) {
    request.logprobs = alternatives;
  } else if (alternatives > 0) {
    body["top_logprobs"].reject("needs 'logprobs' to be true");
  }
  chat.prediction = read_prediction(body["prediction"]);
  chat.wants_fingerprint = true;

  ReplyOptions options = read_reply_options(body, request);
  for (const Field& tool : body["tools"].items()) {
    if (is_custom(tool)) options.custom_tools.insert(tool["custom"]["name"].string());
  }
  const bool is_stored = body["store"].boolean().value_or(false) && context.store != nullptr;
  chat.writer = is_stored ? storing_chat_writer(options, context) : chat_writer(std::move(options));
  return chat;
}

RawPrompt read_prompt(const Field& field, bool add_special_tokens) {
  if (field.required().is_string()) return {field.string(), add_special_tokens};
  if (!field.is_list()) field.reject("must be a string, a list of token ids, or a list of either");
  return {.tokens = field.token_ids()};
}

ParsedRequest read_completion(const Field& body, const ReadContext& context) {
  refuse_unsupported(body, kUnsupportedInCompletions);
  const bool add_special_tokens = body["add_special_tokens"].boolean().value_or(true);
  const Field prompt = body["prompt"];
  const bool several = prompt.is_list() && !prompt.is_list_of_numbers();
  std::vector<RawPrompt> prompts;
  for (const Field& one : several ? prompt.items(kMaxSequences) : std::vector{prompt}) {
    prompts.push_back(read_prompt(one, add_special_tokens));
  }
  if (prompts.empty()) prompt.reject("must not be an empty list");
  const std::string suffix = body["suffix"].optional_string().value_or("");
  const std::optional<AnswerFormat> format = read_structured_outputs(body["structured_outputs"]);
  for (RawPrompt& raw : prompts) {
    raw.format = format;
    if (suffix.empty()) continue;
    if (!raw.text) body["suffix"].reject("needs 'prompt' to be text");
    if (body["echo"].boolean().value_or(false)) body["suffix"].reject("cannot be given together with 'echo'");
    check_interrupts(suffix.size());
    raw.infill = Infill{suffix};
  }
  GenerationOptions options = read_generation(body, context.sampling);
  EngineRequest& request = options.request;
  const Field most = max_tokens_field(body);
  request.max_tokens = most ? read_max_tokens(most, 0) : std::max(kDefaultCompletionTokens, request.min_tokens);
  if (prompts.size() * options.choices > kMaxSequences) {
    body["n"].reject(fmt::format("times the number of prompts is over the limit of {}", kMaxSequences));
  }
  options.echo = body["echo"].boolean().value_or(false);
  request.logprobs = body["logprobs"].integer(0, kMaxTopLogprobs);
  std::unique_ptr<ReplyWriter> writer = completion_writer(read_reply_options(body, request));
  return {.generation = std::move(options),
          .writer = std::move(writer),
          .raw_prompts = std::move(prompts),
          .prediction = read_prediction(body["prediction"]),
          .wants_fingerprint = true};
}

ParsedRequest read_pin(const Field& body, const ReadContext& /*context*/) {
  if (body["messages"] && body["prompt"]) body["prompt"].reject("cannot be given together with 'messages'");
  ParsedRequest request{.pin_name = read_name(body["name"]), .pin_body = body.dump()};
  if (request.pin_name == "." || request.pin_name == "..") body["name"].reject("must be able to stand in a path");
  if (body["prompt"]) {
    request.raw_prompts.push_back(read_prompt(body["prompt"], body["add_special_tokens"].boolean().value_or(true)));
  } else {
    request.conversation = read_conversation(body);
  }
  read_cache_settings(body, request.generation.request);
  return request;
}

std::string list_tokens(const TokenizedPrompt& prompt, bool spelled) {
  return json_object([&](JsonWriter& json) {
    json.member("count", prompt.tokens.size()).member("max_model_len", prompt.engine.info().max_context);
    json.key("tokens").array_of(prompt.tokens);
    if (!spelled) return;
    json.key("token_strs").array([&] {
      for (const TokenId token : prompt.tokens) {
        check_interrupts();
        json.value(prompt.engine.tokenizer().bytes(token));
      }
    });
  });
}

ParsedRequest read_tokenize(const Field& body, const ReadContext& /*context*/) {
  if (body["messages"] && body["prompt"]) body["prompt"].reject("cannot be given together with 'messages'");
  const bool add_special_tokens = body["add_special_tokens"].boolean().value_or(true);
  const bool spelled = body["return_token_strs"].boolean().value_or(false);
  ParsedRequest request{
      .write_tokens = [spelled](const TokenizedPrompt& prompt) { return list_tokens(prompt, spelled); }};
  if (body["messages"]) {
    request.conversation = read_conversation(body);
  } else {
    request.raw_prompts.push_back({body["prompt"].string(), add_special_tokens});
  }
  return request;
}

std::string spell_tokens(const TokenizedPrompt& prompt) {
  const Tokenizer& tokenizer = prompt.engine.tokenizer();
  const int vocabulary = std::max(prompt.engine.info().vocabulary_size, tokenizer.size());
  std::size_t bytes = 0;
  for (const TokenId token : prompt.tokens) {
    if (token >= vocabulary) fail_field("tokens", "holds {}, but token ids are below {}", token, vocabulary);
    bytes += tokenizer.bytes(token).size();
  }
  if (bytes > prompt.max_reply_size) fail_field("tokens", "spells more text than --max-reply-size allows");
  return json_object([&](JsonWriter& json) { json.member("prompt", tokenizer.decode(prompt.tokens)); });
}

ParsedRequest read_detokenize(const Field& body, const ReadContext& /*context*/) {
  ParsedRequest request{.write_tokens = spell_tokens};
  request.raw_prompts.push_back({.tokens = body["tokens"].required().token_ids()});
  return request;
}

}  // namespace

const Endpoint kChatCompletions{read_chat, "chatcmpl-", "messages"};
const Endpoint kCompletions{read_completion, "cmpl-"};
const Endpoint kPins{read_pin};
const Endpoint kTokenize{read_tokenize};
const Endpoint kDetokenize{read_detokenize};

}  // namespace quire::openai
