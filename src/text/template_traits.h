#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/chat_template.h"
#include "text/efforts.h"
#include "text/reply/format.h"
#include "text/tool_needs.h"

namespace quire {

/// The variable with which a template turns thinking on and off.
struct ThinkingSwitch {
  /// Null if the variable is then left undefined.
  Json value(bool thinks) const;

  std::string_view variable;
  std::string_view on;  ///< Both are JSON.
  std::string_view off;
};

/// What a chat template can render, and so how its model replies. It is found by rendering a few small chats.
struct TemplateTraits {
  /// `variables` are those of every chat. `image` is the spelling of the token that stands for one, if the model has
  /// vision. `syntax` overrides the one that is found.
  static TemplateTraits find(const ChatTemplate& chat_template, const Json* variables, const Tokenizer& tokenizer,
                             std::string_view image = {}, const std::optional<CallSyntax>& syntax = {});

  ReplyFormat format;
  Efforts efforts;
  std::optional<ThinkingSwitch> thinking_switch;
  bool has_unknown_syntax =
      false;  ///< It has tools or calls, but in no format that can be read. So the format is `plain`.

  /// Whether it puts something between the text parts of a message, by role. The system message is the first one.
  struct {
    bool system = false;
    bool user = false;
    bool assistant = false;
    bool tool = false;
  } separates_parts;

  bool needs_tool_list = false;    ///< It refuses a chat whose `tools` are none, but not one with an empty list.
  bool needs_parts = false;        ///< It loses a message's content unless that is a list of parts.
  bool needs_alternation = false;  ///< It refuses two user messages in a row.
  bool takes_system = true;
  bool takes_later_system = true;
  bool takes_empty_answer = true;

  bool takes_tools = false;            ///< It shows tools, and its model knows how to call them.
  bool takes_tools_in_system = false;  ///< It finds them in the system message, as the text of their JSON.
  ToolNeeds tool_needs;

  // With the `plain` format, the template renders neither calls nor results.
  bool needs_arguments_as_text = false;
  bool renders_calls = false;
  bool renders_parallel_calls = false;
  bool renders_results = false;
  bool renders_images_in_results = false;
  bool takes_user_after_result = true;
  bool puts_text_after_results = false;  ///< That of a message with calls.
  bool takes_thoughts_with_text = true;  ///< In one message with calls.

  std::string reasoning_field = "reasoning_content";  ///< Where it looks for a message's thoughts.
  bool needs_reasoning = false;                       ///< It refuses an assistant's message that has none.
  bool needs_thoughts_in_content = false;  ///< It drops a message's reasoning, but not a think block in its content.
  bool forgets_thoughts = false;           ///< It renders reasoning only after the last user message.
};

}  // namespace quire
