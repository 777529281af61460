#include "text/grammar/regex.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <new>
#include <string>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "text/grammar/char_set.h"

namespace quire::grammar {
namespace {

constexpr std::uint32_t kKibibytesToBacktrack = 8 << 10;

template <typename Object>
auto owned_by_us(Object* object, void (*release)(Object*)) {
  if (object == nullptr) throw std::bad_alloc();
  return std::unique_ptr<Object, void (*)(Object*)>(object, release);
}

struct Translation {
  std::string pattern;
  std::size_t longest_scan = 0;
};

bool starts_with_class_escape(std::string_view text) {
  return text.size() > 1 && text[0] == '\\' && std::string_view("dDsSwWpP").find(text[1]) != std::string_view::npos;
}

/// Respells what PCRE2 has no option for.
Translation translate_for_pcre2(std::string_view pattern) {
  constexpr std::string_view kSpaces = R"(\t-\r\uFEFF\p{Z})";
  Translation result;
  bool in_class = false;
  bool after_class_escape = false;
  for (std::size_t size = 0; !pattern.empty(); pattern.remove_prefix(size)) {
    const char letter = pattern[0] == '\\' && pattern.size() > 1 ? pattern[1] : '\0';
    size = letter != '\0' ? 2 : 1;
    std::string item(pattern.substr(0, size));
    if (letter == 's' || (letter == 'S' && !in_class)) {
      item = in_class ? kSpaces : std::string(letter == 's' ? "[" : "[^").append(kSpaces).append("]");
    } else if (item == "-" && in_class && (after_class_escape || starts_with_class_escape(pattern.substr(1)))) {
      item = R"(\-)";  // No range can start or end there, so in JavaScript it stands for itself.
    } else if (letter == 'v') {
      item = R"(\x0B)";
    } else if ((letter == 'p' || letter == 'P') && pattern.substr(2).starts_with('{')) {
      size = std::min(pattern.find('}'), pattern.size() - 1) + 1;
      item.append("{").append(CharSet::short_name(pattern.substr(3, size - 4))).append("}");
    } else if (letter == 'k' || letter == 'g' || (letter >= '1' && letter <= '9') || pattern.starts_with("(?P=")) {
      result.longest_scan = std::numeric_limits<std::size_t>::max();
    } else if (item == "{") {
      std::size_t least = 0;
      std::from_chars(pattern.begin() + 1, pattern.end(), least);
      result.longest_scan = std::max(result.longest_scan, least);
    } else if (item == "[" || item == "]") {
      in_class = item == "[";
    }
    result.pattern += item;
    after_class_escape = starts_with_class_escape(pattern);
  }
  return result;
}

/// PCRE2's own limit counts neither what an item scans nor the starts that fail. So it calls this before each item.
struct MatchMeter {
  std::size_t limit;
  std::size_t steps_for_an_item;
  std::size_t steps = 0;
  std::size_t position = 0;

  static int count(pcre2_callout_block* block, void* data) {
    MatchMeter& meter = *static_cast<MatchMeter*>(data);
    meter.steps += meter.steps_for_an_item + (std::max(block->current_position, meter.position) - meter.position) / 8;
    meter.position = block->current_position;
    return meter.steps > meter.limit ? PCRE2_ERROR_CALLOUT : 0;
  }
};

}  // namespace

std::optional<Regex> Regex::compile(std::string_view pattern, Allowance& allowance) {
  allowance.spend(16 + 4 * pattern.size());
  const Translation translation = translate_for_pcre2(pattern);
  const auto context = owned_by_us(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_compile_extra_options(context.get(), PCRE2_EXTRA_ALT_BSUX | PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_ANYCRLF);
  // The search for a start is not metered, and making repeats possessive takes quadratic time.
  constexpr std::uint32_t kOptions = PCRE2_UTF | PCRE2_ALLOW_EMPTY_CLASS | PCRE2_DOLLAR_ENDONLY |
                                     PCRE2_MATCH_UNSET_BACKREF | PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT |
                                     PCRE2_NO_START_OPTIMIZE | PCRE2_NO_AUTO_POSSESS;
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translation.pattern.data()), translation.pattern.size(),
                                   kOptions, &error, &offset, context.get());
  if (code == nullptr) return std::nullopt;
  Regex regex;
  regex.code_ = owned_by_us(code, pcre2_code_free);
  regex.longest_scan_ = translation.longest_scan;
  std::size_t bytes = 0;
  pcre2_pattern_info(code, PCRE2_INFO_SIZE, &bytes);
  allowance.spend(bytes / 8);
  return regex;
}

bool Regex::is_found_in(std::string_view text, Allowance& allowance) const {
  allowance.spend(16 + text.size() / 16);
  std::size_t frame_bytes = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_FRAMESIZE, &frame_bytes);
  MatchMeter meter{allowance.left(), 1 + frame_bytes / 512 + std::min(longest_scan_, text.size()) / 32};
  const auto result = owned_by_us(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto context = owned_by_us(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_callout(context.get(), MatchMeter::count, &meter);
  pcre2_set_heap_limit(context.get(), kKibibytesToBacktrack);
  const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0,
                                 result.get(), context.get());
  allowance.spend(meter.steps);
  if (status < 0 && status != PCRE2_ERROR_NOMATCH) throw Exhausted();
  return status >= 0;
}

}  // namespace quire::grammar
