#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "text/tokenizer.h"

namespace quire {

struct DetokenizerOptions {
  bool skip_special = false;
  bool continues_text = false;  ///< Leaves out what the decoder does only at the start of a text.
};

/// Decodes token by token. Text is settled, as valid UTF-8, once no later token can change it.
class Detokenizer {
 public:
  Detokenizer(Tokenizer tokenizer, DetokenizerOptions options);

  /// Both append what they settle to `text`.
  void push(TokenId token, std::string& text);
  void finish(std::string& text);

  /// The whole characters in an open run of fallback bytes. They wait because one bad byte turns its entire run into
  /// U+FFFD. This only grows until more text is settled.
  std::string_view tentative() const;

 private:
  void push_bytes(std::string_view bytes, std::string& text);
  void push_fallback_byte(char byte, std::string& text);
  void end_run(std::string& text);
  void spoil_run(std::string& text);
  void settle(std::string_view characters, std::string& text);
  std::string_view without_stripped(std::string_view characters) const;

  Tokenizer tokenizer_;
  bool skip_special_;
  bool at_first_token_;
  std::size_t strips_left_;  ///< How many more characters may be stripped from the start of the text.

  std::string partial_;  ///< The start of a character, from ordinary tokens.
  std::string run_;      ///< Fallback bytes, of which the first `run_valid_` are whole characters.
  std::size_t run_valid_ = 0;
  bool run_spoiled_ = false;
};

}  // namespace quire
