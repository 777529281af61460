#include "text/template_traits.h"

#include <initializer_list>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "text/reply/markers.h"

namespace quire {
namespace {

// Each starts with a digit and holds no capital, so that a template's `capitalize` or `trim` leaves it alone.
constexpr std::string_view kAsked = "0 is a probe";
constexpr std::string_view kAskedAgain = "1 is a probe";
constexpr std::string_view kTold = "2 is a probe";
constexpr std::string_view kToldAgain = "3 is a probe";
constexpr std::string_view kThought = "4 is a probe";
constexpr std::string_view kAnswered = "5 is a probe";
constexpr std::string_view kReturned = "6 is a probe";
constexpr std::string_view kPassed = "7 is a probe";
constexpr std::string_view kPassedAgain = "8 is a probe";
constexpr std::string_view kToolName = "probe_tool";

/// Renders small chats. One that the template refuses gives no text.
class Prober {
 public:
  Prober(const ChatTemplate& chat_template, const Json* variables)
      : template_(chat_template), variables_(variables != nullptr ? *variables : Json::object()) {}

  void use_parts(bool as_parts) { as_parts_ = as_parts; }
  void set(const char* variable, bool value) { variables_[variable] = value; }

  void offer_tool(bool described) {
    tools_ = parse(R"([{"type": "function", "function": {"name": "probe_tool", "parameters": {"type": "object",
                   "properties": {"text": {"type": "string"}, "flag": {"type": "boolean"}}, "required": ["text"]}}}])");
    if (described) (*tools_)[0]["function"]["description"] = "Probes.";
  }
  void offer_no_tool() { tools_.reset(); }

  Json message(const char* role, std::string_view text) const {
    Json json;
    json["role"] = role;
    if (as_parts_) {
      json["content"] = parse(R"([{"type": "text"}])");
      json["content"][0]["text"] = text;
    } else {
      json["content"] = text;
    }
    return json;
  }

  Json user(std::string_view text = kAsked) const { return message("user", text); }
  Json system(std::string_view text = kTold) const { return message("system", text); }
  Json assistant(std::string_view text = kAnswered) const { return message("assistant", text); }

  Json call(std::initializer_list<std::string_view> arguments = {kPassed}, std::string_view text = "") const {
    Json json = assistant(text);
    for (const std::string_view argument : arguments) {
      Json& added = json["tool_calls"].emplace_back(parse(
          R"({"id": "probe0000", "type": "function",
              "function": {"name": "probe_tool", "arguments": {"text": "", "flag": true}}})"));
      added["function"]["arguments"]["text"] = argument;
    }
    return json;
  }

  Json result() const {
    Json json = message("tool", kReturned);
    json["name"] = kToolName;
    json["tool_call_id"] = "probe0000";
    return json;
  }

  static Json thinking(Json message) {
    message["reasoning_content"] = kThought;
    return message;
  }

  static Json parse(std::string_view text) { return parse_json(text, "a probe", ErrorKind::bad_setting); }

  std::string render(std::vector<Json> messages, bool add_generation_prompt = true) const {
    constexpr jinja::Limits kSmallChat{.max_steps = 2'000'000, .max_memory = 64 << 20, .max_text = 16 << 20};
    const Json list(std::move(messages));
    try {
      const Chat chat{list, tools_ ? &*tools_ : nullptr, &variables_, add_generation_prompt};
      return template_.render(chat, system_clock(), kSmallChat).text;
    } catch (const Error&) {
      return {};
    }
  }

 private:
  const ChatTemplate& template_;
  Json variables_;
  std::optional<Json> tools_;
  bool as_parts_ = false;
};

/// Whether `text` holds all of `parts`, in that order.
bool shows(std::string_view text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    const std::size_t at = text.find(part);
    if (at == std::string_view::npos) return false;
    text.remove_prefix(at + part.size());
  }
  return true;
}

/// The line ends that follow the last `mark` in `text`.
std::optional<std::string> line_ends_after(std::string_view text, std::string_view mark) {
  const std::size_t at = text.rfind(mark);
  if (at == std::string_view::npos) return std::nullopt;
  text.remove_prefix(at + mark.size());
  return std::string(text.substr(0, text.find_first_not_of('\n')));
}

std::optional<CallSyntax> syntax_shown(std::string_view text, const Tokenizer& tokenizer) {
  if (shows(text, {marker::kChannel, marker::kMessage})) return CallSyntax::harmony;
  if (shows(text, {marker::kCall, marker::kKey})) return CallSyntax::glm;
  if (shows(text, {marker::kCall, marker::kFunction, marker::kParameter})) return CallSyntax::qwen_xml;
  if (shows(text, {marker::kCall})) return CallSyntax::hermes;
  if (shows(text, {marker::kMistralCalls, "[{"})) return CallSyntax::mistral_list;
  if (shows(text, {marker::kMistralCalls})) return CallSyntax::mistral;
  if (shows(text, {R"({"name": "probe_tool", "parameters": {"text")"})) return CallSyntax::llama3;
  if (shows(text, {marker::kLfmCalls}) || shows(text, {"<|tool_list_start|>"})) return CallSyntax::lfm2;
  if (tokenizer.find(marker::kLfmCalls)) return CallSyntax::lfm2;
  return std::nullopt;
}

void find_roles(Prober& probe, TemplateTraits& traits) {
  if (!shows(probe.render({probe.user()}), {kAsked})) {
    probe.use_parts(true);
    traits.needs_parts = shows(probe.render({probe.user()}), {kAsked});
    probe.use_parts(traits.needs_parts);
    if (!traits.needs_parts) return;
  }
  traits.needs_alternation = probe.render({probe.user(), probe.user(kAskedAgain)}).empty();
  traits.takes_system = shows(probe.render({probe.system(), probe.user()}), {kTold});
  const std::string later = probe.render(
      {probe.system(), probe.user(), probe.assistant(), probe.system(kToldAgain), probe.user(kAskedAgain)});
  traits.takes_later_system = shows(later, {kTold, kAnswered, kToldAgain, kAskedAgain});
}

void find_calls(Prober& probe, std::string_view picture, TemplateTraits& traits) {
  const Json user = probe.user();
  const Json result = probe.result();
  traits.renders_results = shows(probe.render({user, probe.call(), result}), {kReturned});
  traits.renders_parallel_calls =
      shows(probe.render({user, probe.call({kPassed, kPassedAgain}), result, result}), {kPassed, kPassedAgain});
  traits.takes_user_after_result = !probe.render({user, probe.call(), result, probe.user(kAskedAgain)}).empty();
  traits.takes_thoughts_with_text =
      !traits.renders_calls ||
      !probe.render({user, Prober::thinking(probe.call({kPassed}, kAnswered)), result}).empty();
  if (!picture.empty()) {
    Json with_picture = result;
    with_picture["content"] = Prober::parse(R"([{"type": "image"}])");
    traits.renders_pictures_in_results = shows(probe.render({user, probe.call(), with_picture}), {picture});
  }
  probe.offer_tool(false);
  traits.needs_descriptions = probe.render({user}).empty();
  probe.offer_tool(true);
}

void find_thoughts(Prober& probe, std::string_view source, TemplateTraits& traits) {
  ThinkTags tags{"<think>", "</think>", "\n", "\n\n"};
  if (shows(source, {"[THINK]"})) tags = {"[THINK]", "[/THINK]"};
  if (!shows(source, {tags.open}) && !shows(source, {tags.close})) return;

  const Json user = probe.user();
  const Json again = probe.user(kAskedAgain);
  const Json thinker = Prober::thinking(probe.assistant());
  if (const std::string last = probe.render({user, thinker}, false); shows(last, {tags.open, kThought, tags.close})) {
    tags.padding = line_ends_after(last, kThought).value_or("");
    tags.after = line_ends_after(last, tags.close).value_or("");
    traits.forgets_thoughts = !shows(probe.render({user, thinker, again}), {kThought});
  } else {
    const Json inside = probe.assistant(tags.open + std::string(kThought) + tags.close + std::string(kAnswered));
    traits.needs_thoughts_in_content = shows(probe.render({user, inside, again}), {kThought});
    probe.set("enable_thinking", false);
    const std::string unthinking = probe.render({user});
    if (shows(unthinking, {kAsked, tags.close})) tags.after = line_ends_after(unthinking, tags.close).value_or("");
  }
  traits.format.think = std::move(tags);
}

}  // namespace

TemplateTraits TemplateTraits::find(const ChatTemplate& chat_template, const Json* variables,
                                    const Tokenizer& tokenizer, std::string_view picture,
                                    std::optional<CallSyntax> syntax) {
  TemplateTraits traits;
  Prober probe(chat_template, variables);
  find_roles(probe, traits);

  probe.offer_tool(true);
  const bool shows_tools = shows(probe.render({probe.user()}), {kToolName});
  const std::string called = probe.render({probe.user(), probe.call(), probe.result()});
  const std::optional<CallSyntax> shown = syntax_shown(called, tokenizer);
  traits.renders_calls = shows_tools && shows(called, {kPassed});
  traits.takes_tools = shows_tools && (traits.renders_calls || shown || (syntax && syntax != CallSyntax::plain));
  if (syntax == CallSyntax::plain) traits.takes_tools = traits.renders_calls = false;
  traits.has_unknown_syntax = traits.renders_calls && !shown && !syntax;
  if (traits.takes_tools) find_calls(probe, picture, traits);

  ReplyFormat& format = traits.format;
  if (traits.takes_tools || shown == CallSyntax::harmony) format.syntax = shown.value_or(CallSyntax::hermes);
  // vLLM has one name for both of Mistral's formats.
  if (syntax && !(syntax == CallSyntax::mistral && format.is_mistral())) format.syntax = *syntax;
  format.breaks_lines = format.syntax == CallSyntax::glm && shows(called, {"</arg_key>\n<arg_value>"});
  format.python_scalars = shows(called, {"\nTrue\n"});
  format.labels_calls = format.syntax == CallSyntax::mistral && shows(called, {marker::kMistralId});

  probe.offer_no_tool();
  if (format.syntax != CallSyntax::harmony) find_thoughts(probe, chat_template.source(), traits);
  return traits;
}

}  // namespace quire
