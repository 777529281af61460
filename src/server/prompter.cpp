#include "server/prompter.h"

#include <algorithm>
#include <array>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/units.h"
#include "text/picture_tokens.h"

namespace quire {
namespace {

/// Arguments are JSON inside strings, where the body's limit on values does not reach.
void limit_arguments(const Conversation& conversation) {
  constexpr std::size_t kMaxBytes = std::size_t{16} << 20;
  std::size_t bytes = 0;
  for (const Message& message : conversation.messages) {
    for (const ToolCall& call : message.tool_calls) {
      if (call.arguments && call.arguments->is_string()) bytes += call.arguments->get_ref<const std::string&>().size();
    }
  }
  if (bytes > kMaxBytes) fail_field("messages", "holds more than {} of tool calls' arguments", format_size(kMaxBytes));
}

/// Templates expect an object. A model may have written arguments that are not one, and those go back as they came.
Json template_arguments(const Json* arguments) {
  if (arguments == nullptr) return Json::object();
  if (!arguments->is_string()) return *arguments;
  const auto& text = arguments->get_ref<const std::string&>();
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) return Json::object();
  try {
    Json parsed = parse_json(text, "arguments", ErrorKind::bad_request);
    return parsed.is_object() ? std::move(parsed) : Json(text);
  } catch (const Error&) {
    return text;
  }
}

Json template_call(const ToolCall& call) {
  Json json;
  if (call.id) json["id"] = *call.id;
  json["type"] = "function";
  Json& function = json["function"];
  function["name"] = call.name;
  function["arguments"] = template_arguments(call.arguments.get());
  return json;
}

Json template_parts(std::string_view text, std::span<const PicturePart> pictures) {
  Json parts = Json::array();
  const auto add = [&parts](const char* type) -> Json& {
    Json& part = parts.emplace_back();
    part["type"] = type;
    return part;
  };
  std::size_t done = 0;
  for (const PicturePart& picture : pictures) {
    if (picture.offset > done) add("text")["text"] = text.substr(done, picture.offset - done);
    add("image");
    done = picture.offset;
  }
  if (done < text.size() || pictures.empty()) add("text")["text"] = text.substr(done);
  return parts;
}

/// Templates test whether keys are defined, so what is absent or empty is left out.
Json template_message(const Message& message, Json content) {
  constexpr std::array kRoles{"system", "user", "assistant", "tool"};
  Json json;
  json["role"] = kRoles.at(static_cast<std::size_t>(message.role));
  json["content"] = std::move(content);
  if (message.name) json["name"] = *message.name;
  if (message.reasoning) json["reasoning_content"] = *message.reasoning;
  if (message.tool_call_id) json["tool_call_id"] = *message.tool_call_id;
  for (const ToolCall& call : message.tool_calls) json["tool_calls"].push_back(template_call(call));
  return json;
}

Json template_messages(const Conversation& conversation, bool needs_parts) {
  Json messages = Json::array();
  for (const Message& message : conversation.messages) {
    const auto pictures = std::ranges::equal_range(conversation.pictures, messages.size(), {}, &PicturePart::message);
    const bool as_parts = needs_parts || !pictures.empty();
    messages.push_back(
        template_message(message, as_parts ? template_parts(message.content, pictures) : Json(message.content)));
  }
  return messages;
}

bool keeps_text(const ChatTemplate& chat_template, bool as_parts) {
  const Conversation probe{{{Role::user, "0 is a probe"}}};
  try {
    const RenderedText rendered = chat_template.render({template_messages(probe, as_parts)}, system_clock());
    return rendered.text.find(probe.messages.front().content) != std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

/// The indices of the placeholders of the pictures with which messages open. Throws unless each picture has one.
std::vector<int> find_opening_pictures(std::span<const PicturePart> pictures, std::span<const TokenId> tokens,
                                       TokenId placeholder) {
  if (const auto places = std::ranges::count(tokens, placeholder); places != std::ssize(pictures)) {
    fail_field("messages",
               "holds {} image(s), but the chat template makes a place for {}; it may take images only from the user",
               pictures.size(), places);
  }
  std::vector<int> opening;
  auto place = tokens.begin();
  for (std::size_t at = 0; at < pictures.size(); ++at, ++place) {
    place = std::find(place, tokens.end(), placeholder);
    const bool is_first = at == 0 || pictures[at - 1].message != pictures[at].message;
    if (is_first && pictures[at].offset == 0) opening.push_back(static_cast<int>(place - tokens.begin()));
  }
  return opening;
}

Json with_defaults(const Json* variables, const Json& defaults) {
  Json merged = variables != nullptr ? *variables : Json::object();
  for (const auto& [name, value] : defaults.get_ref<const Json::object_t&>()) merged.emplace(name, Json(value));
  return merged;
}

}  // namespace

ChatFormat ChatFormat::load(const std::filesystem::path& folder, const TemplateOptions& options) {
  Json variables = parse_json(options.variables, "--chat-template-kwargs", ErrorKind::bad_setting);
  if (!variables.is_object()) {
    fail(ErrorKind::bad_setting,
         R"(--chat-template-kwargs must be a JSON object, such as {{"enable_thinking": false}})");
  }
  return {ChatTemplate::load(folder, options.file), std::make_shared<const Json>(std::move(variables))};
}

Prompter::Prompter(Tokenizer tokenizer, ChatFormat format, std::optional<Vision> vision)
    : tokenizer_(std::move(tokenizer)), format_(std::move(format)), vision_(std::move(vision)) {
  if (const auto& chat = format_.chat_template) needs_parts_ = !keeps_text(*chat, false) && keeps_text(*chat, true);
  const std::vector<TokenId> bare = tokenizer_.encode("a");
  const std::vector<TokenId> wrapped = tokenizer_.encode("a", {.add_special_tokens = true});
  opening_.assign(wrapped.begin(), std::ranges::search(wrapped, bare).begin());
}

std::vector<TokenId> Prompter::encode(std::string_view text, bool add_special_tokens) const {
  return encode_opening_once(text, {.add_special_tokens = add_special_tokens});
}

ChatTokens Prompter::encode(const Conversation& conversation, std::span<const PictureShape> shapes) const {
  check(shapes.size() == conversation.pictures.size() && (vision_ || shapes.empty()), "each picture has a shape");
  if (!format_.chat_template) {
    fail_field("messages", "needs a chat template, and this model has none: give one with --chat-template FILE");
  }
  limit_arguments(conversation);
  const Json messages = template_messages(conversation, needs_parts_);
  const Json variables = with_defaults(conversation.variables.get(), *format_.variables);
  const RenderedText rendered = format_.chat_template->render(
      {messages, conversation.tools.get(), &variables, conversation.add_generation_prompt}, system_clock());
  std::vector<TokenAnchor> anchors;
  EncodeOptions options{conversation.add_special_tokens, rendered.from_request, &anchors};
  if (vision_) options.reserved = vision_->token;
  ChatTokens chat{encode_opening_once(rendered.text, options)};
  std::vector<int> opening_pictures;
  if (vision_) opening_pictures = find_opening_pictures(conversation.pictures, chat.tokens, vision_->token);
  chat.offsets = find_chat_offsets(rendered, chat.tokens, anchors, tokenizer_, opening_pictures);
  if (shapes.empty()) return chat;
  return expand_pictures(std::move(chat), shapes, *vision_, tokenizer_);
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
