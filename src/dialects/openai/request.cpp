#include "dialects/openai/request.h"

#include <algorithm>
#include <array>
#include <utility>

#include "dialects/fields/common_fields.h"
#include "dialects/fields/tool_list.h"

namespace quire::openai {
namespace {

constexpr std::size_t kMaxSequences = 1024;  ///< Prompts times choices.
constexpr int kDefaultCompletionTokens = 16;

constexpr auto kUnsupportedInReplies =
    std::to_array<Unsupported>({{"store", {"false"}}, {"verbosity", {R"("medium")"}}});

constexpr auto kUnsupportedInChats = std::to_array<Unsupported>({
    {"instructions", {}, "a message with the role system"},
    {"system", {}, "a message with the role system"},
});

constexpr std::string_view kChatRoute = "/v1/chat/completions";

constexpr auto kUnsupportedInCompletions = std::to_array<Unsupported>({
    {"images", {"[]"}, kChatRoute},
    {"reasoning_effort", {R"("medium")"}, kChatRoute},
    {"response_format", {R"({"type": "text"})"}, kChatRoute},
    {"system", {}, kChatRoute},
    {"tool_choice", {R"("auto")", R"("none")"}, kChatRoute},
    {"tools", {"[]"}, kChatRoute},
    {"top_logprobs", {"0"}, "'logprobs', as a number"},
});

constexpr auto kUnsupportedInMessages = std::to_array<Unsupported>({
    {"audio"},
    {"function_call", {}, "'tool_calls'"},
    {"images", {"[]"}, "a part of the type image_url"},
    {"partial", {"false"}, "'continue_final_message'"},
    {"prefix", {"false"}, "'continue_final_message'"},
});

void require_function(const Field& type) {
  if (type && type.string() != "function") refuse_type(type, "function");
}

void read_picture(const Field& part, Conversation& conversation) {
  const Field image = part["image_url"];
  const Field url = image.required().is_string() ? image : image["url"];
  const Field detail = !image.is_string() && image["detail"] ? image["detail"] : part["detail"];
  append_picture(conversation, url.shared_string(), read_detail(detail), image.path());
}

void read_content(const Field& content, Conversation& conversation) {
  for (const Field& part : content.parts(kMaxItems)) {
    if (part.is_string()) {
      append_text(conversation, part.string());
    } else if (const std::string type = part["type"].string(); type == "text" || type == "refusal") {
      append_text(conversation, part[type].string());
    } else if (type == "image_url") {
      read_picture(part, conversation);
    } else {
      refuse_type(part["type"], "text or image_url");
    }
  }
}

ToolCall read_tool_call(const Field& call) {
  require_function(call["type"]);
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
  append_text(conversation, field["refusal"].optional_string().value_or(""));
  message.name = field["name"].optional_string();
  message.tool_call_id = field["tool_call_id"].optional_string();
  message.reasoning = field["reasoning_content"].optional_string();
  const Field thoughts = first_given(field, {"reasoning", "thinking"});
  if (!message.reasoning && thoughts.is_string()) message.reasoning = thoughts.string();
  for (const Field& call : field["tool_calls"].items(kMaxItems)) message.tool_calls.push_back(read_tool_call(call));
}

void read_tools(const Field& body, Conversation& conversation) {
  ToolList tools;
  for (const Field& tool : body["tools"].items(kMaxItems)) {
    require_function(tool["type"]);
    tools.add_as_it_is(tool);
  }
  conversation.tools = tools.json();
  conversation.tool_choice = read_tool_choice(body, conversation.tools != nullptr, [&tools](const Field& reference) {
    require_function(reference["type"]);
    return tools.require(reference["function"].required()["name"]);
  });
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
  refuse_unsupported(body, kUnsupportedInChats);
  Conversation conversation = read_chat_settings(body);
  for (const Field& message : body["messages"].required().items(kMaxItems)) read_message(message, conversation);
  if (conversation.messages.empty()) body["messages"].reject("must hold at least one message");
  name_tool_results(conversation);
  read_tools(body, conversation);
  if (const Field format = body["response_format"])
    conversation.answer_format = read_answer_format(format, format["json_schema"]);
  return conversation;
}

ChatRequest read_chat_request(const Field& body, const Sampling& defaults) {
  refuse_unsupported(body, kUnsupportedInReplies);
  ChatRequest chat{read_conversation(body), read_generation(body, defaults, 1)};
  const int alternatives = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  if (body["logprobs"].boolean().value_or(false)) {
    chat.generation.request.logprobs = alternatives;
  } else if (alternatives > 0) {
    body["top_logprobs"].reject("needs 'logprobs' to be true");
  }
  chat.make_writer = [options = read_reply_options(body, chat.generation.request)](ReplySetup setup) {
    return chat_writer(std::move(setup), options);
  };
  return chat;
}

CompletionRequest read_completion_request(const Field& body, const Sampling& defaults) {
  refuse_unsupported(body, kUnsupportedInReplies);
  refuse_unsupported(body, kUnsupportedInCompletions);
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
  if (!max_tokens_field(body)) {
    options.request.max_tokens = std::max(kDefaultCompletionTokens, options.request.min_tokens);
  }
  completion.reply = read_reply_options(body, options.request);
  return completion;
}

}  // namespace quire::openai
