#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Unicode as `tokenizers` sees it. All text here is valid UTF-8.
namespace quire::bpe {

std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);
std::string_view first_grapheme(std::string_view text);

/// How many bytes of White_Space characters `text` starts with, and ends with.
std::size_t leading_space(std::string_view text);
std::size_t trailing_space(std::string_view text);

/// Appends one character's lowercase, which takes no account of its neighbours.
void append_lowercase(std::string& text, char32_t code_point);

struct NormalForm {
  bool compose = false;        ///< The C of NFC and NFKC.
  bool compatibility = false;  ///< The K of NFKC and NFKD.
};

/// Takes near-linear time, even on a long run of combining marks.
std::string to_normal_form(std::string_view text, NormalForm form);

}  // namespace quire::bpe
