#include "text/grammar/continuation.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/units.h"
#include "base/utf8.h"
#include "text/grammar/description.h"

namespace quire::grammar {
namespace {

constexpr std::size_t kMaxStartBytes = 1 << 20;
constexpr std::size_t kStepsForAStart = 20'000'000;
constexpr std::size_t kLearntBytesOfAStart = 4 << 20;

/// The start of a value, respelt as every grammar reads it: without white space, or escapes that it does not need.
class CompactStart {
 public:
  explicit CompactStart(std::string_view rest) {
    while (!rest.empty()) {
      check_interrupts();
      const char byte = rest.front();
      const bool after_scalar = !text_.empty() && is_in_scalar(text_.back());
      rest.remove_prefix(1);
      if (std::string_view(" \t\r\n").find(byte) != std::string_view::npos) {
        ends_scalar_ = after_scalar;
        continue;
      }
      if (std::exchange(ends_scalar_, false) && is_in_scalar(byte)) text_ += ' ';
      const bool is_key = byte == '"' && open_.ends_with('{') && (text_.back() == '{' || text_.back() == ',');
      text_ += byte;
      if (byte == '"') read_string(rest, is_key);
      if (byte == '[' || byte == '{') open_ += byte;
      if ((byte == ']' || byte == '}') && !open_.empty()) open_.pop_back();
    }
  }

  const std::string& text() const { return text_; }
  const KeyOrder& keys() const { return keys_; }

  /// Whether it ends in a number or a word, with white space after it.
  bool ends_scalar() const { return ends_scalar_; }

 private:
  /// The character of an escape for printable ASCII that may stand for itself, or 0.
  static char needlessly_escaped(std::string_view text) {
    unsigned char byte = text.starts_with("\\/") ? '/' : 0;
    if (text.starts_with("\\u00") && text.size() >= 6) std::from_chars(text.data() + 4, text.data() + 6, byte, 16);
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\' ? static_cast<char>(byte) : '\0';
  }

  void read_string(std::string_view& rest, bool is_key) {
    const std::size_t first = text_.size() - 1;
    while (!rest.empty() && rest.front() != '"') {
      const char plain = needlessly_escaped(rest);
      const std::size_t size = rest.front() != '\\' ? 1 : plain != '\0' && rest[1] == 'u' ? 6 : 2;
      text_ += plain != '\0' ? std::string_view(&plain, 1) : rest.substr(0, size);
      rest.remove_prefix(std::min(size, rest.size()));
    }
    const Json key = is_key ? Json::parse(text_.substr(first) + '"', nullptr, false) : Json();
    if (rest.empty()) {
      if (key.is_string()) keys_.next_prefix = key.get<std::string>();
      return;
    }
    text_ += '"';
    rest.remove_prefix(1);
    if (key.is_string() && known_keys_.insert(key.get<std::string>()).second)
      keys_.first.push_back(key.get<std::string>());
  }

  std::string text_;
  std::string open_;  ///< The brackets that are not closed.
  bool ends_scalar_ = false;
  KeyOrder keys_;
  std::set<std::string> known_keys_;
};

class ContinuedGrammar final : public Grammar {
 public:
  ContinuedGrammar(std::shared_ptr<const TokenGrammar> whole, Origin origin)
      : Grammar(*whole), whole_(std::move(whole)), origin_(std::move(origin)) {}

  std::unique_ptr<ConstraintCursor> start() const override { return whole_->start(origin_); }

 private:
  std::shared_ptr<const TokenGrammar> whole_;
  Origin origin_;
};

void keep_only_state(Origin& origin, const Network& network) {
  Machine fresh(network);
  origin.state = fresh.adopt(origin.machine, origin.state);
  origin.machine = std::move(fresh);
}

/// Reads with a machine of its own, since the engine waits for the matchers'. Counts the bytes that it took in `read`.
std::optional<Origin> read_start(const Network& network, const CompactStart& start, std::size_t& read,
                                 Allowance& allowance) {
  Origin origin{Machine(network), Machine::kDead, {}, start.ends_scalar()};
  origin.state = origin.machine.start(allowance);
  std::size_t kept_bytes = 0;
  for (read = 0; read < start.text().size() && origin.state != Machine::kDead; ++read) {
    allowance.spend();
    origin.state = origin.items.advance(origin.machine, origin.state, start.text()[read], allowance);
    if (origin.machine.bytes() < kept_bytes + kLearntBytesOfAStart) continue;
    keep_only_state(origin, network);
    kept_bytes = origin.machine.bytes();
  }
  const auto may_follow = [&](char byte) {
    UniqueItems items = origin.items;
    return items.can_go_on(origin.machine, items.advance(origin.machine, origin.state, byte, allowance), allowance);
  };
  const bool goes_on = start.ends_scalar() ? origin.machine.accepts(origin.state) ||
                                                 std::ranges::any_of(std::string_view(",]}"), may_follow)
                                           : origin.items.can_go_on(origin.machine, origin.state, allowance);
  if (!goes_on) return std::nullopt;
  keep_only_state(origin, network);
  return origin;
}

}  // namespace

std::shared_ptr<const Grammar> continue_value(
    const Rule& value, std::string_view start, std::string_view start_field,
    const std::function<std::shared_ptr<const TokenGrammar>(const Rule&)>& compile) {
  if (start.size() > kMaxStartBytes) {
    fail_field(start_field, "ends with more than the limit of {} of a value to continue", format_size(kMaxStartBytes));
  }
  const CompactStart compact(start);
  Description::Schema schema = std::get<Description::Schema>(value.description().form);
  Allowance allowance(kStepsForAStart);
  std::size_t furthest = 0;

  // The usual grammar is likely to be made already. The others are for keys in another order, and for further keys.
  std::vector<KeyOrder> orders(1);
  if (!compact.keys().first.empty() || compact.keys().next_prefix) orders.push_back(compact.keys());
  if (!compact.keys().first.empty()) orders.emplace_back(compact.keys()).adds_keys = true;
  for (KeyOrder& order : orders) {
    schema.key_order = std::move(order);
    std::shared_ptr<const TokenGrammar> whole = compile(Rule({schema}));
    try {
      std::size_t read = 0;
      if (std::optional<Origin> origin = read_start(whole->network(), compact, read, allowance)) {
        return std::make_shared<ContinuedGrammar>(std::move(whole), std::move(*origin));
      }
      furthest = std::max(furthest, read);
    } catch (const Exhausted&) {
      fail_field(start_field, "ends with the start of a value that is too long or too complex to continue");
    }
  }
  const std::size_t shown = std::min<std::size_t>(furthest, 60);
  fail_field(start_field,
             "ends with text that cannot be continued to a value that '{}' allows. It goes wrong at the end of: {}",
             schema.options.field, utf8::escape_controls(compact.text().substr(furthest - shown, shown)));
}

}  // namespace quire::grammar
