#pragma once

#include <memory>
#include <string>
#include <vector>

#include "chat/conversation.h"
#include "text/chat_template.h"
#include "text/reply/toolbox.h"
#include "text/template_traits.h"
#include "text/text_before_calls.h"

namespace quire {

/// A conversation as one template needs it.
struct TemplateChat {
  std::shared_ptr<const Json> messages;
  std::shared_ptr<const Json> tools;  ///< Or none.
  std::vector<OwnText> own_texts;
  TextsBeforeCalls texts_before_calls;

  /// For each of the conversation's images, whether its message now opens with it.
  std::vector<bool> opens_message;

  /// Of the system prompt, if the template takes none and so the user's first message opens with it.
  std::size_t recast_system_bytes = 0;
};

/// A message's text parts, each on a line of its own.
std::string joined_text(const Message& message);

/// Rewrites what the template would refuse or lose, and nothing else; docs/reference/chat-templates.md lists the
/// changes. Images keep their order. `tools` are the conversation's, if it has any. `ending` is added to the text of
/// the last message. Throws Error(bad_request).
TemplateChat fit_to_template(const Conversation& conversation, const Toolbox* tools, const TemplateTraits& traits,
                             std::string_view ending = {});

}  // namespace quire
