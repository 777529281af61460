#include "text/grammar/item_tracker.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <functional>
#include <optional>
#include <string_view>

#include "base/utf8.h"

namespace quire::grammar {
namespace {

// No UTF-8 has these bytes, so the kinds of entries in a memory stay apart.
constexpr char kEndOfScalar = '\xFF';
constexpr char kNumberEntry = '\xFE';
constexpr char kItemEntry = '\xFD';

std::uint64_t mix_hashes(std::uint64_t first, std::uint64_t second) {
  std::uint64_t hash = (first ^ first >> 31) * 0x9E3779B97F4A7C15U + second + 1;
  hash = (hash ^ hash >> 30) * 0xBF58476D1CE4E5B9U;
  hash = (hash ^ hash >> 27) * 0x94D049BB133111EBU;
  return hash ^ hash >> 31;
}

std::string memory_entry(char kind, std::uint64_t hash) {
  std::string entry(1, kind);
  for (int byte = 0; byte < 8; ++byte) entry += static_cast<char>(hash >> 8 * byte);
  return entry;
}

/// Numbers are equal as most readers have them: an integer is exact, and any other is rounded to a double.
std::uint64_t hash_number(std::string_view text) {
  double rounded = 0;
  if (std::from_chars(text.begin(), text.end(), rounded).ec != std::errc()) return std::hash<std::string_view>()(text);
  const std::uint64_t hash = std::bit_cast<std::uint64_t>(rounded + 0.0);
  long double exact = rounded;
  if (text.size() > 15 && text.find_first_of(".eE") == std::string_view::npos) {
    std::from_chars(text.begin(), text.end(), exact);
  }
  return mix_hashes(hash, std::bit_cast<std::uint64_t>(static_cast<double>(exact - rounded) + 0.0));
}

/// The character of an escape, once it is whole.
std::optional<char32_t> unescaped(std::string_view escape) {
  if (escape.size() == 2 && escape[1] != 'u') {
    const std::size_t at = std::string_view("bfnrt").find(escape[1]);
    return at == std::string_view::npos ? escape[1] & 0x7F : "\b\f\n\r\t"[at];
  }
  if (escape.size() != 6 && escape.size() != 12) return std::nullopt;
  const auto unit = [&](std::size_t at) {
    std::uint32_t value = 0;
    std::from_chars(escape.data() + at, escape.data() + at + 4, value, 16);
    return value;
  };
  if (escape.size() == 12) return 0x10000 + ((unit(2) & 0x3FF) << 10 | (unit(8) & 0x3FF));
  return (unit(2) & 0xF800) == 0xD800 ? std::nullopt : std::optional<char32_t>(unit(2));
}

}  // namespace

bool is_in_scalar(char byte) {
  return std::string_view(" \t\r\n\"[]{},:").find(byte) == std::string_view::npos;
}

bool ItemTracker::is_settled_above(std::size_t depth) const {
  return std::all_of(levels_.begin(), levels_.begin() + depth, [](const Level& level) { return level.is_new; });
}

bool ItemTracker::knows(const std::string& prefix, const Memory& memory) const {
  const auto starts_so = [&](const std::string& entry) { return entry.starts_with(prefix); };
  const auto next = memory.lower_bound(prefix);
  return (next != memory.end() && starts_so(*next)) || std::ranges::any_of(recent_, starts_so);
}

void ItemTracker::look_for_news(const Memory& memory) {
  if (is_settled() || knows(scalar_, memory)) return;
  for (Level& level : levels_) level.is_new = true;
}

void ItemTracker::open(bool is_array) {
  levels_.push_back({.is_array = is_array, .number = ++opened_, .hash = is_array});
}

bool ItemTracker::read(char byte, const Memory& memory) {
  after_item_ = false;
  if (in_string_) {
    read_in_string(byte, memory);
    return false;
  }
  if (is_in_scalar(byte)) {
    scalar_ += byte;
    return false;
  }
  if (!scalar_.empty()) {
    scalar_ = memory_entry(kNumberEntry, hash_number(scalar_));
    end_scalar(memory);
  }
  in_string_ = byte == '"';
  if (byte == '[' || byte == '{') open(byte == '[');
  if (byte == ':') levels_.back().key = levels_.back().value;
  if (byte != ',' && byte != ']' && byte != '}') return false;

  const bool is_repetition = end_item(memory);
  if (byte == ',') {
    after_item_ = levels_.back().is_array;
    levels_.back().is_new = !after_item_;
    return is_repetition;
  }
  const std::uint64_t hash = mix_hashes(levels_.back().hash, byte);
  levels_.pop_back();
  if (levels_.empty()) {
    *this = {};
  } else {
    levels_.back().value = hash;
    levels_.back().has_value = true;
  }
  return is_repetition;
}

void ItemTracker::read_in_string(char byte, const Memory& memory) {
  if (byte == '\\' || !escape_.empty()) {
    escape_ += byte;
    const std::optional<char32_t> character = unescaped(escape_);
    if (!character) return;
    utf8::append(scalar_, *character);
    escape_.clear();
  } else if (byte == '"') {
    in_string_ = false;
    return end_scalar(memory);
  } else {
    scalar_ += byte;
  }
  look_for_news(memory);
}

void ItemTracker::end_scalar(const Memory& memory) {
  scalar_ += kEndOfScalar;
  look_for_news(memory);
  levels_.back().value = std::hash<std::string>()(scalar_);
  levels_.back().has_value = true;
  recent_.push_back(scalar_);
  scalar_.clear();
}

bool ItemTracker::end_item(const Memory& memory) {
  Level& level = levels_.back();
  if (!level.has_value) return false;
  level.has_value = false;
  if (!level.is_array) {
    level.hash += mix_hashes(level.key, level.value);
    return false;
  }
  level.hash = mix_hashes(level.hash, level.value);
  std::string entry = memory_entry(kItemEntry, mix_hashes(level.number, level.value));
  if (knows(entry, memory)) return true;
  recent_.push_back(std::move(entry));
  return false;
}

void ItemTracker::commit(Memory& memory) {
  if (is_idle()) memory.clear();
  for (std::string& entry : recent_) memory.insert(std::move(entry));
  recent_.clear();
}

std::uint64_t ItemTracker::fingerprint() const {
  std::uint64_t hash = mix_hashes(std::hash<std::string>()(scalar_), std::hash<std::string>()(escape_) + in_string_);
  for (const Level& level : levels_) {
    for (const std::uint64_t part : {level.hash, level.key, level.value + level.has_value})
      hash = mix_hashes(hash, part);
  }
  return hash;
}

}  // namespace quire::grammar
