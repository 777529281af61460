#include "formats/gguf/metadata.h"

#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <type_traits>

#include <fmt/format.h>

#include "base/error.h"

namespace quire::gguf {
namespace {

template <typename Number>
Number load(std::string_view bytes) {
  Number number{};
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

double as_written(float number) {
  std::array<char, 32> digits{};
  double wide = number;
  std::from_chars(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr, wide);
  return wide;
}

double load_number(ValueType type, std::string_view bytes) {
  switch (type) {
    case ValueType::i8:
      return load<std::int8_t>(bytes);
    case ValueType::u16:
      return load<std::uint16_t>(bytes);
    case ValueType::i16:
      return load<std::int16_t>(bytes);
    case ValueType::u32:
      return load<std::uint32_t>(bytes);
    case ValueType::i32:
      return load<std::int32_t>(bytes);
    case ValueType::u64:
      return static_cast<double>(load<std::uint64_t>(bytes));
    case ValueType::i64:
      return static_cast<double>(load<std::int64_t>(bytes));
    case ValueType::f32:
      return as_written(load<float>(bytes));
    case ValueType::f64:
      return load<double>(bytes);
    default:
      return load<std::uint8_t>(bytes);
  }
}

/// Takes one value off the front of `bytes`.
template <typename Value>
Value take(const Metadata& metadata, std::string_view key, ValueType type, std::string_view& bytes) {
  if constexpr (std::is_same_v<Value, std::string_view>) {
    if (type != ValueType::string) metadata.reject(key, "must hold text");
    const std::string_view text = bytes.substr(sizeof(std::uint64_t), load<std::uint64_t>(bytes));
    bytes.remove_prefix(sizeof(std::uint64_t) + text.size());
    return text;
  } else {
    if (size_of(type) == 0) metadata.reject(key, "must be numeric");
    const double number = load_number(type, bytes);
    bytes.remove_prefix(size_of(type));
    using Limits = std::numeric_limits<Value>;
    const bool fits = number >= Limits::lowest() && number <= Limits::max();
    if (!fits || (std::is_integral_v<Value> && std::trunc(number) != number)) {
      metadata.reject(key, fmt::format("holds {}, but must be {}", number,
                                       std::is_same_v<Value, bool>  ? "true or false"
                                       : std::is_same_v<Value, int> ? "a whole number that fits in 32 bits"
                                                                    : "a finite number"));
    }
    return static_cast<Value>(number);
  }
}

/// As `UnreadKeys` has a value.
std::string text_of(const Metadata::Stored& values) {
  if (values.count != 1) return values.count == 0 ? "[]" : "[...]";
  if (values.type == ValueType::string) return shown(values.bytes.substr(sizeof(std::uint64_t)));
  const double number = load_number(values.type, values.bytes);
  return values.type == ValueType::boolean ? fmt::to_string(number != 0) : fmt::to_string(number);
}

}  // namespace

std::size_t size_of(ValueType type) {
  constexpr auto kSizes = std::to_array<std::size_t>({1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8});
  return kSizes.at(static_cast<std::size_t>(type));
}

void Metadata::add(std::string_view key, const Stored& values) {
  if (!values_.emplace(key, values).second) reject(shown(key), "is listed twice");
}

template <typename Value>
std::optional<Value> Metadata::find(std::string_view key) const {
  const auto found = values_.find(key);
  if (found == values_.end()) return std::nullopt;
  read_.insert(found->first);
  auto [type, count, bytes] = found->second;
  if constexpr (requires(Value list) { list.reserve(0); }) {
    Value list(count);
    for (auto& element : list) element = take<typename Value::value_type>(*this, key, type, bytes);
    return list;
  } else {
    if (count != 1) reject(key, fmt::format("must be one value, not a list of {}", count));
    return take<Value>(*this, key, type, bytes);
  }
}

template std::optional<bool> Metadata::find(std::string_view) const;
template std::optional<int> Metadata::find(std::string_view) const;
template std::optional<double> Metadata::find(std::string_view) const;
template std::optional<std::string_view> Metadata::find(std::string_view) const;
template std::optional<std::vector<int>> Metadata::find(std::string_view) const;
template std::optional<std::vector<double>> Metadata::find(std::string_view) const;
template std::optional<std::vector<std::string_view>> Metadata::find(std::string_view) const;

Digest Metadata::digest(std::string_view prefix) const {
  TaggedHasher hasher;
  for (const auto& [key, values] : values_) {
    if (key.starts_with(prefix)) hasher.add(key, values.bytes);
  }
  return hasher.finish();
}

UnreadKeys Metadata::unread(std::string_view prefix) const {
  UnreadKeys result{source_};
  for (const auto& [key, values] : values_) {
    if (key.starts_with(prefix) && !read_.contains(key)) result.keys.push_back({shown(key), text_of(values)});
  }
  return result;
}

void Metadata::reject(std::string_view key, std::string_view reason) const {
  fail(ErrorKind::bad_file, "{}: '{}' {}", source_, key, reason);
}

std::string shown(std::string_view text) {
  constexpr std::size_t kShownBytes = 80;
  std::string start(text.substr(0, kShownBytes));
  for (char& letter : start) {
    if (letter < ' ' || letter > '~') letter = '?';
  }
  return text.size() > kShownBytes ? start + "..." : start;
}

}  // namespace quire::gguf
