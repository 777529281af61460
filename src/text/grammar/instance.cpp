#include "text/grammar/instance.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <utility>

#include <nlohmann/json.hpp>

#include "text/grammar/decimal.h"

namespace quire::grammar {
namespace {

constexpr std::size_t kStepsForAnInstance = 12;

void sort_members(Instance& object) {
  std::vector<std::size_t> order(object.keys.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t at) -> const std::string& { return object.keys[at]; });
  Instance sorted{Instance::Type::object};
  for (const std::size_t at : order) {
    if (!sorted.keys.empty() && sorted.keys.back() == object.keys[at]) continue;
    sorted.keys.push_back(std::move(object.keys[at]));
    sorted.items.push_back(std::move(object.items[at]));
  }
  object = std::move(sorted);
}

class InstanceBuilder final : public nlohmann::json_sax<Json> {
 public:
  explicit InstanceBuilder(Allowance& allowance) : allowance_(allowance) {}

  Instance take() { return std::move(open_.front().items.front()); }

  bool null() override { return add({Type::null, "null"}); }
  bool boolean(bool value) override { return add({Type::boolean, value ? "true" : "false"}); }
  bool number_integer(number_integer_t value) override { return add({Type::number, std::to_string(value)}); }
  bool number_unsigned(number_unsigned_t value) override { return add({Type::number, std::to_string(value)}); }
  bool number_float(number_float_t /*value*/, const string_t& text) override { return add({Type::number, text}); }
  bool string(string_t& value) override { return add({Type::string, value}); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(Type::object); }
  bool start_array(std::size_t /*size*/) override { return open(Type::array); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

  bool key(string_t& name) override {
    allowance_.spend(kStepsForAnInstance);
    open_.back().keys.push_back(name);
    return true;
  }

 private:
  using Type = Instance::Type;

  bool add(Instance value) {
    allowance_.spend(kStepsForAnInstance);
    open_.back().items.push_back(std::move(value));
    return true;
  }

  bool open(Type type) {
    if (open_.size() > Instance::kMaxDepth) throw Exhausted();
    open_.push_back({type});
    return true;
  }

  bool close() {
    Instance container = std::move(open_.back());
    open_.pop_back();
    if (container.type == Type::object) sort_members(container);
    return add(std::move(container));
  }

  Allowance& allowance_;
  std::vector<Instance> open_ = std::vector<Instance>(1);
};

void append_identity(const Instance& value, std::string& identity, Allowance& allowance) {
  allowance.spend(2 + value.text.size() / 8);
  const auto append_text = [&](const std::string& text) {
    identity.append(std::to_string(text.size())).append(":").append(text);
  };
  identity += static_cast<char>('a' + static_cast<int>(value.type));
  if (value.type == Instance::Type::number) {
    const Decimal number = Decimal::parse(value.text);
    append_text((number.negative ? "-" : "") + number.digits + 'e' + std::to_string(number.exponent));
  } else {
    append_text(value.text);
  }
  for (const std::string& key : value.keys) {
    allowance.spend(1 + key.size() / 8);
    append_text(key);
  }
  for (const Instance& item : value.items) append_identity(item, identity, allowance);
  identity += '.';
}

}  // namespace

std::optional<Instance> Instance::parse(std::string_view text, Allowance& allowance) {
  allowance.spend(text.size() / 4);
  InstanceBuilder builder(allowance);
  return Json::sax_parse(text, &builder) ? std::optional(builder.take()) : std::nullopt;
}

Instance Instance::of(const Json& value, Allowance& allowance) {
  allowance.spend(value.is_structured() ? kStepsForAnInstance * (1 + value.size()) : 1);
  if (value.is_string()) return {Type::string, value.get<std::string>()};
  if (value.is_number()) return {Type::number, value.dump()};
  if (!value.is_structured()) return {value.is_null() ? Type::null : Type::boolean, value.dump()};
  Instance container{value.is_array() ? Type::array : Type::object};
  for (auto member = value.begin(); member != value.end(); ++member) {
    if (value.is_object()) container.keys.push_back(member.key());
    container.items.push_back(of(*member, allowance));
  }
  if (value.is_object()) sort_members(container);
  return container;
}

bool Instance::round_numbers() {
  bool changed = false;
  for (Instance& item : items) changed = item.round_numbers() || changed;
  if (type != Type::number || text.find_first_of(".eE") == std::string::npos) return changed;
  double rounded = 0;
  std::from_chars(text.data(), text.data() + text.size(), rounded);
  const std::string written = std::exchange(text, fmt::format("{}", rounded));
  return Decimal::parse(written) != Decimal::parse(text);
}

std::optional<std::size_t> Instance::find(std::string_view key) const {
  const auto found = std::lower_bound(keys.begin(), keys.end(), key);
  return found != keys.end() && *found == key ? std::optional<std::size_t>(found - keys.begin()) : std::nullopt;
}

std::string Instance::identity(Allowance& allowance) const {
  std::string identity;
  append_identity(*this, identity, allowance);
  return identity;
}

}  // namespace quire::grammar
