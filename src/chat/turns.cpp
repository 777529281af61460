#include "chat/turns.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"
#include "base/units.h"
#include "text/message_content.h"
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
  Role role = Role::user;
  MessageContent content;
  std::optional<std::string> name;
  std::optional<std::string> reasoning;
  std::vector<TurnCall> calls;
  std::optional<std::string> call_id;
  std::optional<std::string> tools;  ///< For a template that finds them in the system message.
  bool is_recast = false;            ///< It came with another role.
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

/// `images` are the message's own.
MessageContent content_of(const Message& message, std::span<const ImagePart> images) {
  MessageContent content;
  std::size_t done = 0;
  const auto add_text_up_to = [&](std::size_t end) {
    check_interrupts();
    content.add_part({message.content.substr(done, end - done)});
    done = end;
  };
  const auto add_up_to = [&](std::size_t end) {
    for (; !images.empty() && images.front().offset <= end; images = images.subspan(1)) {
      add_text_up_to(images.front().offset);
      content.add_image();
    }
    add_text_up_to(end);
  };
  for (const std::size_t start : message.part_starts) add_up_to(start);
  add_up_to(message.content.size());
  return content;
}

Turns turns_of(const Conversation& conversation, const ReplyFormat& format) {
  const bool needs_objects = format.calls.layout().shape != ArgumentShape::json;
  Turns turns;
  turns.reserve(conversation.messages.size());
  for (const Message& message : conversation.messages) {
    const auto images = std::ranges::equal_range(conversation.images, turns.size(), {}, &ImagePart::message);
    Turn turn{message.role, content_of(message, images), message.name, message.reasoning, {}, message.tool_call_id};
    for (const ToolCall& call : message.tool_calls) {
      check_interrupts();
      Json arguments = parsed_arguments(call.arguments.get());
      if (needs_objects && !arguments.is_object()) arguments = Json::object({{"arguments", std::move(arguments)}});
      turn.calls.push_back({call.id, call.name, std::move(arguments)});
    }
    turns.push_back(std::move(turn));
  }
  return turns;
}

/// Gives calls the ids that the template needs, and their results the same. Those without an id answer in order.
void fit_ids(Turns& turns, const CallSyntax& syntax) {
  const bool is_indexed = syntax.ids == CallIds::name_and_index;
  const auto shortened = [&](const std::string& id) {
    return is_indexed || syntax.takes_id(id) ? id : short_id_for(id);
  };
  int calls = 0;
  int unnamed = 0;
  std::map<std::string, std::string> renamed;
  std::span<const TurnCall> unanswered;
  for (Turn& turn : turns) {
    check_interrupts();
    int index = syntax.first_index(calls);
    calls += static_cast<int>(turn.calls.size());
    for (TurnCall& call : turn.calls) {
      check_interrupts();
      const std::string given = call.id ? *call.id : fmt::format("call {}", unnamed++);
      call.id = renamed[given] = is_indexed ? indexed_id(call.name, index++) : shortened(given);
    }
    if (turn.role != Role::tool) {
      unanswered = turn.calls;
      continue;
    }
    if (!turn.call_id) {
      turn.call_id = shortened(unanswered.empty() ? "" : *unanswered.front().id);
    } else {
      const auto found = renamed.find(*turn.call_id);
      turn.call_id = found != renamed.end() ? found->second : shortened(*turn.call_id);
    }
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
    check_interrupts();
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
    check_interrupts();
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
  check_interrupts();
  const ReplyFormat& format = traits.format;
  const bool has_thoughts = turn.reasoning && !turn.reasoning->empty();
  if (has_thoughts && traits.needs_thoughts_in_content && format.answer && turn.content.has_text()) {
    turn.content.prepend(MarkedText::of_markup(format.answer->open));
    turn.content.extend(MarkedText::of_markup(format.answer->close));
  }
  if (!turn.calls.empty() && !traits.renders_calls) {
    std::vector<WrittenCall> calls;
    calls.reserve(turn.calls.size());
    for (const TurnCall& call : turn.calls) calls.push_back({call.name, call.arguments});
    turn.content.append(format.calls.after_text, MessageContent(write_calls(format.calls.layout(), calls)));
    turn.calls.clear();
  }
  if (has_thoughts && traits.needs_thoughts_in_content) {
    const ThinkTags& tags = *format.think;
    MarkedText block;
    block.add_markup(tags.opening());
    block.add(tags.padding + *std::exchange(turn.reasoning, std::nullopt) + tags.padding);
    block.add_markup(tags.close + tags.after);
    turn.content.prepend(std::move(block));
  } else if (has_thoughts && !turn.calls.empty() && turn.content.has_text() && !traits.takes_thoughts_with_text) {
    *turn.reasoning += "\n" + turn.content.take_text().text;
  }
}

/// Each run of results becomes one message of the user's.
Turns with_results_as_user(Turns turns, const CallSyntax& syntax) {
  Turns out;
  bool follows_result = false;
  for (auto turn = turns.begin(); turn != turns.end(); ++turn) {
    check_interrupts();
    if (turn->role != Role::tool) {
      out.push_back(std::move(*turn));
      continue;
    }
    if (!follows_result) out.push_back({.is_recast = true});
    turn->content.prepend({std::string(kBeforeResult)});
    turn->content.extend({std::string(kAfterResult)});
    out.back().content.append("\n", std::move(turn->content));
    follows_result = turn + 1 != turns.end() && turn[1].role == Role::tool;
    if (!follows_result && syntax.is_plain()) out.back().content.extend({std::string(kAfterPlainResults)});
  }
  return out;
}

/// The images of each run of results move to a message of the user's that follows it.
Turns with_images_after_results(Turns turns) {
  Turns out;
  std::size_t images = 0;
  for (std::size_t at = 0; at < turns.size(); ++at) {
    check_interrupts();
    if (turns[at].role == Role::tool) images += turns[at].content.take_images();
    out.push_back(std::move(turns[at]));
    if (images > 0 && (at + 1 == turns.size() || turns[at + 1].role != Role::tool)) {
      out.push_back({.is_recast = true});
      for (; images > 0; --images) out.back().content.add_image();
    }
  }
  return out;
}

Turn& system_turn(Turns& turns) {
  if (turns.empty() || turns.front().role != Role::system) turns.insert(turns.begin(), {.role = Role::system});
  return turns.front();
}

std::string functions_as_text(const Json& given, const Toolbox& tools) {
  std::string text;
  for (const Toolbox::Tool& tool : tools.tools())
    text += (text.empty() ? "[" : ", ") + json_text(given[tool.index]["function"]);
  return text + "]";
}

std::size_t leading_system_bytes(const Turns& turns) {
  std::size_t bytes = 0;
  for (auto turn = turns.begin(); turn != turns.end() && turn->role == Role::system; ++turn) {
    bytes += MessageContent(turn->content).take_text().text.size();
  }
  return bytes;
}

Turns with_system_first(Turns turns, const TemplateTraits& traits) {
  Turns out;
  for (Turn& turn : turns) {
    check_interrupts();
    const Role before = out.empty() ? Role::user : out.back().role;
    if (turn.role != Role::system || (out.empty() && traits.takes_system)) {
      out.push_back(std::move(turn));
    } else if (before == Role::system || (before == Role::tool && traits.forgets_thoughts)) {
      // A new message of the user's would make the template rewrite every reply since the last one.
      out.back().content.append("\n\n", std::move(turn.content));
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
    check_interrupts();
    if (!out.empty()) {
      Turn& last = out.back();
      const bool may_join = turn.role == Role::user || (turn.role == Role::assistant && last.calls.empty());
      if (last.role == turn.role && may_join && (has_tools || last.is_recast || turn.is_recast)) {
        last.content.append("\n\n", std::move(turn.content));
        if (turn.reasoning)
          (last.reasoning ? last.reasoning->append("\n") : last.reasoning.emplace()) += *turn.reasoning;
        last.calls = std::move(turn.calls);
        last.is_recast = true;
        continue;
      }
      if (last.role == Role::tool && turn.role == Role::user && !traits.takes_user_after_result) {
        out.push_back({Role::assistant, MessageContent(MarkedText{traits.takes_empty_answer ? "" : " "})});
      }
    }
    out.push_back(std::move(turn));
  }
  return out;
}

Json template_call(TurnCall call, const TemplateTraits& traits) {
  check_interrupts();
  Json json;
  if (call.id) json["id"] = *call.id;
  json["type"] = "function";
  Json& function = json["function"];
  function["name"] = call.name;
  const bool as_text = traits.needs_arguments_as_text && !call.arguments.is_string();
  function["arguments"] = as_text ? Json(json_text(call.arguments)) : std::move(call.arguments);
  return json;
}

/// Templates test whether keys are defined, so what is absent or empty is left out.
Json template_message(Turn turn, Json content, const TemplateTraits& traits) {
  constexpr std::array kRoles{"system", "user", "assistant", "tool"};
  Json json;
  json["role"] = kRoles.at(static_cast<std::size_t>(turn.role));
  json["content"] = std::move(content);
  if (turn.name) json["name"] = *turn.name;
  if (turn.role == Role::assistant && traits.needs_reasoning && !turn.reasoning) turn.reasoning.emplace();
  if (turn.reasoning) json[traits.reasoning_field] = std::move(*turn.reasoning);
  if (turn.tools) json["tools"] = std::move(*turn.tools);
  if (turn.call_id) json["tool_call_id"] = *turn.call_id;
  for (TurnCall& call : turn.calls) json["tool_calls"].push_back(template_call(std::move(call), traits));
  return json;
}

/// Whether the template will keep the turn's text parts apart by itself.
bool leaves_parts_to_template(const Turn& turn, bool is_first, const TemplateTraits& traits) {
  const auto& separates = traits.separates_parts;
  const std::array by_role{separates.system && is_first, separates.user, separates.assistant && turn.calls.empty(),
                           separates.tool};
  // Markup counts as the template's own only in a string.
  return by_role.at(static_cast<std::size_t>(turn.role)) && turn.content.part_count() > 1 && !turn.content.has_markup();
}

TemplateChat template_chat(Turns turns, const TemplateTraits& traits) {
  const bool opens_each_call = traits.format.calls.layout().opening.empty();
  TemplateChat chat;
  Json messages = Json::array();
  for (Turn& turn : turns) {
    check_interrupts();
    if (traits.puts_text_after_results && !turn.calls.empty()) {
      chat.texts_before_calls.add(turn.content.take_text().text, opens_each_call ? turn.calls.size() : 1);
    }
    for (std::size_t image = 0; image < turn.content.image_count(); ++image) {
      chat.opens_message.push_back(image == 0 && turn.content.opens_with_image());
    }
    Json content;
    const bool as_they_are = leaves_parts_to_template(turn, messages.empty(), traits);
    if (as_they_are || traits.needs_parts || turn.content.image_count() > 0) {
      content = turn.content.as_list(as_they_are);
    } else {
      MarkedText text = turn.content.take_text();
      for (const ByteRange& own : text.own) chat.own_texts.push_back({messages.size(), own});
      content = std::move(text.text);
    }
    messages.push_back(template_message(std::move(turn), std::move(content), traits));
  }
  chat.messages = std::make_shared<const Json>(std::move(messages));
  return chat;
}

std::shared_ptr<const Json> with_needs_met(Json tools, const ToolNeeds& needs) {
  needs.fill_in(tools);
  return std::make_shared<const Json>(std::move(tools));
}

}  // namespace

std::string joined_text(const Message& message) {
  return content_of(message, {}).take_text().text;
}

TemplateChat fit_to_template(const Conversation& conversation, const Toolbox* tools, const TemplateTraits& traits,
                             std::string_view ending) {
  limit_arguments(conversation);
  Turns turns = turns_of(conversation, traits.format);
  if (!turns.empty()) turns.back().content.extend({std::string(ending)});
  const CallSyntax& syntax = traits.format.calls;
  if (syntax.ids != CallIds::any) fit_ids(turns, syntax);
  if (traits.renders_calls && !traits.renders_parallel_calls) turns = with_single_calls(std::move(turns));
  for (Turn& turn : turns) fit_reply(turn, traits);
  if (!traits.renders_results) turns = with_results_as_user(std::move(turns), syntax);
  if (!traits.renders_images_in_results) turns = with_images_after_results(std::move(turns));
  if (tools != nullptr && !traits.takes_tools) {
    system_turn(turns).content.append("\n\n", MessageContent(describe_tools(syntax, *tools)));
  } else if (tools != nullptr && traits.takes_tools_in_system) {
    system_turn(turns).tools = functions_as_text(*conversation.tools, *tools);
  }
  const std::size_t recast_system_bytes = traits.takes_system ? 0 : leading_system_bytes(turns);
  if (!traits.takes_later_system) turns = with_system_first(std::move(turns), traits);
  if (traits.needs_alternation) turns = alternating(std::move(turns), traits, tools != nullptr);

  TemplateChat chat = template_chat(std::move(turns), traits);
  chat.recast_system_bytes = recast_system_bytes;
  if (tools == nullptr || traits.takes_tools) chat.tools = conversation.tools;
  if (tools != nullptr && chat.tools && traits.tool_needs != ToolNeeds())
    chat.tools = with_needs_met(*chat.tools, traits.tool_needs);
  if (!chat.tools && traits.needs_tool_list) chat.tools = std::make_shared<const Json>(Json::array());
  return chat;
}

}  // namespace quire
