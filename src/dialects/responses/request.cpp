#include <algorithm>
#include <span>
#include <utility>

#include "base/interrupts.h"
#include "dialects/endpoints.h"
#include "dialects/fields/common_fields.h"
#include "dialects/fields/foreign_fields.h"
#include "dialects/responses/compaction.h"
#include "dialects/responses/echo.h"
#include "dialects/responses/history.h"
#include "dialects/responses/reply.h"
#include "dialects/responses/tools.h"

namespace quire::responses {
namespace {

constexpr auto kUnsupportedFields = std::to_array<Unsupported>({
    {"background", {"false"}},
    {"context_management", {"[]"}, "/v1/responses/compact, or 'truncation'"},
    {"conversation", {}, "'previous_response_id'"},
    {"logprobs", {"false"}, "'include' with \"message.output_text.logprobs\""},
    {"n", {"1"}},
    {"n_cmpl", {"1"}},
    {"prompt"},
    {"response_format", {R"({"type": "text"})"}, "'text.format'"},
    {"return_token_ids", {"false"}},
    {"system", {}, "'instructions'"},
});

/// The ceiling on a summary, which is shorter still if the context has less room.
constexpr int kMostSummaryTokens = 1024;

void read_content(const Field& content, Conversation& conversation) {
  for (const Field& part : content.parts()) {
    if (part.is_string()) {
      conversation.append_text(part.string(), part.path());
    } else if (const std::string type = part["type"].string(); type == "input_image") {
      if (part["file_id"]) part["file_id"].reject("is not supported; give 'image_url', which may be a data URL");
      const Field url = part["image_url"];
      conversation.append_image(url.shared_string(), read_detail(part["detail"]), url.path());
    } else if (type == "input_text" || type == "output_text" || type == "text") {
      conversation.append_text(part["text"].string(), part["text"].path());
    } else if (type == "refusal") {
      conversation.append_text(part["refusal"].string(), part["refusal"].path());
    } else {
      part["type"].reject_unsupported("input_text, output_text or input_image");
    }
  }
}

void read_message(const Field& item, Conversation& conversation) {
  const Role role = read_role(item["role"]);
  if (role == Role::tool) item["role"].reject("cannot be tool; send an item of the type function_call_output");
  if (role == Role::assistant) {
    conversation.assistant_turn();
  } else {
    conversation.messages.push_back({role});
  }
  read_content(item["content"].required(), conversation);
}

/// Some clients keep thoughts only as a summary.
void read_reasoning(const Field& item, Conversation& conversation) {
  std::vector<Field> parts = item["content"].items();
  if (parts.empty()) parts = item["summary"].items();
  for (const Field& part : parts) conversation.append_reasoning(part["text"].string(), part["text"].path());
}

void read_item(const Field& item, const Tools& tools, Conversation& conversation) {
  const std::string type = type_of(item.required());
  const auto add_call = [&](std::shared_ptr<const Json> arguments) {
    ToolCall call{item["call_id"].string(), tools.function_of(item), std::move(arguments), item.path()};
    conversation.assistant_turn().tool_calls.push_back(std::move(call));
  };
  if (type == "message") {
    read_message(item, conversation);
  } else if (type == "reasoning") {
    read_reasoning(item, conversation);
  } else if (type == "function_call") {
    const Field arguments = item["arguments"];
    add_call(arguments.is_string() ? arguments.json() : arguments.object());
  } else if (type == "custom_tool_call") {
    add_call(custom_arguments(item["input"].string()));
  } else if (const BuiltInTool* called = BuiltInTool::of_call(type)) {
    conversation.assistant_turn().tool_calls.push_back(
        {item["call_id"].string(), std::string(called->type), item[called->member].required().object()});
  } else if (const BuiltInTool* answered = BuiltInTool::of_output(type)) {
    conversation.messages.push_back({.role = Role::tool,
                                     .content = answered->read_output(item),
                                     .tool_call_id = item.first_of({"call_id", "id"}).string()});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    conversation.messages.push_back({.role = Role::tool, .tool_call_id = item["call_id"].string()});
    read_content(item["output"].required(), conversation);
  } else if (type == "compaction") {
    conversation.messages.push_back({Role::user, read_summary(item)});
  } else if (type != "additional_tools" && type != "web_search_call") {
    item["type"].reject_unsupported(
        "message, reasoning, compaction, or the call or output of a tool that the client runs");
  }
}

/// An item of `input` may declare further tools, and a call before it may need their names.
Tools read_tools(const Field& body, std::span<const Field> items) {
  std::vector<Field> declared = body["tools"].items();
  for (const Field& item : items) {
    if (type_of(item) != "additional_tools") continue;
    for (Field& tool : item["tools"].items()) declared.push_back(std::move(tool));
  }
  return Tools(declared);
}

Conversation read_conversation(const Field& body, std::span<const Field> items, const Tools& tools) {
  refuse_unsupported(body, kUnsupportedFields);
  Conversation conversation = read_chat_settings(body);
  if (std::string instructions = body["instructions"].optional_string().value_or(""); !instructions.empty()) {
    conversation.messages.push_back(
        {.role = Role::system, .content = std::move(instructions), .field = "instructions"});
  }
  for (const Field& item : items) {
    read_item(item, tools, conversation);
    conversation.name_messages(item.path());
  }
  if (body["input"].is_string()) {
    conversation.messages.back().field = "input";
    conversation.messages.back().text_fields.clear();
  }
  if (conversation.messages.empty()) body["input"].reject("must hold at least one message");
  read_verbosity(body["text"]["verbosity"], conversation);
  const std::string truncation = body["truncation"].optional_string().value_or("disabled");
  if (truncation != "auto" && truncation != "disabled") body["truncation"].reject_unsupported("auto or disabled");
  conversation.drops_oldest_turns = truncation == "auto";
  conversation.name_tool_results();

  conversation.tools = tools.functions();
  conversation.tool_fields = tools.fields();
  conversation.guides_calls = tools.is_any_strict_by_default();
  std::vector<std::string> named;
  for (const Field& reference : tool_references(body["tool_choice"])) {
    if (std::optional<std::string> name = tools.find(reference)) named.push_back(*std::move(name));
  }
  conversation.tool_choice = read_tool_choice(body, conversation.tools != nullptr, std::move(named));
  if (const Field format = body["text"]["format"]; format && !body["structured_outputs"])
    conversation.answer_format = read_answer_format(format, format);
  return conversation;
}

/// What stores the response, unless it is not to be stored.
auto read_store(const Field& body, std::span<const Field> items, const ReadContext& context) {
  decltype(ReplyOptions::store) store;
  const std::optional<bool> wanted = body["store"].boolean();
  if (context.store == nullptr || wanted == false) return store;
  JsonWriter input;
  for (const Field& item : items) {
    check_interrupts();
    input.splice(item.dump());
  }
  if (!context.store->takes(input.text().size())) {
    if (wanted) body["store"].reject("cannot be true, since the history is too large for --response-store-size");
    return store;
  }
  store = [&kept = *context.store, tenant = context.tenant, input = input.take()](std::string id,
                                                                                  std::string response) mutable {
    kept.put(tenant, std::move(id), {std::move(input), std::move(response)});
  };
  return store;
}

ParsedRequest read_response(const Field& body, const ReadContext& context) {
  const std::vector<Field> items = read_history(body, context);
  const Tools tools = read_tools(body, items);
  ParsedRequest chat{read_conversation(body, items, tools), read_generation(body, context.sampling)};
  EngineRequest& request = chat.generation.request;
  request.max_tokens = read_max_tokens(max_tokens_field(body), 1);
  if (const std::optional<int> own = read_max_tokens(body["max_output_tokens"], 1)) request.max_tokens = own;
  const int alternatives = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  const auto asks_for_logprobs = [](const Field& name) { return name.string() == "message.output_text.logprobs"; };
  if (alternatives > 0 || std::ranges::any_of(body["include"].items(), asks_for_logprobs)) {
    request.logprobs = alternatives;
  }
  auto store = read_store(body, items, context);
  const EchoOptions echo{.is_stored = store != nullptr, .open_responses = context.open_responses};
  chat.writer = response_writer({.stream = body["stream"].boolean().value_or(false),
                                 .logprobs = request.logprobs.has_value(),
                                 .settings = echo_settings(body, request, echo),
                                 .brief_settings = echo_settings(Field::parse("{}"), request, echo),
                                 .tools = tools.client_tools(),
                                 .open_responses = context.open_responses,
                                 .store = std::move(store)});
  return chat;
}

ParsedRequest read_compact(const Field& body, const ReadContext& context) {
  body["model"].string();
  const std::vector<Field> items = read_history(body, context);
  Conversation conversation = read_conversation(body, items, read_tools(body, items));
  ask_for_summary(conversation);
  GenerationOptions options = read_generation(body, context.sampling);
  options.request.max_tokens = read_max_tokens(max_tokens_field(body), 1).value_or(kMostSummaryTokens);
  return {std::move(conversation), std::move(options), compaction_writer(items)};
}

ParsedRequest read_count(const Field& body, const ReadContext& context) {
  const auto write = [](const TokenizedPrompt& prompt) {
    return fmt::format(R"({{"object":"response.input_tokens","input_tokens":{}}})", prompt.tokens.size());
  };
  const std::vector<Field> items = read_history(body, context);
  return {.conversation = read_conversation(body, items, read_tools(body, items)), .write_tokens = write};
}

}  // namespace

const Endpoint kResponses{read_response, "resp_", "input"};
const Endpoint kCompact{read_compact, "resp_", "input"};
const Endpoint kInputTokens{read_count, "req_", "input"};

}  // namespace quire::responses
