#include "text/probe/prober.h"

#include <utility>

#include "text/reply/call_text.h"

namespace quire::template_probe {

bool shows(std::string_view text, const std::vector<std::string_view>& parts) {
  for (const std::string_view part : parts) {
    const std::size_t at = text.find(part);
    if (at == std::string_view::npos) return false;
    text.remove_prefix(at + part.size());
  }
  return true;
}

std::string_view text_before(std::string_view text, std::string_view mark) {
  return text.substr(0, text.find(mark));
}

std::string_view text_after(std::string_view text, std::string_view mark) {
  const std::size_t at = text.find(mark);
  return at == std::string_view::npos ? "" : text.substr(at + mark.size());
}

Json parse(std::string_view text) {
  return parse_json(text, "a probe", ErrorKind::bad_setting);
}

Json argument(const char* key, Json value) {
  Json arguments;
  arguments[key] = std::move(value);
  return arguments;
}

Prober::Prober(const ChatTemplate& chat_template, const Json* variables, const TemplateTraits& traits)
    : template_(chat_template), traits_(traits), variables_(variables != nullptr ? *variables : Json::object()) {}

Prober Prober::with(std::string_view variable, Json value) const {
  Prober other = *this;
  other.variables_.erase(std::string(variable));
  if (!value.is_null()) other.variables_[std::string(variable)] = std::move(value);
  return other;
}

Prober Prober::thinking(bool on) const {
  Prober other = with("enable_thinking", on);
  const std::optional<ThinkingSwitch>& own = traits_.thinking_switch;
  return own ? other.with(own->variable, own->value(on)) : other;
}

Prober Prober::offering(Json tools) const {
  Prober other = *this;
  other.tools_ = std::move(tools);
  return other;
}

Json Prober::tools(const ToolNeeds& needs) {
  Json list = parse(R"([
    {"type": "function", "function": {"name": "probe_tool", "parameters": {"type": "object", "required": ["key_a"],
      "properties": {"key_a": {"type": "string"}, "key_b": {"type": "integer"},
                     "key_c": {"type": "array", "items": {"type": "string"}}, "key_d": {"type": "boolean"},
                     "key_e": {"type": "object"}, "key_f": {"type": ["string", "null"]}}}}},
    {"type": "function", "function": {"name": "probe_other"}}])");
  needs.fill_in(list);
  return list;
}

Json Prober::message(const char* role, std::string_view text) const {
  Json json;
  json["role"] = role;
  if (traits_.needs_parts) {
    json["content"] = parse(R"([{"type": "text"}])");
    json["content"][0]["text"] = text;
  } else {
    json["content"] = text;
  }
  if (traits_.needs_reasoning && json["role"] == "assistant") json["reasoning_content"] = "";
  return json;
}

Json Prober::with_thoughts(Json reply) const {
  reply["reasoning_content"] = kThought;
  reply[traits_.reasoning_field] = kThought;
  return reply;
}

Json Prober::calls(const std::vector<Json>& arguments, std::string_view text, int earlier) const {
  Json json = assistant(text);
  for (int at = 0; at < std::ssize(arguments); ++at) {
    const std::string_view name = kTools[at % std::size(kTools)];
    const bool is_indexed = traits_.format.calls.ids == CallIds::name_and_index;
    Json& added = json["tool_calls"].emplace_back();
    added["id"] = is_indexed ? indexed_id(name, earlier + at) : fmt::format("probe{:04}", earlier + at);
    added["type"] = "function";
    added["function"]["name"] = name;
    added["function"]["arguments"] = traits_.needs_arguments_as_text ? Json(json_text(arguments[at])) : arguments[at];
  }
  return json;
}

std::vector<Json> Prober::chat(const std::vector<Json>& replies) const {
  std::vector<Json> messages{user()};
  for (const Json& reply : replies) {
    messages.push_back(reply);
    for (const Json& made : reply.value("tool_calls", Json::array())) {
      Json& result = messages.emplace_back(message("tool", kReturned));
      result["name"] = made["function"]["name"];
      result["tool_call_id"] = made["id"];
    }
  }
  return messages;
}

std::string Prober::render(std::vector<Json> messages, bool add_generation_prompt) const {
  constexpr jinja::Limits kSmallChat{.max_steps = 2'000'000, .max_memory = 64 << 20, .max_text = 16 << 20};
  const Json list(std::move(messages));
  const Json no_tools = traits_.needs_tool_list ? Json::array() : Json();
  try {
    const Chat given{list, tools_.is_null() ? &no_tools : &tools_, &variables_, add_generation_prompt};
    return template_.render(given, system_clock(), kSmallChat).text;
  } catch (const Error&) {
    return {};
  }
}

std::string Prober::render_rest(std::vector<Json> messages, bool add_generation_prompt) const {
  // No markup is nearly as long, and a reply's parser would be handed all of it.
  constexpr std::size_t kMaxBytes = 64 << 10;
  return std::string(text_after(render(std::move(messages), add_generation_prompt), kAsked).substr(0, kMaxBytes));
}

}  // namespace quire::template_probe
