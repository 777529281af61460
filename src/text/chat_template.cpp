#include "text/chat_template.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"
#include "formats/generation_config.h"
#include "formats/json.h"
#include "text/jinja/builtins.h"
#include "text/jinja/evaluator.h"
#include "text/template_files.h"

namespace quire {
namespace {

using jinja::Budget;
using jinja::Dict;
using jinja::Origin;
using jinja::Text;
using jinja::Value;

constexpr std::string_view kStandardRoles[] = {"system",   "developer", "user",  "assistant",   "tool",
                                               "function", "ipython",   "model", "observation", "environment"};
constexpr std::string_view kReasoningFields[] = {"reasoning_content", "thinking", "reasoning"};
constexpr std::string_view kChatVariables[] = {"messages", "tools", "add_generation_prompt"};

Value import_json(const Json& json, Budget& budget, Origin origin = Origin::request) {
  check_interrupts();
  const jinja::DepthGuard guard(budget);
  switch (json.type()) {
    case Json::value_t::string:
      return Text::copy_of(json.get_ref<const std::string&>(), origin, budget);
    case Json::value_t::boolean:
      return json.get<bool>();
    case Json::value_t::number_integer:
      return json.get<std::int64_t>();
    case Json::value_t::number_unsigned:
      return jinja::Integer{json.get<std::uint64_t>()};
    case Json::value_t::number_float:
      return json.get<double>();
    case Json::value_t::array: {
      jinja::List list(budget);
      for (const Json& item : json) list.push(import_json(item, budget, origin));
      return list;
    }
    case Json::value_t::object: {
      Dict dict(budget);
      for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
        dict.set(Text::copy_of(key, origin, budget), import_json(value, budget, origin));
      }
      return dict;
    }
    default:
      return jinja::None{};
  }
}

Text import_content(std::string_view content, std::span<const OwnText> own_texts, Budget& budget, Origin origin) {
  Text text;
  const auto add_up_to = [&](std::size_t end, Origin whose) {
    text =
        Text::concatenate(text, Text::copy_of(content.substr(text.size(), end - text.size()), whose, budget), budget);
  };
  for (const OwnText& own : own_texts) {
    add_up_to(own.bytes.begin, origin);
    add_up_to(own.bytes.end, Origin::trusted);
  }
  add_up_to(content.size(), origin);
  return text;
}

Value import_message(const Json& message, std::span<const OwnText> own_texts, Budget& budget, Origin origin) {
  if (!message.is_object()) fail_field("messages", "must hold objects, not a value of type {}", message.type_name());
  std::optional<Value> reasoning;
  for (const std::string_view field : kReasoningFields) {
    const auto found = message.find(field);
    if (!reasoning && found != message.end() && !found->is_null()) reasoning = import_json(*found, budget, origin);
  }
  Dict dict(budget);
  if (reasoning) dict.set(Text::constant("thinking"), *reasoning);
  for (const auto& [key, value] : message.get_ref<const Json::object_t&>()) {
    if (value.is_null()) continue;
    const auto* text = value.get_ptr<const std::string*>();
    const bool is_standard_role = key == "role" && text && std::ranges::count(kStandardRoles, *text) > 0;
    dict.set(Text::copy_of(key, Origin::request, budget),
             is_standard_role ? Text::copy_of(*text, Origin::trusted, budget) : import_json(value, budget, origin));
  }
  if (reasoning) dict.set(Text::constant("reasoning_content"), *reasoning);
  if (!own_texts.empty()) {
    const auto& content = message.at("content").get_ref<const std::string&>();
    dict.set(Text::constant("content"), import_content(content, own_texts, budget, origin));
  }
  return dict;
}

bool is_given(const Json* json) {
  return json != nullptr && !json->is_null();
}

void import_variables(const Json& given, Dict& variables, Budget& budget) {
  if (!given.is_object()) fail_field("chat_template_kwargs", "must be an object");
  for (const auto& [name, value] : given.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(kChatVariables, name) > 0 || jinja::find_global(name)) {
      fail_field("chat_template_kwargs", "cannot set '{}': that name is reserved", name);
    }
    variables.set(Text::copy_of(name, Origin::request, budget), import_json(value, budget));
  }
}

Dict import_chat(const Chat& chat, const std::map<std::string, std::string>& named_tokens, Budget& budget) {
  Dict variables(budget);
  for (const auto& [name, token] : named_tokens) variables.set(Text::constant(name), Text::constant(token));
  variables.set(Text::constant("documents"), jinja::None{});
  if (is_given(chat.variables)) import_variables(*chat.variables, variables, budget);

  if (!chat.messages.is_array()) fail_field("messages", "must be an array");
  jinja::List messages(budget);
  for (std::size_t index = 0; index < chat.messages.size(); ++index) {
    check_interrupts();
    const auto own_texts = std::ranges::equal_range(chat.own_texts, index, {}, &OwnText::message);
    messages.push(import_message(chat.messages[index], own_texts, budget, jinja::origin_of_message(index)));
  }
  variables.set(Text::constant("messages"), std::move(messages));
  variables.set(Text::constant("tools"), chat.tools ? import_json(*chat.tools, budget) : jinja::None{});
  variables.set(Text::constant("add_generation_prompt"), chat.add_generation_prompt);
  return variables;
}

std::vector<std::size_t> find_message_texts(const Text& text, std::size_t messages) {
  std::vector<std::size_t> starts;
  std::vector<bool> seen(messages);
  for (const jinja::Stretch& stretch : text.stretches()) {
    if (stretch.origin < Origin::first_message) continue;
    const int index = static_cast<int>(stretch.origin) - static_cast<int>(Origin::first_message);
    if (!seen[index]) starts.push_back(stretch.begin);
    seen[index] = true;
  }
  return starts;
}

std::size_t find_first_turn(const Text& text, const Json& messages) {
  const auto is_system = [](const Json& message) { return string_of(member_of(&message, "role")) == "system"; };
  const Origin first = jinja::origin_of_message(std::ranges::find_if_not(messages, is_system) - messages.begin());
  for (const jinja::Stretch& stretch : text.stretches()) {
    if (stretch.origin >= first) return stretch.begin;
  }
  return text.size();
}

}  // namespace

struct ChatTemplate::Parts {
  ModelTemplates templates;  ///< Not empty.
  std::map<std::string, std::string> named_tokens;
};

ChatTemplate::ChatTemplate(Parts parts) : parts_(std::make_shared<const Parts>(std::move(parts))) {}

std::optional<ChatTemplate> ChatTemplate::load(const std::filesystem::path& model,
                                               const std::optional<std::filesystem::path>& override_file) {
  ModelTemplates templates =
      override_file ? ModelTemplates{.plain = read_template_file(*override_file)} : find_templates(model);
  if (templates.empty()) return std::nullopt;
  return ChatTemplate({std::move(templates), read_generation_config(model).named_tokens});
}

ChatTemplate ChatTemplate::parse(std::string source, const std::string& origin,
                                 const std::map<std::string, std::string>& named_tokens) {
  return ChatTemplate({{.plain = ParsedTemplate(std::move(source), origin)}, named_tokens});
}

RenderedText ChatTemplate::render(const Chat& chat, const Clock& clock, const jinja::Limits& limits) const {
  const auto& [plain, tool_use] = parts_->templates;
  const std::optional<ParsedTemplate>& chosen = is_given(chat.tools) && tool_use ? tool_use : plain;
  if (!chosen) fail_field("tools", "is required: the model has a chat template only for tool use");

  const auto run = [&](const Chat& given) -> RenderedText {
    jinja::Runtime runtime(limits, clock);
    const Dict variables = import_chat(given, parts_->named_tokens, runtime.budget());
    try {
      const Text text = jinja::render(chosen->program, variables, runtime);
      return {std::string(text.view()), text.from_request(), find_message_texts(text, given.messages.size()),
              text.size(), find_first_turn(text, given.messages)};
    } catch (const Error& error) {
      throw Error(ErrorKind::bad_request, fmt::format("the chat template stopped at {}", error.what()), "messages");
    }
  };
  RenderedText rendered = run(chat);
  if (!chat.add_generation_prompt) return rendered;
  try {
    const std::string history = run({chat.messages, chat.tools, chat.variables, false, chat.own_texts}).text;
    rendered.generation_prompt = std::ranges::mismatch(rendered.text, history).in1 - rendered.text.begin();
  } catch (const Error&) {
    // A template may insist on a generation prompt. All of the text then counts as history.
    rendered.generation_prompt = rendered.text.size();
  }
  return rendered;
}

const std::string& ChatTemplate::source() const {
  const auto& [plain, tool_use] = parts_->templates;
  return (plain ? plain : tool_use)->source;
}

}  // namespace quire
