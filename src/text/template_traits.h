#pragma once

#include <optional>
#include <string_view>

#include "text/chat_template.h"
#include "text/efforts.h"
#include "text/reply/format.h"

namespace quire {

/// What a chat template can render, and so how its model replies. It is found by rendering a few small chats.
struct TemplateTraits {
  /// `variables` are those of every chat. `image` is the spelling of the token that stands for one, if the model has
  /// vision. `syntax` overrides the one that is found.
  static TemplateTraits find(const ChatTemplate& chat_template, const Json* variables, const Tokenizer& tokenizer,
                             std::string_view image = {}, std::optional<CallSyntax> syntax = {});

  ReplyFormat format;
  Efforts efforts;
  bool has_unknown_syntax = false;  ///< It has tools or calls, but in no known format. So the format is `plain`.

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

  bool takes_tools = false;  ///< It shows tools, and its model knows how to call them. Those below depend on this.
  bool needs_descriptions = false;
  bool renders_calls = false;
  bool renders_parallel_calls = false;
  bool renders_results = false;
  bool renders_images_in_results = false;
  bool takes_user_after_result = true;
  bool puts_text_after_results = false;  ///< That of a message with calls.
  bool takes_thoughts_with_text = true;  ///< In one message with calls.

  bool needs_thoughts_in_content = false;  ///< It drops a message's reasoning, but not a think block in its content.
  bool forgets_thoughts = false;           ///< It renders reasoning only after the last user message.
};

}  // namespace quire
