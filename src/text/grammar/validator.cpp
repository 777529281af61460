#include "text/grammar/validator.h"

#include <nlohmann/json.hpp>

#include "text/grammar/evaluation.h"

namespace quire::grammar {
namespace {

constexpr std::size_t kStepsForAValue = 2'000'000;

bool prepend_value_pointer(const Instance& within, const Instance* wanted, std::string& pointer) {
  if (&within == wanted) return true;
  for (std::size_t at = 0; at < within.items.size(); ++at) {
    if (!prepend_value_pointer(within.items[at], wanted, pointer)) continue;
    pointer.insert(0, pointer_step(within.keys.empty() ? std::to_string(at) : within.keys[at]));
    return true;
  }
  return false;
}

}  // namespace

std::string Violation::message() const {
  if (keyword.empty()) return doubt.empty() ? "is not JSON" : "cannot be checked: " + doubt;
  const std::string where = fmt::format("'{}' at {} (at {} in the value)", keyword, schema_place, value_place);
  return doubt.empty() ? "breaks " + where : fmt::format("cannot be checked against {}: {}", where, doubt);
}

Validator::Validator(std::shared_ptr<const Json> schema)
    : root_(std::move(schema)), schema_(std::make_shared<PreparedSchema>(*root_)) {}

std::optional<Violation> Validator::check(std::string_view text) const {
  Allowance allowance(kStepsForAValue);
  std::optional<Instance> value;
  try {
    value = Instance::parse(text, allowance);
  } catch (const Exhausted&) {
    return Violation{.doubt = "it is too large, or nested too deeply"};
  }
  if (!value) return Violation();
  Evaluation evaluation(*schema_, allowance);
  Verdict verdict = evaluation.run(*root_, *value);
  // 12345678901234567.5 is an integer to most readers.
  if (verdict.is_valid() && value->round_numbers()) verdict = evaluation.run(*root_, *value);
  if (verdict.is_valid()) return std::nullopt;
  std::string pointer;
  prepend_value_pointer(*value, verdict.value, pointer);
  return Violation{std::string(verdict.keyword), place_in(*root_, *verdict.schema), shown_pointer(pointer),
                   verdict.doubt};
}

}  // namespace quire::grammar
