#include "dialects/fields/field.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"

namespace quire {

Field::Field(std::shared_ptr<const Json> value, std::string path)
    : value_(value && !value->is_null() ? std::move(value) : nullptr), path_(std::move(path)) {}

Field Field::parse(std::string_view body) {
  // The transport has limited the size already.
  auto root = std::make_shared<const Json>(
      parse_json(body, "the request's body", ErrorKind::bad_request, {.max_bytes = body.size()}));
  if (!root->is_object()) fail(ErrorKind::bad_request, "the request's body must be a JSON object");
  return {std::move(root), ""};
}

bool Field::is_string() const {
  return value_ && value_->is_string();
}

bool Field::is_list() const {
  return value_ && value_->is_array();
}

bool Field::is_list_of_numbers() const {
  return is_list() && !value_->empty() && value_->front().is_number();
}

bool Field::equals(std::string_view json) const {
  return value_ && *value_ == parse_json(json, "a constant", ErrorKind::bad_request);
}

Field Field::operator[](std::string_view key) const {
  check_interrupts();
  std::string path = path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key);
  if (object()) {
    if (const auto found = value_->find(key); found != value_->end()) return child(*found, std::move(path));
  }
  return {nullptr, std::move(path)};
}

Field Field::first_of(std::initializer_list<std::string_view> spellings) const {
  for (const std::string_view spelling : spellings) {
    if (Field field = (*this)[spelling]) return field;
  }
  return (*this)[*spellings.begin()];
}

Field Field::without(std::initializer_list<std::string_view> keys) const {
  Json rest = *required().object();
  for (const std::string_view key : keys) rest.erase(std::string(key));
  return {std::make_shared<const Json>(std::move(rest)), path_};
}

std::vector<Field> Field::items(std::size_t max_count) const {
  std::vector<Field> items;
  if (!value_) return items;
  expect(is_list(), "a list");
  if (value_->size() > max_count) reject(fmt::format("has {} items; the limit is {}", value_->size(), max_count));
  check_interrupts(value_->size() * (sizeof(Field) + path_.size()));
  for (const Json& item : *value_) items.push_back(child(item, fmt::format("{}[{}]", path_, items.size())));
  return items;
}

std::vector<Field> Field::parts(std::size_t max_count) const {
  if (is_string()) return {*this};
  if (value_) expect(is_list(), "a string or a list");
  return items(max_count);
}

std::vector<std::pair<std::string_view, Field>> Field::members(std::size_t max_count) const {
  std::vector<std::pair<std::string_view, Field>> members;
  if (!object()) return members;
  if (value_->size() > max_count) reject(fmt::format("has {} keys; the limit is {}", value_->size(), max_count));
  // The keys are the client's data, not names of fields, so they stay out of the path.
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, child(value, path_));
  }
  return members;
}

std::vector<TokenId> Field::token_ids() const {
  std::vector<TokenId> tokens;
  if (!value_) return tokens;
  expect(is_list(), "a list of token ids");
  tokens.reserve(value_->size());
  for (const Json& item : *value_) {
    if (!item.is_number_unsigned() || item.get<std::uint64_t>() > kMaxInt) {
      reject(fmt::format("must be a list of token ids, but item {} is not one", tokens.size()));
    }
    tokens.push_back(item.get<TokenId>());
  }
  return tokens;
}

std::optional<bool> Field::boolean() const {
  if (!value_) return std::nullopt;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

std::optional<float> Field::number() const {
  if (!value_) return std::nullopt;
  expect(value_->is_number(), "a number");
  const auto number = value_->get<double>();
  if (std::abs(number) > std::numeric_limits<float>::max()) reject(fmt::format("is out of range: {}", number));
  return static_cast<float>(number);
}

std::optional<int> Field::integer(int min, int max) const {
  const std::optional<double> number = whole_number();
  if (!number) return std::nullopt;
  if (*number < min) reject(fmt::format("must be at least {}, not {}", min, *number));
  if (*number > max) reject(fmt::format("must be at most {}, not {}", max, *number));
  return static_cast<int>(*number);
}

std::optional<int> Field::ceiling(int min) const {
  return whole_number() > kMaxInt ? kMaxInt : integer(min);
}

std::optional<std::uint64_t> Field::bits() const {
  const std::optional<double> number = whole_number();
  if (!number) return std::nullopt;
  if (value_->is_number_unsigned()) return value_->get<std::uint64_t>();
  if (value_->is_number_float() && std::abs(*number) >= 0x1p63) reject("must fit in 64 bits");
  return static_cast<std::uint64_t>(value_->get<std::int64_t>());
}

std::optional<std::string> Field::optional_string() const {
  return value_ ? std::optional(string()) : std::nullopt;
}

std::shared_ptr<const Json> Field::object() const {
  if (value_) expect(value_->is_object(), "an object");
  return value_;
}

std::shared_ptr<const Json> Field::object_or_its_text() const {
  if (!is_string()) return object();
  try {
    return parse(string()).json();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_request) throw;
    reject("must be an object, or the JSON text of one");
  }
}

const Field& Field::required() const {
  if (!value_) reject("is required");
  return *this;
}

const std::string& Field::string() const {
  expect(required().is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

std::string Field::dump(std::string_view fallback) const {
  return value_ ? value_->dump(-1, ' ', true) : std::string(fallback);
}

void Field::reject(std::string_view reason) const {
  fail_field(path_, "{}", reason);
}

void Field::reject_unsupported(std::string_view supported) const {
  fail_field(path_, R"(is "{:.64}", which is not supported; use {})", string(), supported);
}

Field Field::child(const Json& value, std::string path) const {
  return {std::shared_ptr<const Json>(value_, &value), std::move(path)};
}

std::optional<double> Field::whole_number() const {
  if (!value_) return std::nullopt;
  expect(value_->is_number(), "an integer");
  const auto number = value_->get<double>();
  if (number != std::trunc(number)) reject(fmt::format("must be an integer, not {}", number));
  return number;
}

void Field::expect(bool holds, std::string_view type) const {
  if (!holds) reject(fmt::format("must be {}, not a JSON {}", type, value_->type_name()));
}

}  // namespace quire
