#include "text/template_traits.h"

#include <utility>
#include <vector>

#include "text/probe/calls.h"
#include "text/probe/prober.h"
#include "text/probe/replies.h"
#include "text/probe/thoughts.h"
#include "text/reply/markup.h"

namespace quire {
namespace template_probe {
namespace {

/// Sets `need` if the template fails `works` without it, and passes with it.
void find_need(bool& need, const auto& works) {
  if (works()) return;
  need = true;
  need = works();
}

/// Only a template that prints the list itself, instead of reading it, shows kUnread.
Json in_two_parts(Json message) {
  Json& parts = message["content"] = parse(R"([{"type": "text"}, {"type": "text"}])");
  parts[0]["text"] = kTold;
  parts[0]["note"] = kUnread;
  parts[1]["text"] = kToldAgain;
  return message;
}

bool separates_parts(std::string_view text) {
  return shows(text, {kTold, kToldAgain}) && !shows(text, {kUnread}) &&
         !shows(text, {std::string(kTold) + std::string(kToldAgain)});
}

void find_roles(const Prober& probe, TemplateTraits& traits) {
  const auto shows_question = [&] { return shows(probe.render({probe.user()}), {kAsked}); };
  find_need(traits.needs_tool_list, [&] { return !probe.render({probe.user()}).empty(); });
  find_need(traits.needs_parts, shows_question);
  if (!shows_question()) return;

  const Json user = probe.user();
  const Json again = probe.user(kAskedAgain);
  find_need(traits.needs_reasoning, [&] { return !probe.render({user, probe.assistant(), again}).empty(); });
  traits.takes_empty_answer = !probe.render({user, probe.assistant(""), again}).empty();
  traits.needs_alternation = probe.render({user, again}).empty();
  traits.takes_system = shows(probe.render({probe.system(), user}), {kTold});
  const std::string later = probe.render({probe.system(), user, probe.assistant(), probe.system(kToldAgain), again});
  traits.takes_later_system = shows(later, {kTold, kAnswered, kToldAgain, kAskedAgain});

  traits.separates_parts.system = separates_parts(probe.render({in_two_parts(probe.system()), user}));
  traits.separates_parts.user = separates_parts(probe.render({in_two_parts(user)}));
  traits.separates_parts.assistant = separates_parts(probe.render({user, in_two_parts(probe.assistant()), user}));
}

std::optional<ThinkingSwitch> find_thinking_switch(const Prober& probe) {
  constexpr ThinkingSwitch kSwitches[] = {{"enable_thinking", "true", "false"},
                                          {"thinking", "true", "false"},
                                          {"thinking_mode", R"("enabled")", R"("disabled")"},
                                          {"thinking_budget", "null", "0"}};
  for (const ThinkingSwitch& each : kSwitches) {
    if (!reply::holds(probe.source(), each.variable)) continue;
    const std::string on = probe.with(each.variable, each.value(true)).render({probe.user()});
    const std::string off = probe.with(each.variable, each.value(false)).render({probe.user()});
    if (!on.empty() && !off.empty() && on != off) return each;
  }
  return std::nullopt;
}

Efforts find_efforts(const Prober& probe) {
  const Prober thinking = probe.thinking(true);
  const auto render = [&](std::optional<std::string_view> effort) {
    return thinking.with("reasoning_effort", effort ? Json(*effort) : Json()).render({probe.user()});
  };
  return Efforts::find(render, probe.source());
}

ToolNeeds find_tool_needs(const Prober& probe) {
  const auto works = [&](const ToolNeeds& given) {
    return !probe.offering(Prober::tools(given)).render({probe.user()}).empty();
  };
  if (works({})) return {};
  ToolNeeds needs = ToolNeeds::all();
  for (bool* need : {&needs.description, &needs.parameters, &needs.parameter_descriptions, &needs.additional_properties,
                     &needs.no_null_type}) {
    *need = false;
    *need = !works(needs);
  }
  return needs;
}

/// The prompt in which the template shows tools. Empty if there is none.
std::string find_tool_prompt(const Prober& probe, TemplateTraits& traits) {
  if (std::string prompt = probe.render({probe.user()}); shows(prompt, {kTools[0]})) return prompt;
  Json system = probe.system();
  system["tools"] = kTools[0];
  const std::string prompt = probe.render({system, probe.user()});
  traits.takes_tools_in_system = shows(prompt, {kTools[0]});
  return traits.takes_tools_in_system ? prompt : "";
}

/// Finds the form in which the template wants calls, and gives whether it then shows them.
bool find_call_form(const Prober& probe, TemplateTraits& traits) {
  const auto called = [&] { return probe.render_rest(probe.chat({probe.call()})); };
  // A template that is written for JSON's text prints an object as Python's.
  find_need(traits.needs_arguments_as_text, [&] {
    const std::string text = called();
    return shows(text, {kPassed}) && !shows(text, {fmt::format("{{'{}'", kTextKey)});
  });
  const std::string text = called();
  if (!shows(text, {kPassed})) return false;

  Json with_long_id = probe.call();
  with_long_id["tool_calls"][0]["id"] = "call_of_a_probe";
  if (probe.render(probe.chat({with_long_id})).empty()) {
    traits.format.calls.ids = CallIds::nine_characters;
  } else if (shows(text, {"probe0000", kPassed}) && !shows(text_before(text, kPassed), {kTools[0]})) {
    traits.format.calls.ids = CallIds::name_and_index;
  }
  const Json both = probe.calls({argument(kTextKey, kPassed), argument(kTextKey, kPassedAgain)});
  traits.renders_parallel_calls = shows(probe.render(probe.chat({both})), {kPassed, kPassedAgain});
  return true;
}

/// What the template does with results, and with a message that has calls.
void find_history(const Prober& probe, std::string_view image, TemplateTraits& traits) {
  std::vector<Json> chat = probe.chat({probe.call()});
  const Json result = chat.back();
  const auto ending_with = [&](Json last) {
    chat.back() = std::move(last);
    return probe.render(chat);
  };
  traits.renders_results = shows(ending_with(result), {kReturned});
  traits.separates_parts.tool = separates_parts(ending_with(in_two_parts(result)));
  if (!image.empty()) {
    Json with_image = result;
    with_image["content"] = parse(R"([{"type": "image"}])");
    traits.renders_images_in_results = shows(ending_with(with_image), {image});
  }
  traits.takes_user_after_result = !probe.render({probe.user(), probe.call(), result, probe.user(kAskedAgain)}).empty();

  const Json with_text = probe.call(kAnswered);
  traits.puts_text_after_results = shows(probe.render(probe.chat({with_text})),
                                         {traits.format.calls.layout().trigger(), kPassed, kReturned, kAnswered});
  traits.takes_thoughts_with_text =
      !traits.renders_calls || !probe.render(probe.chat({probe.with_thoughts(with_text)})).empty();
}

/// Keeps the markers that follow a reply if they are special tokens, and if no reply has them inside.
void find_turn_ends(const Prober& probe, const Tokenizer& tokenizer, ReplyFormat& format) {
  const std::string rest =
      Replies(probe, format).after_answer({probe.user(), probe.assistant(), probe.user(kAskedAgain)});
  format.turn_ends.emplace_back(reply::first_unit(rest));
  const std::string markup = format.all_markup();
  std::erase_if(format.turn_ends, [&](const std::string& marker) {
    const std::optional<TokenId> token = tokenizer.find(marker);
    return !token || !tokenizer.is_special(*token) || reply::holds(markup, marker);
  });
}

/// Chooses the syntax, and finds what depends on that. `named` overrides the template's own.
void find_calls(const Prober& probe, const Tokenizer& tokenizer, std::string_view image,
                const std::optional<CallSyntax>& named, TemplateTraits& traits) {
  const std::string prompt = find_tool_prompt(probe, traits);
  const bool shows_tools = !prompt.empty();
  const bool shows_calls = find_call_form(probe, traits);
  // A template may have calls, and yet fail on those of the probe.
  const bool has_calls = shows_calls || reply::holds(probe.source(), "tool_calls");

  std::optional<CallSyntax> own;
  // Harmony's channels frame every reply, and not only calls.
  if (shows(probe.render(probe.chat({probe.call()})), {harmony::kChannel, harmony::kMessage})) {
    own = call_syntax_named("harmony");
  } else {
    find_thoughts(probe, traits);
    if (shows_calls) {
      own = syntax_of_rendered_calls(probe, tokenizer, traits);
    } else if (shows_tools || has_calls) {
      own = syntax_hinted_at(has_calls ? prompt + probe.source() : prompt, tokenizer);
    }
  }
  traits.has_unknown_syntax = (shows_tools || has_calls) && !own && !named;

  // vLLM has one name for both of Mistral's formats.
  const bool is_own =
      own && (!named || named->name == own->name || (named->name == "mistral" && own->name == "mistral_list"));
  CallSyntax& syntax = traits.format.calls = is_own ? *own : named.value_or(call_syntax_named("plain"));
  if (syntax.is_harmony()) {
    traits.format = {syntax};
    traits.efforts.off = traits.efforts.off.value_or("low");  // GPT-OSS always thinks.
  }

  traits.takes_tools = shows_tools && !syntax.is_plain();
  if (!traits.takes_tools && !is_own) return;
  traits.renders_calls = shows_calls;
  find_history(probe, image, traits);
}

}  // namespace
}  // namespace template_probe

Json ThinkingSwitch::value(bool thinks) const {
  return template_probe::parse(thinks ? on : off);
}

TemplateTraits TemplateTraits::find(const ChatTemplate& chat_template, const Json* variables,
                                    const Tokenizer& tokenizer, std::string_view image,
                                    const std::optional<CallSyntax>& syntax) {
  using namespace template_probe;
  TemplateTraits traits;
  const Prober probe(chat_template, variables, traits);
  find_roles(probe, traits);
  traits.thinking_switch = find_thinking_switch(probe);
  traits.efforts = find_efforts(probe);
  traits.tool_needs = find_tool_needs(probe);

  const Prober with_tools = probe.offering(Prober::tools());
  const bool fails_on_tools = with_tools.render({probe.user()}).empty();
  find_calls(fails_on_tools ? probe : with_tools, tokenizer, image, syntax, traits);
  if (!traits.format.calls.is_harmony()) find_turn_ends(probe, tokenizer, traits.format);
  return traits;
}

}  // namespace quire
