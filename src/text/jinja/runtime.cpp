#include "text/jinja/runtime.h"

#include <algorithm>

namespace quire::jinja {
namespace {

class Function final : public Object {
 public:
  Function(const Builtin& builtin, Value subject) : builtin_(builtin), subject_(std::move(subject)) {}

  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  int depth() const override { return subject_.depth() + 1; }

  Value call(Call& call) override {
    return Call(call.runtime(), subject_, std::move(call.arguments())).invoke(builtin_);
  }

 private:
  const Builtin& builtin_;
  Value subject_;
};

}  // namespace

std::optional<Value> Namespace::attribute(std::string_view name) {
  const Value* value = attributes_.find(name);
  return value ? std::optional(*value) : std::nullopt;
}

void Namespace::set(const Value& name, Value value) {
  attributes_.set(name, std::move(value));
}

Value Call::invoke(const Builtin& builtin) {
  const DepthGuard guard(budget());
  callee_ = builtin.name;
  Value result = builtin.run(*this);
  if (!arguments_read_ && !(arguments_.positional.empty() && arguments_.keywords.empty())) {
    stop("'{}' takes no arguments", callee_);
  }
  return result;
}

void Call::bind(std::span<const Parameter> parameters, std::span<Value> values) {
  auto& [positional, keywords] = arguments();
  if (positional.size() > parameters.size()) {
    stop("'{}' takes at most {} arguments, not {}", callee_, parameters.size(), positional.size());
  }
  std::ranges::move(positional, values.begin());
  for (std::size_t at = positional.size(); at < parameters.size(); ++at) {
    const Parameter& parameter = parameters[at];
    const auto keyword = std::ranges::find(keywords, parameter.name,
                                           [](const Dict::Entry& entry) { return entry.key.as_text().view(); });
    if (keyword != keywords.end()) {
      values[at] = std::move(keyword->value);
      keywords.erase(keyword);
    } else if (parameter.fallback) {
      values[at] = *parameter.fallback;
    } else {
      stop("'{}' needs the argument '{}'", callee_, parameter.name);
    }
  }
  if (!keywords.empty()) stop("'{}' got the unexpected argument '{}'", callee_, keywords.front().key.as_text().view());
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

Value make_function(const Builtin& builtin, Value subject) {
  return std::make_shared<Function>(builtin, std::move(subject));
}

}  // namespace quire::jinja
