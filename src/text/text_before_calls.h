#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat_template.h"

namespace quire {

/// What a model said before its calls, where the template would show that only after their results and end the turn
/// there. Such texts are kept from the template, and put in their places afterwards.
class TextsBeforeCalls {
 public:
  /// Takes the chat's next message that has calls. It is rendered with `openings` markers that open a call.
  void add(std::string text, std::size_t openings);

  /// The texts count as the request's. Throws Error(bad_request) if the template has left out a call.
  void insert_into(RenderedText& chat, std::string_view opening) const;

 private:
  struct Text {
    std::string text;
    std::size_t opening = 0;  ///< The one that it stands before.
  };

  std::vector<Text> texts_;
  std::size_t openings_ = 0;
};

}  // namespace quire
