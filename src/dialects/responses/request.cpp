#include <algorithm>
#include <utility>

#include "dialects/endpoints.h"
#include "dialects/fields/common_fields.h"
#include "dialects/fields/foreign_fields.h"
#include "dialects/responses/reply.h"
#include "dialects/responses/tools.h"

namespace quire::responses {
namespace {

constexpr auto kUnsupportedFields = std::to_array<Unsupported>({
    {"background", {"false"}},
    {"context_management", {"[]"}},
    {"logprobs", {"false"}, "'include' with \"message.output_text.logprobs\""},
    {"n", {"1"}},
    {"n_cmpl", {"1"}},
    {"prompt"},
    {"response_format", {R"({"type": "text"})"}, "'text.format'"},
    {"return_token_ids", {"false"}},
    {"system", {}, "'instructions'"},
    {"truncation", {R"("disabled")"}},
});

constexpr std::string_view kStateless = "is not supported: nothing is stored, so send the whole history in 'input'";

/// A message need not say that it is one, nor need a reference.
std::string type_of(const Field& item) {
  return item["type"].optional_string().value_or(item["id"] && !item["role"] ? "item_reference" : "message");
}

void read_content(const Field& content, Conversation& conversation) {
  for (const Field& part : content.parts()) {
    if (part.is_string()) {
      conversation.append_text(part.string());
    } else if (const std::string type = part["type"].string(); type == "input_image") {
      if (part["file_id"]) part["file_id"].reject("is not supported; give 'image_url', which may be a data URL");
      const Field url = part["image_url"];
      conversation.append_image(url.shared_string(), read_detail(part["detail"]), url.path());
    } else if (type == "input_text" || type == "output_text" || type == "text") {
      conversation.append_text(part["text"].string());
    } else if (type == "refusal") {
      conversation.append_text(part["refusal"].string());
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
  for (const Field& part : parts) conversation.append_reasoning(part["text"].string());
}

void read_item(const Field& item, const Tools& tools, Conversation& conversation) {
  const std::string type = type_of(item.required());
  const auto add_call = [&](std::shared_ptr<const Json> arguments) {
    ToolCall call{item["call_id"].string(), tools.function_of(item), std::move(arguments)};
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
    add_call(object_of_one_string(kCustomArgument, item["input"].string()));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    conversation.messages.push_back({.role = Role::tool, .tool_call_id = item["call_id"].string()});
    read_content(item["output"].required(), conversation);
  } else if (type == "item_reference") {
    item.reject(kStateless);
  } else if (type != "additional_tools" && type != "web_search_call") {
    item["type"].reject_unsupported("message, reasoning, or a function's or custom tool's call or output");
  }
}

/// An item of `input` may declare further tools, and a call before it may need their names.
Tools read_tools(const Field& body) {
  std::vector<Field> declared = body["tools"].items();
  for (const Field& item : body["input"].parts()) {
    if (item.is_string() || type_of(item) != "additional_tools") continue;
    for (Field& tool : item["tools"].items()) declared.push_back(std::move(tool));
  }
  return Tools(declared);
}

Conversation read_conversation(const Field& body, const Tools& tools) {
  refuse_unsupported(body, kUnsupportedFields);
  for (const char* name : {"previous_response_id", "conversation"}) {
    if (body[name]) body[name].reject(kStateless);
  }
  Conversation conversation = read_chat_settings(body);
  if (std::string instructions = body["instructions"].optional_string().value_or(""); !instructions.empty()) {
    conversation.messages.push_back({Role::system, std::move(instructions)});
  }
  const Field input = body["input"].required();
  if (input.is_string()) {
    conversation.messages.push_back({Role::user, input.string()});
  } else {
    for (const Field& item : input.items()) read_item(item, tools, conversation);
  }
  if (conversation.messages.empty()) input.reject("must hold at least one message");
  conversation.name_tool_results();

  conversation.tools = tools.functions();
  std::vector<std::string> named;
  for (const Field& reference : tool_references(body["tool_choice"])) {
    if (std::optional<std::string> name = tools.find(reference)) named.push_back(*std::move(name));
  }
  conversation.tool_choice = read_tool_choice(body, conversation.tools != nullptr, std::move(named));
  if (const Field format = body["text"]["format"]) conversation.answer_format = read_answer_format(format, format);
  return conversation;
}

/// A response repeats the settings of its request.
std::string echo_settings(const Field& body, const EngineRequest& request) {
  JsonWriter json;
  json.member("temperature", request.sampling.temperature).member("top_p", request.sampling.top_p);
  json.member("max_output_tokens", request.max_tokens).member("top_logprobs", request.logprobs.value_or(0));
  json.member("instructions", body["instructions"].optional_string());
  json.key("tools").splice(body["tools"].dump("[]"));
  json.key("tool_choice").splice(body["tool_choice"].dump(R"("auto")"));
  json.key("parallel_tool_calls").splice(body["parallel_tool_calls"].dump("true"));
  json.key("text").object([&] { json.key("format").splice(body["text"]["format"].dump(R"({"type":"text"})")); });
  json.key("reasoning").object([&] {
    json.member("effort", body["reasoning"]["effort"].optional_string()).member("summary", nullptr);
  });
  body["metadata"].object();
  json.key("metadata").splice(body["metadata"].dump("{}"));
  json.member("store", false).member("background", false).member("previous_response_id", nullptr);
  return json.member("truncation", "disabled").take();
}

ParsedRequest read_response(const Field& body, const Sampling& defaults) {
  const Tools tools = read_tools(body);
  ParsedRequest chat{read_conversation(body, tools), read_generation(body, defaults)};
  EngineRequest& request = chat.generation.request;
  request.max_tokens = read_max_tokens(max_tokens_field(body), 1);
  if (const std::optional<int> own = read_max_tokens(body["max_output_tokens"], 1)) request.max_tokens = own;
  const int alternatives = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  const auto asks_for_logprobs = [](const Field& name) { return name.string() == "message.output_text.logprobs"; };
  if (alternatives > 0 || std::ranges::any_of(body["include"].items(), asks_for_logprobs)) {
    request.logprobs = alternatives;
  }
  chat.writer = response_writer({.stream = body["stream"].boolean().value_or(false),
                                 .logprobs = request.logprobs.has_value(),
                                 .settings = echo_settings(body, request),
                                 .brief_settings = echo_settings(Field::parse("{}"), request),
                                 .tools = tools.client_tools()});
  return chat;
}

ParsedRequest read_count(const Field& body, const Sampling& /*defaults*/) {
  const auto write = [](const TokenizedPrompt& prompt) {
    return fmt::format(R"({{"object":"response.input_tokens","input_tokens":{}}})", prompt.tokens.size());
  };
  return {.conversation = read_conversation(body, read_tools(body)), .write_tokens = write};
}

}  // namespace

const Endpoint kResponses{read_response, "resp_", "input"};
const Endpoint kInputTokens{read_count, "req_", "input"};

}  // namespace quire::responses
