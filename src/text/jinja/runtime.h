#pragma once

#include <array>
#include <list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "text/jinja/value.h"

namespace quire::jinja {

/// What the values of one rendering share. It must outlive them.
class Runtime {
 public:
  Runtime(const Limits& limits, const Clock& clock) : budget_(limits), clock_(clock) {}

  Budget& budget() { return budget_; }
  const Clock& clock() const { return clock_; }

  /// A dict that may change, and that lasts until the rendering ends. Objects keep their changing state in these and
  /// do not own it, so a template can build neither a cycle of owners nor an endless chain.
  Dict& new_store() { return stores_.emplace_back(budget_); }

 private:
  Budget budget_;
  const Clock& clock_;
  std::list<Dict> stores_;
};

/// What `namespace()` makes: the one value whose attributes a template can set.
class Namespace final : public Object {
 public:
  explicit Namespace(Runtime& runtime) : attributes_(runtime.new_store()) {}

  std::string_view type_name() const override { return "Namespace"; }
  std::optional<Value> attribute(std::string_view name) override;

  void set(const Value& name, Value value);
  const Dict& attributes() const { return attributes_; }

 private:
  Dict& attributes_;
};

struct Arguments {
  std::vector<Value> positional;
  std::vector<Dict::Entry> keywords;  ///< Each key is a string.
};

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;  ///< Empty if the argument is required.
};

/// One call of a filter, test, method or function.
class Call {
 public:
  Call(Runtime& runtime, Value subject, Arguments arguments)
      : runtime_(runtime), subject_(std::move(subject)), arguments_(std::move(arguments)) {}

  /// Stops the rendering if the builtin is given arguments and takes none.
  Value invoke(const Builtin& builtin);

  Runtime& runtime() const { return runtime_; }
  Budget& budget() const { return runtime_.budget(); }

  /// What is filtered or tested, or whose method is called.
  const Value& subject() const { return subject_; }

  /// Matches the arguments to parameters, as Python does.
  template <std::size_t Count>
  std::array<Value, Count> bind(const Parameter (&parameters)[Count]) {
    std::array<Value, Count> values;
    bind(parameters, values);
    return values;
  }

  /// For a callee that takes any arguments.
  Arguments& arguments() {
    arguments_read_ = true;
    return arguments_;
  }

 private:
  void bind(std::span<const Parameter> parameters, std::span<Value> values);

  Runtime& runtime_;
  Value subject_;
  Arguments arguments_;
  std::string_view callee_;
  bool arguments_read_ = false;
};

/// A filter, test, method or function.
struct Builtin {
  std::string_view name;
  Value (*run)(Call& call);
};

/// Null if `table` lacks the name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

/// A builtin as a value that can be called, with the subject of a method.
Value make_function(const Builtin& builtin, Value subject = {});

}  // namespace quire::jinja
