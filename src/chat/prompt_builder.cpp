#include "chat/prompt_builder.h"

#include <algorithm>
#include <map>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"
#include "base/log.h"
#include "chat/turns.h"
#include "formats/generation_config.h"
#include "text/image_tokens.h"
#include "text/reply/rules.h"
#include "text/reply/signatures.h"
#include "text/reply/value_checks.h"

namespace quire {
namespace {

/// Follows the text of a message that is to be continued. Its last space shows whether the template trims.
constexpr std::string_view kContinuation = "QUIRE_CONTINUES_HERE ";

std::string_view without_final_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

/// The indices of the placeholders of the images with which messages open. Throws unless each image has one.
std::vector<int> find_opening_images(const std::vector<bool>& opens_message, std::span<const TokenId> tokens,
                                     TokenId placeholder) {
  if (const auto places = std::ranges::count(tokens, placeholder); places != std::ssize(opens_message)) {
    fail_field("messages",
               "holds {} image(s), but the chat template makes a place for {}; it may take images only from the user",
               opens_message.size(), places);
  }
  std::vector<int> opening;
  auto place = tokens.begin();
  for (std::size_t at = 0; at < opens_message.size(); ++at, ++place) {
    place = std::find(place, tokens.end(), placeholder);
    if (opens_message[at]) opening.push_back(static_cast<int>(place - tokens.begin()));
  }
  return opening;
}

/// The request's own variables come first, then what it says about thinking, then the flag's.
Json template_variables(const Conversation& conversation, const Json& defaults, const TemplateTraits& traits) {
  const Efforts& efforts = traits.efforts;
  Json variables = conversation.variables ? *conversation.variables : Json::object();
  const auto thinking_is = [&variables](bool on) { return variables.value("enable_thinking", Json()) == on; };
  const auto offer_effort = [&variables](std::optional<std::string_view> effort) {
    if (effort) variables.emplace("reasoning_effort", *effort);
  };
  const auto set_switch = [&] {
    const std::optional<ThinkingSwitch>& own = traits.thinking_switch;
    if (!own || (!thinking_is(true) && !thinking_is(false))) return;
    if (Json value = own->value(thinking_is(true)); !value.is_null())
      variables.emplace(std::string(own->variable), std::move(value));
  };
  const ThinkingOptions& thinking = conversation.thinking;
  if (thinking.enabled) variables.emplace("enable_thinking", *thinking.enabled);
  if (thinking_is(false)) offer_effort(efforts.off);
  if (thinking.effort) offer_effort(efforts.nearest(*thinking.effort));
  set_switch();
  for (const auto& [name, value] : defaults.get_ref<const Json::object_t&>()) variables.emplace(name, Json(value));
  set_switch();
  if (thinking_is(false)) offer_effort(efforts.off);
  if (thinking_is(true)) offer_effort(efforts.on);
  return variables;
}

void check_continuable(const Conversation& conversation) {
  if (conversation.messages.empty() || !conversation.messages.back().tool_calls.empty()) {
    fail_field("messages", "must end with a message that has no tool calls, if that is to be continued");
  }
}

/// Ends a chat where the text of its last message does.
void cut_at_continuation(RenderedText& chat) {
  std::size_t end = chat.text.rfind(without_final_space(kContinuation));
  if (end == std::string::npos) fail_field("messages", "ends with a message that the chat template does not show");
  const std::string_view text = chat.text;
  if (!text.substr(end).starts_with(kContinuation)) {
    // Only the message's own white space is trimmed.
    const auto own = std::ranges::upper_bound(chat.from_request, end, {}, &ByteRange::end);
    end = std::max(without_final_space(text.substr(0, end)).size(), own == chat.from_request.end() ? end : own->begin);
  }
  chat.text.resize(end);
  chat.generation_prompt = end;
  std::erase_if(chat.message_texts, [end](std::size_t start) { return start >= end; });
  std::erase_if(chat.from_request, [end](const ByteRange& range) { return range.begin >= end; });
  if (!chat.from_request.empty()) chat.from_request.back().end = std::min(chat.from_request.back().end, end);
}

ReplyStart start_after(const Message& continued, const ReplyFormat& format) {
  if (!format.think) return ReplyStart::continued;
  const std::size_t open = continued.content.rfind(format.think->open);
  const bool is_open =
      open != std::string::npos && continued.content.find(format.think->close, open) == std::string::npos;
  return is_open ? ReplyStart::thoughts : ReplyStart::continued;
}

ReplyStart start_after(const RenderedText& chat, const ReplyFormat& format) {
  const std::size_t own = chat.from_request.empty() ? 0 : chat.from_request.back().end;
  return format.start_after(std::string_view(chat.text).substr(own));
}

std::unique_ptr<const Toolbox> toolbox_of(const Conversation& conversation) {
  if (!conversation.tools) return nullptr;
  auto tools = std::make_unique<const Toolbox>(conversation.tools);
  return tools->tools().empty() ? nullptr : std::move(tools);
}

/// Counts the chat's calls, and notes those of their ids that the model might write again.
void recall_calls(const Conversation& conversation, ReplySpec& reply) {
  const CallSyntax& syntax = reply.format.calls;
  const auto ids = syntax.dictates_ids() ? std::make_shared<std::set<std::string>>() : nullptr;
  for (const Message& message : conversation.messages) {
    for (const ToolCall& call : message.tool_calls) {
      check_interrupts();
      ++reply.earlier_calls;
      if (ids && call.id && syntax.takes_id(*call.id)) ids->insert(*call.id);
    }
  }
  reply.used_ids = ids;
}

grammar::Rule rule_of(const AnswerFormat& format) {
  if (format.pattern) return grammar::matching(*format.pattern, format.field);
  if (!format.choices.empty()) {
    std::vector<grammar::Rule> choices;
    std::ranges::transform(format.choices, std::back_inserter(choices), grammar::literal);
    return grammar::choice(std::move(choices));
  }
  const grammar::SchemaOptions options{format.field, format.strict};
  return format.schema ? grammar::json_value(*format.schema, options) : grammar::json_object(Json(true), options);
}

ReplyDemands demands_of(const Conversation& conversation, const Toolbox* tools) {
  const ToolChoice& choice = conversation.tool_choice;
  ReplyDemands demands{.must_call = choice.mode == ToolChoice::Mode::required};
  if (tools != nullptr && choice.mode != ToolChoice::Mode::none) {
    const std::set<std::string> allowed(choice.allowed.begin(), choice.allowed.end());
    for (const Toolbox::Tool& tool : tools->tools()) {
      check_interrupts();
      if (allowed.empty() || allowed.contains(tool.name)) demands.callable.push_back(&tool);
    }
  }
  if (demands.must_call && demands.callable.empty()) fail_field("tool_choice", "requires a call, but allows no tool");
  if (conversation.answer_format) demands.answer = rule_of(*conversation.answer_format);
  return demands;
}

bool may_start_json(std::string_view text) {
  const auto is_start_of = [text](std::string_view word) { return word.starts_with(without_final_space(text)); };
  return text.find_first_of("{[\"-0123456789") == 0 ||
         std::ranges::any_of(std::array{"true", "false", "null"}, is_start_of);
}

/// What a continued message holds of the answer. After prose or a code fence, that starts at the first bracket.
std::string answer_so_far(const Conversation& conversation, const ReplySpec& reply) {
  const std::optional<AnswerFormat>& format = conversation.answer_format;
  if (reply.start != ReplyStart::continued || !format || !format->is_json()) return {};
  std::string text = joined_text(conversation.messages.back());
  const auto skip_space = [&text] { text.erase(0, text.find_first_not_of(" \t\r\n")); };
  skip_space();
  if (const std::optional<ThinkTags>& tags = reply.format.think; tags && text.starts_with(tags->open)) {
    text.erase(0, text.find(tags->close) + tags->close.size());
    skip_space();
  }
  if (!may_start_json(text)) text.erase(0, text.find_first_of("{["));
  return text;
}

/// A grammar may shape any call, but only a strict or a forced one was promised to satisfy its schema.
std::shared_ptr<const ValueChecks> checks_of(const std::map<std::string, grammar::Validator>& validators,
                                             const Conversation& conversation, const ReplyDemands& demands,
                                             std::string answer_start) {
  if (validators.empty()) return nullptr;
  const auto schema_at = [&validators](const std::string& field) -> std::optional<ValueChecks::Schema> {
    const auto found = validators.find(field);
    if (found == validators.end()) return std::nullopt;
    return ValueChecks::Schema{found->second, field};
  };
  ValueChecks checks{.answer_start = std::move(answer_start)};
  if (conversation.answer_format) checks.answer = schema_at(conversation.answer_format->field);
  for (const Toolbox::Tool* tool : demands.callable) {
    check_interrupts();
    if (!tool->strict && !demands.must_call) continue;
    if (auto schema = schema_at(parameters_field(*tool))) checks.calls.emplace(tool->name, *std::move(schema));
  }
  return std::make_shared<const ValueChecks>(std::move(checks));
}

}  // namespace

ChatFormat ChatFormat::load(const std::filesystem::path& folder, const TemplateOptions& options) {
  Json variables = parse_json(options.variables, "--chat-template-kwargs", ErrorKind::bad_setting);
  if (!variables.is_object()) {
    fail(ErrorKind::bad_setting,
         R"(--chat-template-kwargs must be a JSON object, such as {{"enable_thinking": false}})");
  }
  ChatFormat format{options.source ? ChatTemplate::parse(*options.source, "--chat-template",
                                                         read_generation_config(folder).named_tokens)
                                   : ChatTemplate::load(folder, options.file),
                    std::make_shared<const Json>(std::move(variables))};
  if (options.tool_call_parser.value_or("auto") != "auto") {
    format.call_syntax = call_syntax_named(*options.tool_call_parser);
    format.call_syntax_name = *options.tool_call_parser;
  }
  return format;
}

PromptBuilder::PromptBuilder(Tokenizer tokenizer, ChatFormat format, std::optional<Vision> vision)
    : tokenizer_(std::move(tokenizer)), format_(std::move(format)), vision_(std::move(vision)), compiler_(tokenizer_) {
  if (format_.chat_template) {
    traits_ = TemplateTraits::find(*format_.chat_template, format_.variables.get(), tokenizer_,
                                   vision_ ? tokenizer_.bytes(vision_->placeholder()) : "", format_.call_syntax);
  }
  if (traits_.has_unknown_syntax) {
    log::warning(
        "the chat template has tool calls in an unknown format, so Quire uses its own, 'plain', and describes the "
        "tools itself; --tool-call-parser names another");
  }
  const std::vector<TokenId> bare = tokenizer_.encode("a");
  const std::vector<TokenId> wrapped = tokenizer_.encode("a", {.add_special_tokens = true});
  opening_.assign(wrapped.begin(), std::ranges::search(wrapped, bare).begin());
}

std::vector<TokenId> PromptBuilder::encode(std::string_view text, bool add_special_tokens,
                                           std::size_t most_tokens) const {
  return encode_opening_once(text, {.add_special_tokens = add_special_tokens, .most_tokens = most_tokens});
}

ChatTokens PromptBuilder::encode(const Conversation& conversation, std::span<const ImageShape> shapes,
                                 std::size_t most_tokens) const {
  ChatPrompt prompt = render(conversation, toolbox_of(conversation).get(), shapes, most_tokens);
  return {std::move(prompt.tokens), std::move(prompt.offsets), std::move(prompt.image_starts)};
}

ChatPrompt PromptBuilder::prepare(const Conversation& conversation, std::span<const ImageShape> shapes,
                                  std::size_t most_tokens) const {
  const std::unique_ptr<const Toolbox> tools = toolbox_of(conversation);
  ChatPrompt prompt = render(conversation, tools.get(), shapes, most_tokens);
  ReplySpec& reply = prompt.reply;
  if (tools) reply.tools = std::make_shared<const ToolSignatures>(*tools, reply.format);
  reply.single_call = !conversation.tool_choice.parallel;
  recall_calls(conversation, reply);
  prompt.end_tokens = reply.format.end_tokens(tokenizer_);
  constrain(conversation, tools.get(), prompt);
  if (conversation.tool_choice.mode == ToolChoice::Mode::none) reply.tools = nullptr;
  if (const std::optional<int>& tokens = conversation.thinking.budget) {
    if (std::optional<ThinkingBudget> budget = thinking_budget(reply, *tokens)) {
      prompt.constraint = limit_thinking(tokenizer_, std::move(*budget), std::move(prompt.constraint));
    }
  }
  return prompt;
}

ChatPrompt PromptBuilder::render(const Conversation& conversation, const Toolbox* tools,
                                 std::span<const ImageShape> shapes, std::size_t most_tokens) const {
  check(shapes.size() == conversation.images.size() && (vision_ || shapes.empty()), "each image has a shape");
  if (!format_.chat_template) {
    fail_field("messages", "needs a chat template, and this model has none: give one with --chat-template FILE");
  }
  const bool continues = conversation.continue_final_message;
  if (continues) check_continuable(conversation);
  ReplySpec reply{.format = traits_.format};
  const TemplateChat fitted = fit_to_template(conversation, tools, traits_, continues ? kContinuation : "");
  const Json variables = template_variables(conversation, *format_.variables, traits_);
  RenderedText rendered =
      format_.chat_template->render({*fitted.messages, fitted.tools.get(), &variables,
                                     conversation.add_generation_prompt && !continues, fitted.own_texts},
                                    system_clock());
  rendered.first_turn += fitted.recast_system_bytes;
  fitted.texts_before_calls.insert_into(rendered, reply.format.calls.layout().trigger());
  if (continues) cut_at_continuation(rendered);
  reply.start =
      continues ? start_after(conversation.messages.back(), reply.format) : start_after(rendered, reply.format);
  // Some templates open a think block whatever they are told.
  if (!continues && reply.start == ReplyStart::thoughts && variables.value("enable_thinking", Json()) == false) {
    const ThinkTags& tags = *reply.format.think;
    rendered.text += tags.padding + tags.close + tags.after;
    reply.start = ReplyStart::answer;
  }

  if (!shapes.empty()) add_image_margins(rendered, *vision_, tokenizer_);
  std::vector<TokenAnchor> anchors;
  EncodeOptions options{conversation.add_special_tokens, rendered.from_request, &anchors};
  options.most_tokens = most_tokens;
  const TokenId placeholder = vision_ ? vision_->placeholder() : 0;
  if (vision_) options.reserved = {&placeholder, 1};
  ChatTokens chat{encode_opening_once(rendered.text, options)};
  std::vector<int> opening_images;
  if (vision_) opening_images = find_opening_images(fitted.opens_message, chat.tokens, vision_->placeholder());
  chat.offsets = find_chat_offsets(rendered, chat.tokens, anchors, tokenizer_, opening_images);
  if (!shapes.empty()) chat = expand_images(std::move(chat), shapes, *vision_, tokenizer_);
  return {std::move(chat), std::move(reply)};
}

void PromptBuilder::constrain(const Conversation& conversation, const Toolbox* tools, ChatPrompt& prompt) const {
  ReplySpec& reply = prompt.reply;
  const ReplyDemands demands = demands_of(conversation, tools);
  const bool rules_out_tools = tools != nullptr && demands.callable.size() < tools->tools().size();
  const bool is_strict = std::ranges::any_of(demands.callable, &Toolbox::Tool::strict);
  if (demands.must_call || demands.answer || rules_out_tools || is_strict) {
    reply.has_set_answer = demands.answer && !demands.must_call;
    std::string start = reply.has_set_answer ? answer_so_far(conversation, reply) : "";
    // Once a value has begun, neither thoughts nor calls can come.
    if (!start.empty()) reply.tools = nullptr;
    const grammar::Rule rule = start.empty() ? reply_rule(reply, demands) : *demands.answer;
    const auto compiled = start.empty() ? compiler_.compile(rule) : compiler_.compile_rest(rule, start, "messages");
    reply.checks = checks_of(compiled->validators(rule), conversation, demands, std::move(start));
    prompt.constraint = compiled;
  } else if (tools != nullptr && (reply.format.calls.is_plain() || conversation.guides_calls)) {
    // A model that was not trained on calls writes better ones under a grammar. Nothing was promised, so it may fail.
    try {
      prompt.constraint = compiler_.compile(reply_rule(reply, demands));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::bad_request) throw;
    }
  }
}

std::shared_ptr<const Constraint> PromptBuilder::constrain(const AnswerFormat& format, ReplySpec& reply) const {
  const grammar::Rule rule = rule_of(format);
  const auto compiled = compiler_.compile(rule);
  reply.has_set_answer = true;
  reply.checks = checks_of(compiled->validators(rule), {.answer_format = format}, {}, "");
  return compiled;
}

Digest PromptBuilder::digest() const {
  TaggedHasher hasher;
  if (format_.chat_template) hasher.add("template", format_.chat_template->source());
  if (format_.variables) hasher.add("variables", format_.variables->dump());
  return hasher.add("calls", format_.call_syntax_name).finish();
}

std::vector<TokenId> PromptBuilder::encode_opening_once(std::string_view text, EncodeOptions options) const {
  const std::size_t added = options.add_special_tokens ? opening_.size() : 0;
  // What is added may be taken away again.
  options.most_tokens += std::min(added, SIZE_MAX - options.most_tokens);
  std::vector<TokenId> tokens = tokenizer_.encode(text, options);
  if (added > 0 && tokens.size() > added && tokens[added] == opening_.front()) {
    tokens.erase(tokens.begin(), tokens.begin() + std::ssize(opening_));
    if (options.anchors != nullptr) {
      for (TokenAnchor& anchor : *options.anchors) anchor.token -= static_cast<int>(added);
    }
  }
  return tokens;
}

}  // namespace quire
