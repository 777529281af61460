#include "text/template_traits.h"

#include <initializer_list>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "text/reply/markers.h"
#include "text/reply/parser.h"
#include "text/reply/signatures.h"
#include "text/reply/toolbox.h"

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
constexpr std::string_view kUnread = "9 is a probe";
constexpr std::string_view kToolName = "probe_tool";

/// Renders small chats. One that the template refuses gives no text.
class Prober {
 public:
  Prober(const ChatTemplate& chat_template, const Json* variables)
      : template_(chat_template), variables_(variables != nullptr ? *variables : Json::object()) {}

  void use_parts(bool as_parts) { as_parts_ = as_parts; }
  void use_empty_tool_list(bool used) { no_tools_ = used ? Json::array() : Json(); }

  /// The same, with a variable set. A null value leaves it out.
  Prober with(const char* variable, Json value) const {
    Prober other = *this;
    other.variables_.erase(variable);
    if (!value.is_null()) other.variables_[variable] = std::move(value);
    return other;
  }

  void offer_tool(bool described) {
    tools_ = parse(R"([{"type": "function", "function": {"name": "probe_tool", "parameters": {"type": "object",
                   "properties": {"text": {"type": "string"}, "flag": {"type": "boolean"}}, "required": ["text"]}}}])");
    if (described) (*tools_)[0]["function"]["description"] = "Probes.";
  }
  void offer_no_tool() { tools_.reset(); }
  Toolbox toolbox() const { return Toolbox(std::make_shared<const Json>(*tools_)); }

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

  /// Only a template that prints the list itself, instead of reading it, shows kUnread.
  static Json in_two_parts(Json message) {
    Json& parts = message["content"] = parse(R"([{"type": "text"}, {"type": "text"}])");
    parts[0]["text"] = kTold;
    parts[0]["note"] = kUnread;
    parts[1]["text"] = kToldAgain;
    return message;
  }

  static Json parse(std::string_view text) { return parse_json(text, "a probe", ErrorKind::bad_setting); }

  std::string render(std::vector<Json> messages, bool add_generation_prompt = true) const {
    constexpr jinja::Limits kSmallChat{.max_steps = 2'000'000, .max_memory = 64 << 20, .max_text = 16 << 20};
    const Json list(std::move(messages));
    try {
      const Chat chat{list, tools_ ? &*tools_ : &no_tools_, &variables_, add_generation_prompt};
      return template_.render(chat, system_clock(), kSmallChat).text;
    } catch (const Error&) {
      return {};
    }
  }

 private:
  const ChatTemplate& template_;
  Json variables_;
  std::optional<Json> tools_;
  Json no_tools_;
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

/// The formats whose markers are in `text`, the likeliest first.
std::vector<CallSyntax> syntaxes_marked(std::string_view text, const Tokenizer& tokenizer) {
  std::vector<CallSyntax> marked;
  const auto add_if = [&](CallSyntax syntax, std::initializer_list<std::string_view> marks) {
    if (shows(text, marks)) marked.push_back(syntax);
  };
  add_if(CallSyntax::harmony, {marker::kChannel, marker::kMessage});
  add_if(CallSyntax::gemma4, {marker::kGemmaCall, "call:"});
  add_if(CallSyntax::glm, {marker::kCall, marker::kKey});
  add_if(CallSyntax::qwen_xml, {marker::kCall, marker::kFunction, marker::kParameter});
  add_if(CallSyntax::hermes, {marker::kCall, "{", "name"});
  add_if(CallSyntax::mistral_list, {marker::kMistralCalls, "[{"});
  add_if(CallSyntax::mistral, {marker::kMistralCalls});
  add_if(CallSyntax::llama3, {R"({"name": "probe_tool", "parameters": {"text")"});
  add_if(CallSyntax::lfm2, {marker::kLfmCalls});
  add_if(CallSyntax::lfm2, {"<|tool_list_start|>"});
  if (tokenizer.find(marker::kLfmCalls)) marked.push_back(CallSyntax::lfm2);
  return marked;
}

/// Whether a format's parser finds the probe's call in `called`, a chat that goes on from `asked`.
bool parses_call(CallSyntax syntax, const Toolbox& tools, std::string_view asked, std::string_view called) {
  ReplySpec spec{.format = {syntax}};
  spec.tools = std::make_shared<const ToolSignatures>(tools, spec.format);
  const auto finds_call = [&](std::string_view reply) {
    std::string call;
    for (const ReplyEvent& event : ReplyParser(spec).push(reply)) {
      if (event.kind == ReplyEvent::Kind::call_begin) call = event.text + '(';
      if (event.kind == ReplyEvent::Kind::call_arguments) call += event.text;
      if (event.kind == ReplyEvent::Kind::call_end && shows(call, {"probe_tool(", kPassed})) return true;
    }
    return false;
  };
  // Llama's call has no marker, so it must open the reply. Any other may follow what the template puts first.
  const std::size_t reply = syntax == CallSyntax::llama3 ? asked.size() : called.rfind(kAsked);
  return reply < called.size() && finds_call(called.substr(reply));
}

/// Markers only suggest a format, since families share them. A call that the template renders must also be parsed.
std::optional<CallSyntax> find_syntax(const Prober& probe, std::string_view asked, std::string_view called,
                                      const Tokenizer& tokenizer) {
  for (const CallSyntax syntax : syntaxes_marked(called, tokenizer)) {
    // Harmony's channels frame every reply, and not only calls.
    if (syntax == CallSyntax::harmony || !shows(called, {kPassed})) return syntax;
    if (parses_call(syntax, probe.toolbox(), asked, called)) return syntax;
  }
  return std::nullopt;
}

bool separates_parts(std::string_view text) {
  return shows(text, {kTold, kToldAgain}) && !shows(text, {kUnread}) &&
         !shows(text, {std::string(kTold) + std::string(kToldAgain)});
}

void find_roles(Prober& probe, TemplateTraits& traits) {
  if (probe.render({probe.user()}).empty()) {
    probe.use_empty_tool_list(true);
    traits.needs_tool_list = !probe.render({probe.user()}).empty();
    probe.use_empty_tool_list(traits.needs_tool_list);
  }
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

  const Json user = probe.user();
  traits.separates_parts.system = separates_parts(probe.render({Prober::in_two_parts(probe.system()), user}));
  traits.separates_parts.user = separates_parts(probe.render({Prober::in_two_parts(user)}));
  traits.separates_parts.assistant =
      separates_parts(probe.render({user, Prober::in_two_parts(probe.assistant()), user}));
}

void find_calls(Prober& probe, std::string_view image, TemplateTraits& traits) {
  const Json user = probe.user();
  const Json result = probe.result();
  traits.renders_results = shows(probe.render({user, probe.call(), result}), {kReturned});
  traits.renders_parallel_calls =
      shows(probe.render({user, probe.call({kPassed, kPassedAgain}), result, result}), {kPassed, kPassedAgain});
  traits.takes_user_after_result = !probe.render({user, probe.call(), result, probe.user(kAskedAgain)}).empty();
  traits.separates_parts.tool = separates_parts(probe.render({user, probe.call(), Prober::in_two_parts(result)}));
  const std::string_view opening = traits.format.call_opening();
  traits.puts_text_after_results =
      !opening.empty() &&
      shows(probe.render({user, probe.call({kPassed}, kAnswered), result}), {opening, kPassed, kReturned, kAnswered});
  traits.takes_thoughts_with_text =
      !traits.renders_calls ||
      !probe.render({user, Prober::thinking(probe.call({kPassed}, kAnswered)), result}).empty();
  if (!image.empty()) {
    Json with_image = result;
    with_image["content"] = Prober::parse(R"([{"type": "image"}])");
    traits.renders_images_in_results = shows(probe.render({user, probe.call(), with_image}), {image});
  }
  probe.offer_tool(false);
  traits.needs_descriptions = probe.render({user}).empty();
  probe.offer_tool(true);
}

bool writes_none(const Prober& probe) {
  Json call = probe.call();
  call["tool_calls"][0]["function"]["arguments"]["flag"] = nullptr;
  return shows(probe.render({probe.user(), call, probe.result()}), {"flag:None"});
}

void find_thoughts(const Prober& probe, std::string_view source, TemplateTraits& traits) {
  ThinkTags tags{"<think>", "</think>", "\n", "\n\n"};
  if (shows(source, {"[THINK]"})) tags = {"[THINK]", "[/THINK]"};
  if (shows(source, {"<|channel>"})) tags = {"<|channel>", "<channel|>", "\n", "", "thought"};
  if (!shows(source, {tags.open}) && !shows(source, {tags.close})) return;

  const Json user = probe.user();
  const Json again = probe.user(kAskedAgain);
  std::vector<Json> chat{user, Prober::thinking(probe.assistant())};
  // Gemma's keeps only the thoughts that lead to a call.
  if (traits.renders_calls && !shows(probe.render(chat, false), {kThought})) {
    chat = {user, Prober::thinking(probe.call()), probe.result()};
  }
  if (const std::string last = probe.render(chat, false); shows(last, {tags.open, kThought, tags.close})) {
    tags.padding = line_ends_after(last, kThought).value_or("");
    tags.after = line_ends_after(last, tags.close).value_or("");
    chat.push_back(again);
    traits.forgets_thoughts = !shows(probe.render(chat), {kThought});
  } else {
    const Json inside = probe.assistant(tags.opening() + std::string(kThought) + tags.close + std::string(kAnswered));
    traits.needs_thoughts_in_content = shows(probe.render({user, inside, again}), {kThought});
    const std::string unthinking = probe.with("enable_thinking", false).render({user});
    if (shows(unthinking, {kAsked, tags.close})) tags.after = line_ends_after(unthinking, tags.close).value_or("");
  }
  traits.format.think = std::move(tags);
}

Efforts find_efforts(const Prober& probe, std::string_view source) {
  const Prober thinking = probe.with("enable_thinking", true);
  const auto render = [&](std::optional<std::string_view> effort) {
    return thinking.with("reasoning_effort", effort ? Json(*effort) : Json()).render({probe.user()});
  };
  return Efforts::find(render, source);
}

}  // namespace

TemplateTraits TemplateTraits::find(const ChatTemplate& chat_template, const Json* variables,
                                    const Tokenizer& tokenizer, std::string_view image,
                                    std::optional<CallSyntax> syntax) {
  TemplateTraits traits;
  Prober probe(chat_template, variables);
  find_roles(probe, traits);

  probe.offer_tool(true);
  const std::string asked = probe.render({probe.user()});
  const std::string called = probe.render({probe.user(), probe.call(), probe.result()});
  const bool shows_tools = shows(asked, {kToolName});
  const bool shows_calls = shows(called, {kPassed});
  const std::optional<CallSyntax> shown = find_syntax(probe, asked, called, tokenizer);
  // A template may have calls, and yet fail on those of the probe.
  const bool has_tools = shows_tools || shows_calls || shows(chat_template.source(), {"tool_calls"});
  traits.has_unknown_syntax = has_tools && !shown && !syntax;

  ReplyFormat& format = traits.format;
  if (shown && (shows_tools || shown == CallSyntax::harmony)) format.syntax = *shown;
  // vLLM has one name for both of Mistral's formats.
  if (syntax && !(syntax == CallSyntax::mistral && format.is_mistral())) format.syntax = *syntax;
  format.breaks_lines = format.syntax == CallSyntax::glm && shows(called, {"</arg_key>\n<arg_value>"});
  format.python_scalars = shows(called, {"\nTrue\n"});
  format.python_null = format.syntax == CallSyntax::gemma4 && writes_none(probe);
  format.labels_calls = format.syntax == CallSyntax::mistral && shows(called, {marker::kMistralId});

  traits.takes_tools = shows_tools && format.syntax != CallSyntax::plain;
  traits.renders_calls = traits.takes_tools && shows_calls;
  if (traits.takes_tools) find_calls(probe, image, traits);

  probe.offer_no_tool();
  traits.efforts = find_efforts(probe, chat_template.source());
  if (format.syntax == CallSyntax::harmony) {
    // GPT-OSS always thinks.
    traits.efforts.off = traits.efforts.off.value_or("low");
  } else {
    find_thoughts(probe, chat_template.source(), traits);
  }
  return traits;
}

}  // namespace quire
