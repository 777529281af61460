#include <algorithm>
#include <utility>

#include "dialects/fields/common_fields.h"
#include "dialects/fields/foreign_fields.h"

namespace quire {
namespace {

constexpr std::array kEfforts{"minimal", "low", "medium", "high", "xhigh", "max"};

/// `none` gives the least effort.
std::optional<std::string> read_effort(const Field& field) {
  if (!field) return std::nullopt;
  const std::string& effort = field.string();
  if (effort == "none") return kEfforts.front();
  if (std::ranges::count(kEfforts, effort) > 0) return effort;
  field.reject(fmt::format(R"(must be none, minimal, low, medium, high, xhigh or max, not "{:.64}")", effort));
}

/// Anthropic's switch, which other providers have copied into chat completions. A model decides for itself how long to
/// think, so `adaptive` is on.
std::optional<bool> read_thinking_switch(const Field& type) {
  if (!type || type.string() == "between_tools") return std::nullopt;
  if (type.string() == "disabled") return false;
  if (type.string() != "enabled" && type.string() != "adaptive")
    type.reject_unsupported("enabled, disabled or adaptive");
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

bool is_subset(const Field& choice) {
  return !choice.is_string() && choice["type"].equals(R"("allowed_tools")");
}

/// Chat completions nest it, and Responses do not.
Field subset_in(const Field& choice) {
  return choice["allowed_tools"] ? choice["allowed_tools"] : choice;
}

}  // namespace

Conversation read_chat_settings(const Field& body) {
  refuse_unsupported(body, kForeignInChats);
  Conversation conversation;
  conversation.variables = body["chat_template_kwargs"].object();
  conversation.thinking = read_thinking(body);
  // Gateways pass Anthropic's `output_config` on to every kind of server.
  const Field output = body["output_config"];
  if (output["effort"]) conversation.thinking.effort = read_effort(output["effort"]);
  const Field format = output["format"] ? output["format"] : body["output_format"];
  conversation.answer_format = read_answer_format(format, format);
  if (conversation.answer_format) conversation.answer_format->strict = format["strict"].boolean().value_or(true);
  if (std::optional<AnswerFormat> other = read_structured_outputs(body["structured_outputs"])) {
    for (const Field& rival : {format, body["response_format"], body["text"]["format"], body["format"]}) {
      if (rival && !rival.equals(R"({"type": "text"})"))
        rival.reject("cannot be given together with 'structured_outputs'");
    }
    conversation.answer_format = std::move(other);
  }
  conversation.continue_final_message = body["continue_final_message"].boolean().value_or(false);
  conversation.add_generation_prompt =
      body["add_generation_prompt"].boolean().value_or(!conversation.continue_final_message);
  if (conversation.continue_final_message && conversation.add_generation_prompt) {
    body["continue_final_message"].reject("cannot be true together with 'add_generation_prompt'");
  }
  conversation.add_special_tokens = body["add_special_tokens"].boolean().value_or(false);
  return conversation;
}

std::optional<AnswerFormat> read_structured_outputs(const Field& field) {
  constexpr std::size_t kMaxPatternBytes = 65536;
  constexpr auto kUnsupportedKinds = std::to_array<Unsupported>({{"grammar", {}, "'regex', 'choice' or 'json'"},
                                                                 {"structural_tag", {}, "'regex', 'choice' or 'json'"},
                                                                 {"whitespace_pattern"}});
  refuse_unsupported(field, kUnsupportedKinds);
  std::vector<AnswerFormat> formats;
  if (const Field regex = field["regex"]) {
    if (regex.string().size() > kMaxPatternBytes)
      regex.reject(fmt::format("is longer than the limit of {} bytes", kMaxPatternBytes));
    formats.push_back({.field = regex.path(), .pattern = regex.string()});
  }
  if (const Field choice = field["choice"]) {
    std::vector<std::string>& choices = formats.emplace_back(AnswerFormat{.field = choice.path()}).choices;
    for (const Field& one : choice.items()) choices.push_back(one.string());
    if (choices.empty()) choice.reject("must hold at least one string");
  }
  if (const Field json = field["json"]) formats.push_back({json.object_or_its_text(), false, json.path()});
  if (field["json_object"].boolean().value_or(false)) formats.push_back({.field = field["json_object"].path()});
  if (formats.size() == 1) return std::move(formats.front());
  if (!field || field.equals("{}")) return std::nullopt;
  field.reject("must have exactly one of 'regex', 'choice' and 'json'");
}

void read_verbosity(const Field& field, Conversation& conversation) {
  const std::string verbosity = field.optional_string().value_or("medium");
  if (verbosity == "low") return conversation.add_instruction("Answer briefly.");
  if (verbosity == "high") return conversation.add_instruction("Answer in detail.");
  if (verbosity != "medium") field.reject_unsupported("low, medium or high");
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

std::optional<AnswerFormat> read_answer_format(const Field& format, const Field& details) {
  if (!format || format["type"].string() == "text") return std::nullopt;
  const std::string type = format["type"].string();
  // llama.cpp's clients put a schema beside this type.
  if (type == "json_object") return AnswerFormat{format["schema"].object(), false, format["schema"].path()};
  if (type != "json_schema") format["type"].reject_unsupported("text, json_object or json_schema");
  const Field schema = details.required()["schema"];
  return AnswerFormat{schema.required().object(), details["strict"].boolean().value_or(false), schema.path()};
}

std::vector<Field> tool_references(const Field& choice) {
  if (!choice || choice.is_string()) return {};
  return is_subset(choice) ? subset_in(choice)["tools"].required().items() : std::vector{choice};
}

ToolChoice read_tool_choice(const Field& body, bool has_tools, std::vector<std::string> named) {
  const Field field = body["tool_choice"];
  ToolChoice choice{.allowed = std::move(named), .parallel = body["parallel_tool_calls"].boolean().value_or(true)};
  if (!field || field.is_string()) {
    choice.mode = read_tool_mode(field);
  } else if (is_subset(field)) {
    choice.mode = read_tool_mode(subset_in(field)["mode"]);
    has_tools = !choice.allowed.empty();
    if (!has_tools && choice.mode == ToolChoice::Mode::automatic) choice.mode = ToolChoice::Mode::none;
  } else {
    if (choice.allowed.empty()) field["type"].reject_unsupported("function");
    choice.mode = ToolChoice::Mode::required;
    choice.parallel = false;
  }
  if (choice.mode == ToolChoice::Mode::required && !has_tools) field.reject("requires a call, but there is no tool");
  return choice;
}

}  // namespace quire
