#include <algorithm>
#include <array>
#include <deque>

#include "dialects/endpoints.h"
#include "dialects/fields/common_fields.h"
#include "dialects/fields/foreign_fields.h"
#include "dialects/fields/tool_list.h"
#include "dialects/ollama/reply.h"

namespace quire::ollama {
namespace {

constexpr std::string_view kLines = "application/x-ndjson";

constexpr auto kUnsupportedInGenerate = std::to_array<Unsupported>({
    {"context", {"[]"}, "/api/chat"},
    {"template", {R"("")"}, "'raw', or the server's --chat-template"},
});

/// Those of `options` that say how to load a model, such as `num_ctx`, are the server's flags to decide.
GenerationOptions read_options(const Field& body, const Sampling& defaults) {
  const Field given = body["options"];
  GenerationOptions options = read_generation(given, defaults);
  if (options.choices != 1) given["n"].reject("must be 1");
  EngineRequest& request = options.request;
  read_cache_settings(body, request);
  if (const int most = given["num_predict"].ceiling(-2).value_or(0); most > 0) request.max_tokens = most;
  const int alternatives = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  if (body["logprobs"].boolean().value_or(false)) request.logprobs = alternatives;
  return options;
}

std::optional<AnswerFormat> read_format(const Field& format) {
  if (!format || format.equals(R"("")")) return std::nullopt;
  if (!format.is_string()) return AnswerFormat{format.object(), false, format.path()};
  if (format.string() != "json") format.reject_unsupported("json, or a JSON schema");
  return AnswerFormat{.field = format.path()};
}

/// Images come before a message's text.
void read_content(const Field& images, const Field& text, Conversation& conversation) {
  for (const Field& image : images.items()) {
    const bool is_url = image.string().starts_with("data:");
    conversation.append_image(
        is_url ? image.shared_string() : std::make_shared<const std::string>("data:;base64," + image.string()),
        Detail::automatic, image.path());
  }
  conversation.append_text(text.optional_string().value_or(""), text.path());
}

void read_message(const Field& field, Conversation& conversation) {
  Message& message = conversation.messages.emplace_back(Message{read_role(field.required()["role"])});
  read_content(field["images"], field["content"], conversation);
  if (std::string thinking = field["thinking"].optional_string().value_or(""); !thinking.empty()) {
    message.reasoning = std::move(thinking);
  }
  message.field = field.path();
  message.reasoning_field = field["thinking"].path();
  message.name = field["tool_name"].optional_string();
  message.tool_call_id = field["tool_call_id"].optional_string();
  for (const Field& call : field["tool_calls"].items()) {
    const Field function = call["function"].required();
    message.tool_calls.push_back(
        {call["id"].optional_string(), function["name"].string(), function["arguments"].object(), call.path()});
  }
}

/// Ollama's clients need not give calls ids, but some templates insist. Results answer the latest calls in order.
void number_calls(Conversation& conversation) {
  std::deque<const ToolCall*> unanswered;
  int count = 0;
  for (Message& message : conversation.messages) {
    if (message.role == Role::assistant) unanswered.clear();
    for (ToolCall& call : message.tool_calls) {
      if (!call.id) call.id = fmt::format("call{:05}", count);
      ++count;
      unanswered.push_back(&call);
    }
    if (message.role != Role::tool) continue;
    const auto answered = std::ranges::find_if(unanswered, [&](const ToolCall* call) {
      return message.tool_call_id ? call->id == message.tool_call_id : message.name.value_or(call->name) == call->name;
    });
    if (answered == unanswered.end()) continue;
    message.tool_call_id = (*answered)->id;
    unanswered.erase(answered);
  }
}

ParsedRequest only_load(bool is_chat) {
  return {.write_tokens = [is_chat](const TokenizedPrompt& prompt) { return loaded_reply(is_chat, prompt.model); }};
}

ParsedRequest start_request(const Field& body, const ReadContext& context, bool is_chat) {
  ParsedRequest request{.generation = read_options(body, context.sampling)};
  request.writer = reply_writer({.is_chat = is_chat,
                                 .stream = body["stream"].boolean().value_or(true),
                                 .logprobs = request.generation.request.logprobs.has_value()});
  return request;
}

Conversation start_conversation(const Field& body) {
  Conversation conversation = read_chat_settings(body);
  if (body["format"]) conversation.answer_format = read_format(body["format"]);
  conversation.drops_oldest_turns = body["truncate"].boolean().value_or(false);
  return conversation;
}

ParsedRequest read_chat(const Field& body, const ReadContext& context) {
  Conversation conversation = start_conversation(body);
  for (const Field& message : body["messages"].items()) read_message(message, conversation);
  if (conversation.messages.empty()) return only_load(true);
  conversation.continue_final_assistant_message();
  number_calls(conversation);
  conversation.name_tool_results();
  ToolList tools;
  for (const Field& tool : body["tools"].items()) tools.add_as_it_is(tool);
  conversation.tools = tools.json();

  ParsedRequest request = start_request(body, context, true);
  request.conversation = std::move(conversation);
  return request;
}

ParsedRequest read_generate(const Field& body, const ReadContext& context) {
  refuse_unsupported(body, kUnsupportedInGenerate);
  const auto text_of = [&](std::string_view name) { return body[name].optional_string().value_or(""); };
  const bool has_images = !body["images"].items().empty();
  if (text_of("prompt").empty() && text_of("suffix").empty() && !has_images) return only_load(false);

  ParsedRequest request = start_request(body, context, false);
  const bool is_raw = body["raw"].boolean().value_or(false);
  if (is_raw || !text_of("suffix").empty()) {
    if (has_images) body["images"].reject("cannot be given together with 'raw' or 'suffix'");
    if (is_raw && !text_of("system").empty()) body["system"].reject("cannot be given together with 'raw'");
    RawPrompt& raw =
        request.raw_prompts.emplace_back(RawPrompt{.text = text_of("prompt"), .format = read_format(body["format"])});
    if (!text_of("suffix").empty()) raw.infill = Infill{text_of("suffix")};
    return request;
  }
  Conversation& conversation = request.conversation.emplace(start_conversation(body));
  if (!text_of("system").empty())
    conversation.messages.push_back({.role = Role::system, .content = text_of("system"), .field = "system"});
  conversation.messages.push_back({Role::user});
  read_content(body["images"], body["prompt"], conversation);
  return request;
}

}  // namespace

const Endpoint kChat{.read = read_chat, .prompt_field = "messages", .vendor = Vendor::ollama, .stream_type = kLines};
const Endpoint kGenerate{.read = read_generate, .vendor = Vendor::ollama, .stream_type = kLines};

}  // namespace quire::ollama
