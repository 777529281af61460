#include "server/prompter.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "server/turns.h"
#include "text/picture_tokens.h"
#include "text/reply/rules.h"

namespace quire {
namespace {

/// Follows the text of a message that is to be continued. Its last space shows whether the template trims.
constexpr std::string_view kContinuation = "QUIRE_CONTINUES_HERE ";

std::string_view without_final_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

/// The indices of the placeholders of the pictures with which messages open. Throws unless each picture has one.
std::vector<int> find_opening_pictures(const std::vector<bool>& opens_message, std::span<const TokenId> tokens,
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
Json template_variables(const Conversation& conversation, const Json& defaults, const ReplyFormat& format) {
  Json variables = conversation.variables ? *conversation.variables : Json::object();
  const ThinkingOptions& thinking = conversation.thinking;
  if (thinking.enabled || thinking.effort) variables.emplace("enable_thinking", thinking.enabled.value_or(true));
  if (thinking.effort) variables.emplace("reasoning_effort", *thinking.effort);
  for (const auto& [name, value] : defaults.get_ref<const Json::object_t&>()) variables.emplace(name, Json(value));
  // GPT-OSS always thinks.
  if (format.syntax == CallSyntax::harmony && variables.value("enable_thinking", Json()) == false) {
    variables.emplace("reasoning_effort", "low");
  }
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
  if (!format.think) return ReplyStart::turn;
  const std::size_t own = chat.from_request.empty() ? 0 : chat.from_request.back().end;
  const std::string_view ending = without_final_space(std::string_view(chat.text).substr(own));
  if (ending.ends_with(format.think->open)) return ReplyStart::thoughts;
  return ending.ends_with(format.think->close) ? ReplyStart::answer : ReplyStart::turn;
}

std::shared_ptr<const Toolbox> toolbox_of(const Conversation& conversation) {
  if (!conversation.tools) return nullptr;
  auto tools = std::make_shared<const Toolbox>(conversation.tools);
  return tools->tools().empty() ? nullptr : tools;
}

std::shared_ptr<const std::set<std::string>> call_ids(const Conversation& conversation) {
  auto ids = std::make_shared<std::set<std::string>>();
  for (const Message& message : conversation.messages) {
    for (const ToolCall& call : message.tool_calls) ids->insert(call.id.value_or(""));
  }
  return ids;
}

ReplyDemands demands_of(const Conversation& conversation, const Toolbox* tools) {
  const ToolChoice& choice = conversation.tool_choice;
  ReplyDemands demands{.must_call = choice.mode == ToolChoice::Mode::required};
  if (tools != nullptr && choice.mode != ToolChoice::Mode::none) {
    const std::set<std::string> allowed(choice.allowed.begin(), choice.allowed.end());
    for (const Toolbox::Tool& tool : tools->tools()) {
      if (allowed.empty() || allowed.contains(tool.name)) demands.callable.push_back(&tool);
    }
  }
  if (demands.must_call && demands.callable.empty()) fail_field("tool_choice", "requires a call, but allows no tool");
  if (const std::optional<AnswerFormat>& answer = conversation.answer_format) {
    const grammar::SchemaOptions options{answer->field, answer->strict};
    demands.answer =
        answer->schema ? grammar::json_value(*answer->schema, options) : grammar::json_object(Json(true), options);
  }
  return demands;
}

}  // namespace

ChatFormat ChatFormat::load(const std::filesystem::path& folder, const TemplateOptions& options) {
  Json variables = parse_json(options.variables, "--chat-template-kwargs", ErrorKind::bad_setting);
  if (!variables.is_object()) {
    fail(ErrorKind::bad_setting,
         R"(--chat-template-kwargs must be a JSON object, such as {{"enable_thinking": false}})");
  }
  ChatFormat format{ChatTemplate::load(folder, options.file), std::make_shared<const Json>(std::move(variables))};
  if (options.tool_call_parser.value_or("auto") != "auto") {
    format.call_syntax = call_syntax_named(*options.tool_call_parser);
  }
  return format;
}

Prompt ChatPrompt::open(GenerationOptions& options) && {
  apply(options.request);
  options.reply = std::move(reply);
  return {std::move(tokens), std::move(offsets)};
}

void ChatPrompt::apply(Request& request) const {
  request.constraint = constraint;
  if (!request.ignore_eos) request.stop_tokens.insert(request.stop_tokens.end(), end_tokens.begin(), end_tokens.end());
}

Prompter::Prompter(Tokenizer tokenizer, ChatFormat format, std::optional<Vision> vision)
    : tokenizer_(std::move(tokenizer)), format_(std::move(format)), vision_(std::move(vision)), compiler_(tokenizer_) {
  if (format_.chat_template) {
    traits_ = TemplateTraits::find(*format_.chat_template, format_.variables.get(), tokenizer_,
                                   vision_ ? tokenizer_.bytes(vision_->token) : "", format_.call_syntax);
  }
  if (traits_.has_unknown_syntax) {
    log::warning(
        "the chat template writes tool calls in an unknown format, so they may come back as text: choose one "
        "with --tool-call-parser; 'plain' suits any model");
  }
  const std::vector<TokenId> bare = tokenizer_.encode("a");
  const std::vector<TokenId> wrapped = tokenizer_.encode("a", {.add_special_tokens = true});
  opening_.assign(wrapped.begin(), std::ranges::search(wrapped, bare).begin());
}

std::vector<TokenId> Prompter::encode(std::string_view text, bool add_special_tokens,
                                      std::size_t /*most_tokens*/) const {
  return encode_opening_once(text, {.add_special_tokens = add_special_tokens});
}

ChatTokens Prompter::encode(const Conversation& conversation, std::span<const PictureShape> shapes) const {
  ChatPrompt prompt = render(conversation, shapes);
  return {std::move(prompt.tokens), std::move(prompt.offsets)};
}

ChatPrompt Prompter::prepare(const Conversation& conversation, std::span<const PictureShape> shapes,
                             std::size_t /*most_tokens*/) const {
  ChatPrompt prompt = render(conversation, shapes);
  ReplySpec& reply = prompt.reply;
  reply.single_call = !conversation.tool_choice.parallel;
  if (reply.format.is_mistral()) reply.used_ids = call_ids(conversation);
  prompt.end_tokens = reply.format.end_tokens(tokenizer_);
  prompt.constraint = constrain(conversation, reply);
  if (conversation.tool_choice.mode == ToolChoice::Mode::none) reply.tools = nullptr;
  if (const std::optional<int>& tokens = conversation.thinking.budget) {
    if (std::optional<ThinkingBudget> budget = thinking_budget(reply, *tokens)) {
      prompt.constraint = limit_thinking(tokenizer_, std::move(*budget), std::move(prompt.constraint));
    }
  }
  return prompt;
}

ChatPrompt Prompter::render(const Conversation& conversation, std::span<const PictureShape> shapes) const {
  check(shapes.size() == conversation.pictures.size() && (vision_ || shapes.empty()), "each picture has a shape");
  if (!format_.chat_template) {
    fail_field("messages", "needs a chat template, and this model has none: give one with --chat-template FILE");
  }
  const bool continues = conversation.continue_final_message;
  if (continues) check_continuable(conversation);
  ReplySpec reply{.format = traits_.format, .tools = toolbox_of(conversation)};
  const TemplateChat fitted = fit_to_template(conversation, reply.tools.get(), traits_, continues ? kContinuation : "");
  const Json variables = template_variables(conversation, *format_.variables, reply.format);
  RenderedText rendered =
      format_.chat_template->render({*fitted.messages, fitted.tools.get(), &variables,
                                     conversation.add_generation_prompt && !continues, fitted.own_texts},
                                    system_clock());
  if (continues) cut_at_continuation(rendered);
  reply.start =
      continues ? start_after(conversation.messages.back(), reply.format) : start_after(rendered, reply.format);
  // Some templates open a think block whatever they are told.
  if (!continues && reply.start == ReplyStart::thoughts && variables.value("enable_thinking", Json()) == false) {
    const ThinkTags& tags = *reply.format.think;
    rendered.text += tags.padding + tags.close + tags.after;
    reply.start = ReplyStart::answer;
  }

  std::vector<TokenAnchor> anchors;
  EncodeOptions options{conversation.add_special_tokens, rendered.from_request, &anchors};
  if (vision_) options.reserved = vision_->token;
  ChatTokens chat{encode_opening_once(rendered.text, options)};
  std::vector<int> opening_pictures;
  if (vision_) opening_pictures = find_opening_pictures(fitted.opens_message, chat.tokens, vision_->token);
  chat.offsets = find_chat_offsets(rendered, chat.tokens, anchors, tokenizer_, opening_pictures);
  if (!shapes.empty()) chat = expand_pictures(std::move(chat), shapes, *vision_, tokenizer_);
  return {std::move(chat), std::move(reply)};
}

std::shared_ptr<const Constraint> Prompter::constrain(const Conversation& conversation, const ReplySpec& reply) const {
  const ReplyDemands demands = demands_of(conversation, reply.tools.get());
  const bool rules_out_tools = reply.tools && demands.callable.size() < reply.tools->tools().size();
  const bool is_strict = std::ranges::any_of(demands.callable, &Toolbox::Tool::strict);
  if (demands.must_call || demands.answer || rules_out_tools || is_strict) {
    return compiler_.compile(reply_rule(reply, demands));
  }
  if (!reply.tools || reply.format.syntax != CallSyntax::plain) return nullptr;
  // A model that was not trained on calls writes better ones under a grammar. Nobody asked for it, so it may fail.
  try {
    return compiler_.compile(reply_rule(reply, demands));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_request) throw;
    return nullptr;
  }
}

std::vector<TokenId> Prompter::encode_opening_once(std::string_view text, const EncodeOptions& options) const {
  std::vector<TokenId> tokens = tokenizer_.encode(text, options);
  const std::size_t added = options.add_special_tokens ? opening_.size() : 0;
  if (added > 0 && tokens.size() > added && tokens[added] == opening_.front()) {
    tokens.erase(tokens.begin(), tokens.begin() + std::ssize(opening_));
    if (options.anchors != nullptr) {
      for (TokenAnchor& anchor : *options.anchors) anchor.token -= static_cast<int>(added);
    }
  }
  return tokens;
}

}  // namespace quire
