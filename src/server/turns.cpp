#include "server/turns.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/units.h"
#include "text/reply/call_text.h"

namespace quire {
namespace {

struct TurnCall {
  std::optional<std::string> id;
  std::string name;
  Json arguments;
};

/// A message while it is being rewritten.
struct Turn {
  void append(std::string_view separator, const Turn& other) {
    if (!content.text.empty() && !other.content.text.empty()) content.add(separator);
    for (const std::size_t offset : other.pictures) pictures.push_back(content.text.size() + offset);
    content.add(other.content);
  }

  void prepend(MarkedText text) {
    Turn whole{.content = std::move(text)};
    whole.append("", *this);
    content = std::move(whole.content);
    pictures = std::move(whole.pictures);
  }

  Role role = Role::user;
  MarkedText content;
  std::vector<std::size_t> pictures;  ///< Their offsets in the content.
  std::optional<std::string> name;
  std::optional<std::string> reasoning;
  std::vector<TurnCall> calls;
  std::optional<std::string> call_id;
  bool is_recast = false;  ///< It came with another role.
};

using Turns = std::vector<Turn>;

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
Json parsed_arguments(const Json* arguments) {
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

Turns turns_of(const Conversation& conversation, const ReplyFormat& format) {
  const bool needs_objects = !layout_of(format).has_json_arguments();
  Turns turns;
  for (const Message& message : conversation.messages) {
    Turn turn{message.role, {message.content}, {}, message.name, message.reasoning, {}, message.tool_call_id};
    for (const ToolCall& call : message.tool_calls) {
      Json arguments = parsed_arguments(call.arguments.get());
      if (needs_objects && !arguments.is_object()) arguments = Json::object({{"arguments", std::move(arguments)}});
      turn.calls.push_back({call.id, call.name, std::move(arguments)});
    }
    turns.push_back(std::move(turn));
  }
  for (const PicturePart& picture : conversation.pictures) turns[picture.message].pictures.push_back(picture.offset);
  return turns;
}

/// Results that have no id answer the calls in order.
void give_mistral_ids(Turns& turns) {
  const auto fitted = [](const std::string& id) { return is_mistral_id(id) ? id : mistral_id_for(id); };
  int calls = 0;
  std::span<const TurnCall> unanswered;
  for (Turn& turn : turns) {
    for (TurnCall& call : turn.calls) call.id = fitted(call.id.value_or(fmt::format("call {}", calls++)));
    if (turn.role != Role::tool) {
      unanswered = turn.calls;
      continue;
    }
    turn.call_id = fitted(turn.call_id.value_or(unanswered.empty() ? "" : *unanswered.front().id));
    if (!unanswered.empty()) unanswered = unanswered.subspan(1);
  }
}

/// Turns a message of several calls, and its `results`, into one message for each call, followed by its result.
void split_calls(Turn turn, std::span<Turn> results, Turns& out) {
  std::vector<TurnCall> calls = std::exchange(turn.calls, {});
  std::multimap<std::string, std::size_t> by_id;
  for (std::size_t at = 0; at < calls.size(); ++at) by_id.emplace(calls[at].id.value_or(""), at);
  std::vector<bool> placed(calls.size());
  std::size_t first_unplaced = 0;
  const auto place = [&](std::size_t at) {
    turn.calls.push_back(std::move(calls[at]));
    out.push_back(std::exchange(turn, {.role = Role::assistant}));
    placed[at] = true;
    while (first_unplaced < calls.size() && placed[first_unplaced]) ++first_unplaced;
  };
  for (Turn& result : results) {
    const auto found = by_id.find(result.call_id.value_or(""));
    if (found != by_id.end() && !placed[found->second]) {
      place(found->second);
    } else if (first_unplaced < calls.size()) {
      place(first_unplaced);
    }
    out.push_back(std::move(result));
  }
  while (first_unplaced < calls.size()) place(first_unplaced);
}

Turns with_single_calls(Turns turns) {
  Turns out;
  for (auto turn = turns.begin(); turn != turns.end();) {
    const auto next = std::find_if(turn + 1, turns.end(), [](const Turn& later) { return later.role != Role::tool; });
    if (turn->calls.size() > 1) {
      split_calls(std::move(*turn), {turn + 1, next}, out);
    } else {
      std::move(turn, next, std::back_inserter(out));
    }
    turn = next;
  }
  return out;
}

void fit_reply(Turn& turn, const TemplateTraits& traits) {
  const ReplyFormat& format = traits.format;
  const bool has_thoughts = turn.reasoning && !turn.reasoning->empty();
  if (!turn.calls.empty() && !traits.renders_calls) {
    std::vector<WrittenCall> calls;
    calls.reserve(turn.calls.size());
    for (const TurnCall& call : turn.calls) calls.push_back({call.name, call.arguments});
    turn.append(format.before_calls(), {.content = write_calls(format, calls)});
    turn.calls.clear();
  }
  if (has_thoughts && traits.needs_thoughts_in_content) {
    const ThinkTags& tags = *format.think;
    MarkedText block;
    block.add_markup(tags.open);
    block.add(tags.padding + *std::exchange(turn.reasoning, std::nullopt) + tags.padding);
    block.add_markup(tags.close + tags.after);
    turn.prepend(std::move(block));
  } else if (has_thoughts && !turn.calls.empty() && !turn.content.text.empty() && !traits.takes_thoughts_with_text) {
    std::ranges::fill(turn.pictures, 0);
    *turn.reasoning += "\n" + std::exchange(turn.content, {}).text;
  }
}

/// Each run of results becomes one message of the user's.
Turns with_results_as_user(Turns turns, CallSyntax syntax) {
  Turns out;
  bool follows_result = false;
  for (auto turn = turns.begin(); turn != turns.end(); ++turn) {
    if (turn->role != Role::tool) {
      out.push_back(std::move(*turn));
      continue;
    }
    if (!follows_result) out.push_back({.is_recast = true});
    turn->prepend({std::string(kBeforeResult)});
    turn->content.add(kAfterResult);
    out.back().append("\n", *turn);
    follows_result = turn + 1 != turns.end() && turn[1].role == Role::tool;
    if (!follows_result && syntax == CallSyntax::plain) out.back().content.add(kAfterPlainResults);
  }
  return out;
}

/// The pictures of each run of results move to a message of the user's that follows it.
Turns with_pictures_after_results(Turns turns) {
  Turns out;
  std::size_t pictures = 0;
  for (std::size_t at = 0; at < turns.size(); ++at) {
    if (turns[at].role == Role::tool) pictures += std::exchange(turns[at].pictures, {}).size();
    out.push_back(std::move(turns[at]));
    if (pictures > 0 && (at + 1 == turns.size() || turns[at + 1].role != Role::tool)) {
      out.push_back({.pictures = std::vector<std::size_t>(std::exchange(pictures, 0), 0), .is_recast = true});
    }
  }
  return out;
}

void add_description(Turns& turns, MarkedText description) {
  if (turns.empty() || turns.front().role != Role::system) turns.insert(turns.begin(), {.role = Role::system});
  turns.front().append("\n\n", {.content = std::move(description)});
}

Turns with_system_first(Turns turns, const TemplateTraits& traits) {
  Turns out;
  for (Turn& turn : turns) {
    const Role before = out.empty() ? Role::user : out.back().role;
    if (turn.role != Role::system || (out.empty() && traits.takes_system)) {
      out.push_back(std::move(turn));
    } else if (before == Role::system || (before == Role::tool && traits.forgets_thoughts)) {
      // A new message of the user's would make the template rewrite every reply since the last one.
      out.back().append("\n\n", turn);
    } else {
      turn.role = Role::user;
      turn.is_recast = true;
      out.push_back(std::move(turn));
    }
  }
  return out;
}

/// A chat without tools that breaks the template's rule by itself still gets the template's error.
Turns alternating(Turns turns, const TemplateTraits& traits, bool has_tools) {
  Turns out;
  for (Turn& turn : turns) {
    if (!out.empty()) {
      Turn& last = out.back();
      const bool may_join = turn.role == Role::user || (turn.role == Role::assistant && last.calls.empty());
      if (last.role == turn.role && may_join && (has_tools || last.is_recast || turn.is_recast)) {
        last.append("\n\n", turn);
        last.calls = std::move(turn.calls);
        last.is_recast = true;
        continue;
      }
      if (last.role == Role::tool && turn.role == Role::user && !traits.takes_user_after_result) {
        out.push_back({.role = Role::assistant});
      }
    }
    out.push_back(std::move(turn));
  }
  return out;
}

Json template_parts(std::string_view text, std::span<const std::size_t> pictures) {
  Json parts = Json::array();
  const auto add = [&parts](const char* type) -> Json& {
    Json& part = parts.emplace_back();
    part["type"] = type;
    return part;
  };
  std::size_t done = 0;
  for (const std::size_t offset : pictures) {
    if (offset > done) add("text")["text"] = text.substr(done, offset - done);
    add("image");
    done = offset;
  }
  if (done < text.size() || pictures.empty()) add("text")["text"] = text.substr(done);
  return parts;
}

Json template_call(TurnCall call) {
  Json json;
  if (call.id) json["id"] = *call.id;
  json["type"] = "function";
  Json& function = json["function"];
  function["name"] = call.name;
  function["arguments"] = std::move(call.arguments);
  return json;
}

/// Templates test whether keys are defined, so what is absent or empty is left out.
Json template_message(Turn turn, bool as_parts) {
  constexpr std::array kRoles{"system", "user", "assistant", "tool"};
  Json json;
  json["role"] = kRoles.at(static_cast<std::size_t>(turn.role));
  json["content"] = as_parts ? template_parts(turn.content.text, turn.pictures) : Json(std::move(turn.content.text));
  if (turn.name) json["name"] = *turn.name;
  if (turn.reasoning) json["reasoning_content"] = std::move(*turn.reasoning);
  if (turn.call_id) json["tool_call_id"] = *turn.call_id;
  for (TurnCall& call : turn.calls) json["tool_calls"].push_back(template_call(std::move(call)));
  return json;
}

/// GPT-OSS's template adds a description, and the default of a parameter with alternatives, to a string.
std::shared_ptr<const Json> with_descriptions(const Json& given, const Toolbox& tools) {
  Json fitted = given;
  for (const Toolbox::Tool& tool : tools.tools()) {
    Json& function = fitted[tool.index]["function"];
    function["description"] = tool.description;
    if (tool.parameters == nullptr || !tool.parameters->contains("properties")) continue;
    for (Json& property : function["parameters"]["properties"]) {
      const bool has_alternatives = property.contains("enum") || property.contains("oneOf");
      if (has_alternatives && property.contains("default") && !property["default"].is_string()) {
        property["default"] = property["default"].dump();
      }
    }
  }
  return std::make_shared<const Json>(std::move(fitted));
}

}  // namespace

TemplateChat fit_to_template(const Conversation& conversation, const Toolbox* tools, const TemplateTraits& traits,
                             std::string_view ending) {
  limit_arguments(conversation);
  Turns turns = turns_of(conversation, traits.format);
  if (!turns.empty()) turns.back().content.add(ending);
  if (traits.format.is_mistral()) give_mistral_ids(turns);
  if (traits.renders_calls && !traits.renders_parallel_calls) turns = with_single_calls(std::move(turns));
  for (Turn& turn : turns) fit_reply(turn, traits);
  if (!traits.renders_results) turns = with_results_as_user(std::move(turns), traits.format.syntax);
  if (!traits.renders_pictures_in_results) turns = with_pictures_after_results(std::move(turns));
  if (tools != nullptr && !traits.takes_tools) add_description(turns, describe_tools(traits.format, *tools));
  if (!traits.takes_later_system) turns = with_system_first(std::move(turns), traits);
  if (traits.needs_alternation) turns = alternating(std::move(turns), traits, tools != nullptr);

  TemplateChat chat;
  Json messages = Json::array();
  for (Turn& turn : turns) {
    for (const std::size_t& offset : turn.pictures) {
      chat.opens_message.push_back(offset == 0 && &offset == turn.pictures.data());
    }
    const bool as_parts = traits.needs_parts || !turn.pictures.empty();
    if (!as_parts) {
      for (const ByteRange& own : turn.content.own) chat.own_texts.push_back({messages.size(), own});
    }
    messages.push_back(template_message(std::move(turn), as_parts));
  }
  chat.messages = std::make_shared<const Json>(std::move(messages));
  if (tools == nullptr || traits.takes_tools) chat.tools = conversation.tools;
  if (tools != nullptr && traits.needs_descriptions) chat.tools = with_descriptions(*conversation.tools, *tools);
  return chat;
}

}  // namespace quire
