#include <algorithm>
#include <utility>

#include "dialects/anthropic/built_in_tools.h"
#include "dialects/anthropic/reply.h"
#include "dialects/endpoints.h"
#include "dialects/fields/common_fields.h"
#include "dialects/fields/foreign_fields.h"
#include "dialects/fields/tool_list.h"

namespace quire::anthropic {
namespace {

constexpr auto kUnsupportedFields = std::to_array<Unsupported>({
    {"container"},
    {"instructions", {}, "'system'"},
    {"logprobs", {"false"}},
    {"mcp_servers", {"[]"}},
    {"n", {"1"}},
    {"n_cmpl", {"1"}},
    {"parallel_tool_calls", {"true"}, "'tool_choice.disable_parallel_tool_use'"},
    {"response_format", {R"({"type": "text"})"}, "'output_config.format'"},
    {"return_token_ids", {"false"}},
    {"thread"},
});

/// Claude Code opens its system prompt with this, and a hash that would keep requests from sharing anything.
constexpr std::string_view kBillingHeader = "x-anthropic-billing-header:";

/// A bare string is a block of text.
std::string type_of(const Field& block) {
  return block.is_string() ? "text" : block["type"].string();
}

Field text_of(const Field& block) {
  return block.is_string() ? block : block["text"];
}

void read_image(const Field& source, Conversation& conversation) {
  const std::string type = source.required()["type"].string();
  if (type != "base64" && type != "url") source["type"].reject_unsupported("base64 or url");
  // A file's own bytes tell its format, so `media_type` is not needed.
  auto url = type == "url" ? source["url"].shared_string()
                           : std::make_shared<const std::string>("data:;base64," + source["data"].string());
  conversation.append_image(std::move(url), Detail::automatic, source.path());
}

void read_part(const Field& block, Conversation& conversation);

/// A document or a search result: its headings and then its content, each a part.
void read_attachment(std::initializer_list<Field> headings, const Field& content, Conversation& conversation) {
  for (const Field& heading : headings) {
    if (heading) conversation.append_text(heading.string(), heading.path());
  }
  for (const Field& block : content.required().parts()) read_part(block, conversation);
}

/// A block that becomes part of the last message's content.
void read_part(const Field& block, Conversation& conversation) {
  const std::string type = type_of(block);
  if (type == "text") {
    conversation.append_text(text_of(block).string(), text_of(block).path());
  } else if (type == "image") {
    read_image(block["source"], conversation);
  } else if (type == "document") {
    const Field source = block["source"];
    const std::string kind = source.required()["type"].string();
    if (kind != "text" && kind != "content")
      source["type"].reject_unsupported("text or content; PDF files are not read");
    read_attachment({block["title"], block["context"]}, source[kind == "text" ? "data" : "content"], conversation);
  } else if (type == "search_result") {
    read_attachment({block["title"], block["source"]}, block["content"], conversation);
  } else if (type == "tool_reference") {
    conversation.append_text(block["tool_name"].string());
  } else {
    block["type"].reject_unsupported("text, image, document, or in their own roles thinking, tool_use and tool_result");
  }
}

void read_system(const Field& system, Conversation& conversation) {
  conversation.messages.push_back({Role::system});
  for (const Field& block : system.parts()) {
    // Deferred tools are in the prompt from the start, so there is nothing to add later.
    if (type_of(block) == "tool_addition" && block["tool"]["type"].equals(R"("tool_reference")")) continue;
    if (type_of(block) != "text") block["type"].reject_unsupported("text");
    const Field text = text_of(block);
    const std::string& piece = text.string();
    if (!piece.starts_with(kBillingHeader)) {
      conversation.append_text(piece, text.path());
    } else if (const std::size_t end = piece.find('\n'); system.is_string() && end != std::string::npos) {
      conversation.append_text(piece.substr(end + 1), text.path());
    }
  }
  if (conversation.messages.back().content.empty()) conversation.messages.pop_back();
}

void read_tool_result(const Field& block, Conversation& conversation) {
  conversation.messages.push_back({.role = Role::tool, .tool_call_id = block["tool_use_id"].string()});
  // No template has a place for the flag.
  const std::string_view flag = block["is_error"].boolean().value_or(false) ? "Error: " : "";
  conversation.append_text(flag);
  for (const Field& part : block["content"].parts()) read_part(part, conversation);
  std::erase(conversation.messages.back().part_starts, flag.size());
}

/// Each result is a message of its own, and so is each run of other blocks.
void read_user_turn(const std::vector<Field>& blocks, Conversation& conversation) {
  bool in_run = false;
  for (const Field& block : blocks) {
    const bool is_result = type_of(block) == "tool_result";
    if (!std::exchange(in_run, !is_result) && !is_result) conversation.messages.push_back({Role::user});
    is_result ? read_tool_result(block, conversation) : read_part(block, conversation);
  }
  if (blocks.empty()) conversation.messages.push_back({Role::user});
}

void read_assistant_turn(const std::vector<Field>& blocks, Conversation& conversation) {
  Message& message = conversation.assistant_turn();
  for (const Field& block : blocks) {
    const std::string type = type_of(block);
    if (type == "thinking") {
      conversation.append_reasoning(block["thinking"].string(), block["thinking"].path());
    } else if (type == "tool_use") {
      message.tool_calls.push_back(
          {block["id"].string(), block["name"].string(), block["input"].object(), block.path()});
    } else if (type != "redacted_thinking") {
      read_part(block, conversation);
    }
  }
}

void read_turn(const Field& turn, Conversation& conversation) {
  const std::string role = turn.required()["role"].string();
  const Field content = turn["content"].required();
  if (role == "user") {
    read_user_turn(content.parts(), conversation);
  } else if (role == "assistant") {
    read_assistant_turn(content.parts(), conversation);
  } else if (role == "system") {
    read_system(content, conversation);
  } else {
    turn["role"].reject(fmt::format(R"(must be user, assistant or system, not "{:.64}")", role));
  }
}

ToolChoice read_choice(const Field& field, const ToolList& tools) {
  if (!field) return {};
  const std::string type = field["type"].string();
  const bool parallel = !field["disable_parallel_tool_use"].boolean().value_or(false);
  if (type == "auto") return {.parallel = parallel};
  if (type == "none") return {ToolChoice::Mode::none};
  if (type == "tool") return {ToolChoice::Mode::required, {tools.require(field["name"])}, false};
  if (type != "any") field["type"].reject_unsupported("auto, any, tool or none");
  if (!tools.json()) field.reject("requires a call, but there is no tool");
  return {.mode = ToolChoice::Mode::required, .parallel = parallel};
}

void read_tools(const Field& body, Conversation& conversation) {
  ToolList tools;
  for (const Field& tool : body["tools"].items()) {
    if (tool["type"].optional_string().value_or("custom") != "custom") {
      tools.add(built_in_function(tool));
      continue;
    }
    tools.add({read_name(tool["name"]), tool["description"].optional_string(), tool["input_schema"].required().object(),
               tool["strict"].boolean().value_or(false)});
  }
  conversation.tools = tools.json();
  conversation.tool_choice = read_choice(body["tool_choice"], tools);
}

Conversation read_conversation(const Field& body) {
  refuse_unsupported(body, kUnsupportedFields);
  Conversation conversation = read_chat_settings(body);
  read_system(body["system"], conversation);
  conversation.name_messages("system");
  const std::vector<Field> turns = body["messages"].required().items();
  for (const Field& turn : turns) {
    read_turn(turn, conversation);
    conversation.name_messages(turn.path());
  }
  if (turns.empty() || conversation.messages.empty()) body["messages"].reject("must hold at least one message");
  conversation.continue_final_assistant_message();
  conversation.name_tool_results();
  read_tools(body, conversation);
  return conversation;
}

ParsedRequest read_messages(const Field& body, const ReadContext& context) {
  ParsedRequest chat{read_conversation(body), read_generation(body, context.sampling)};
  chat.generation.request.max_tokens = read_max_tokens(max_tokens_field(body), 0);
  body["max_tokens"].required();
  chat.writer = message_writer(body["stream"].boolean().value_or(false));
  return chat;
}

ParsedRequest read_count(const Field& body, const ReadContext& /*context*/) {
  const auto write = [](const TokenizedPrompt& prompt) {
    return fmt::format(R"({{"input_tokens":{}}})", prompt.tokens.size());
  };
  return {.conversation = read_conversation(body), .write_tokens = write};
}

/// In the words on which Anthropic's agents compact their history.
void check_length(std::size_t prompt_tokens, const EngineInfo& info) {
  if (std::cmp_less_equal(prompt_tokens, info.max_context)) return;
  throw Error(ErrorKind::context_length,
              fmt::format("prompt is too long: {} tokens > {} maximum", prompt_tokens, info.max_context), "prompt");
}

}  // namespace

const Endpoint kMessages{read_messages, "msg_", "messages", Vendor::anthropic, check_length};
const Endpoint kCountTokens{read_count, "req_", "messages", Vendor::anthropic};

}  // namespace quire::anthropic
