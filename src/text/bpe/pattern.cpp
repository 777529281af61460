#include "text/bpe/pattern.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <new>
#include <optional>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"
#include "text/bpe/regex_dialect.h"
#include "text/bpe/unicode.h"

namespace quire::bpe {
namespace {

constexpr std::size_t kMaxRegexBytes = 16 << 10;

// PCRE2's fixed limits are reached by a long run of one character, so these grow with the text.
constexpr std::size_t kBaseSteps = 1 << 20;
constexpr std::size_t kStepsPerByte = 64;
constexpr std::size_t kBaseStackBytes = 1 << 20;
constexpr std::size_t kStackBytesPerByte = 64;

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

template <typename Object>
Owned<Object> own(Object* object, void (*release)(Object*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

std::string message_of(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// One regex's search through one text.
class Search {
 public:
  Search(const pcre2_code* regex, std::string_view text) : regex_(regex), text_(text) {
    const std::size_t steps = kBaseSteps + kStepsPerByte * text.size();
    pcre2_set_match_limit(context_.get(), std::min<std::size_t>(steps, std::numeric_limits<std::uint32_t>::max()));
  }

  std::optional<ByteRange> find(std::size_t from) {
    int status = match(from);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT && !stack_) {
      // Only a repeated group needs this. The size is address space: pages are touched as they are used.
      const std::size_t bytes = kBaseStackBytes + kStackBytesPerByte * text_.size();
      stack_ = own(pcre2_jit_stack_create(kBaseStackBytes, bytes, nullptr), pcre2_jit_stack_free);
      pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
      status = match(from);
    }
    if (status == PCRE2_ERROR_NOMATCH) return {};
    if (status < 0) fail(ErrorKind::bad_request, "the tokenizer's regex gave up on the text: {}", message_of(status));
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(result_.get());
    return ByteRange{offsets[0], offsets[1]};
  }

 private:
  int match(std::size_t from) {
    return pcre2_match(regex_, reinterpret_cast<PCRE2_SPTR>(text_.data()), text_.size(), from, PCRE2_NO_UTF_CHECK,
                       result_.get(), context_.get());
  }

  const pcre2_code* regex_;
  std::string_view text_;
  Owned<pcre2_match_data> result_ = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  Owned<pcre2_match_context> context_ = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  Owned<pcre2_jit_stack> stack_{nullptr, pcre2_jit_stack_free};
};

}  // namespace

Pattern Pattern::string(std::string_view text) {
  if (text.empty()) return regex(text);
  Pattern pattern;
  pattern.string_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  if (source.size() > kMaxRegexBytes) fail(ErrorKind::bad_file, "a regex is longer than {} bytes", kMaxRegexBytes);
  const std::string translated = "(*LF)" + to_pcre2_dialect(source);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr);
  if (code == nullptr) fail(ErrorKind::bad_file, "the regex '{}' is malformed: {}", source, message_of(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Where this fails, PCRE2 interprets.
  Pattern pattern;
  pattern.regex_ = own(code, pcre2_code_free);
  return pattern;
}

void Pattern::for_each_match(std::string_view text, const std::function<void(ByteRange)>& visit) const {
  if (text.empty()) return;
  if (!regex_) {
    for (auto at = text.find(string_); at != std::string_view::npos; at = text.find(string_, at + string_.size())) {
      visit({at, at + string_.size()});
    }
    return;
  }
  Search search(regex_.get(), text);
  std::optional<std::size_t> last_end;
  for (std::size_t from = 0; const std::optional<ByteRange> match = search.find(from);) {
    if (match->end != last_end) visit(*match);
    if (match->end == text.size()) return;
    last_end = match->end;
    from = match->end + (match->begin == match->end ? first_character(text.substr(match->end)).size() : 0);
  }
}

std::string Pattern::replace_all(std::string_view text, std::string_view content, std::size_t max_bytes) const {
  std::string result;
  std::size_t done = 0;
  for_each_match(text, [&](ByteRange match) {
    result.append(text, done, match.begin - done).append(content);
    done = match.end;
    if (result.size() > max_bytes) fail(ErrorKind::bad_request, "a replacement grows past {} bytes", max_bytes);
  });
  return result.append(text, done);
}

}  // namespace quire::bpe
