#include "formats/json.h"

#include <iterator>
#include <string>
#include <unordered_map>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/interrupts.h"
#include "base/units.h"
#include "base/utf8.h"

namespace quire {
namespace {

/// Reads a text, and can be interrupted even in the middle of a long string.
class InterruptibleInput {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  explicit InterruptibleInput(std::string_view::iterator at) : at_(at) {}

  const char& operator*() const { return *at_; }
  bool operator==(const InterruptibleInput& other) const { return at_ == other.at_; }

  InterruptibleInput& operator++() {
    constexpr std::size_t kBytesBetweenChecks = 2048;
    if (++taken_ % kBytesBetweenChecks == 0) check_interrupts();
    ++at_;
    return *this;
  }

 private:
  std::string_view::iterator at_;
  std::size_t taken_ = 0;
};

/// Builds a document within the limits. nlohmann's own builder searches an ordered object for each new key, which is
/// quadratic, and copies every member when the object grows.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(std::string_view source, ErrorKind kind, const JsonLimits& limits)
      : source_(source), kind_(kind), limits_(limits) {}

  Json take() { return std::move(root_); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }

  bool key(string_t& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override { return add(std::move(close().values)); }

  bool end_object() override {
    Container members = close();
    Json::object_t object;
    check_interrupts(members.keys.size() * sizeof(Json::object_t::value_type));
    object.reserve(members.keys.size());
    std::unordered_map<std::string_view, Json*> seen;
    for (std::size_t at = 0; at < members.keys.size(); ++at) {
      check_interrupts();
      Json*& value = seen[members.keys[at]];
      if (value == nullptr) value = &object.emplace_back(members.keys[at], nullptr).second;
      *value = std::move(members.values[at]);
    }
    return add(std::move(object));
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    // The library's message starts with its own error code, and may end by quoting the input.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    reason = reason.substr(0, std::min<std::size_t>(reason.find("; last read"), 200));
    fail(kind_, "{} is not valid JSON: {}", source_, utf8::repair(reason));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    if (++values_ > limits_.max_values) {
      fail(kind_, "{} holds more than the limit of {} JSON values", source_, limits_.max_values);
    }
    (open_.empty() ? root_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  bool open() {
    if (std::ssize(open_) == limits_.max_depth) {
      fail(kind_, "{} is nested deeper than the limit of {} levels", source_, limits_.max_depth);
    }
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::string_view source_;
  ErrorKind kind_;
  JsonLimits limits_;
  std::size_t values_ = 0;
  std::vector<Container> open_;
  Json root_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source, ErrorKind kind, const JsonLimits& limits) {
  if (text.size() > limits.max_bytes) {
    fail(kind, "{} is larger than the limit of {}", source, format_size(limits.max_bytes));
  }
  Builder builder(source, kind, limits);
  Json::sax_parse(InterruptibleInput(text.begin()), InterruptibleInput(text.end()), &builder);
  return builder.take();
}

Json read_json_file(const std::filesystem::path& path, const JsonLimits& limits) {
  return parse_json(read_text_file(path, limits.max_bytes), path.string(), ErrorKind::bad_file, limits);
}

const Json* member_of(const Json* object, std::string_view key) {
  if (object == nullptr) return nullptr;
  const auto found = object->find(key);
  return found == object->end() ? nullptr : &*found;
}

std::string_view string_of(const Json* value) {
  return value != nullptr && value->is_string() ? value->get_ref<const std::string&>() : std::string_view();
}

}  // namespace quire
