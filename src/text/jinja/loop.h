#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "text/jinja/runtime.h"

namespace quire::jinja {

/// The progress of a `for` statement, which templates see as `loop`.
class Loop final : public Object {
 public:
  /// Both are optional.
  struct Hooks {
    /// The statement's `if`. It is asked as late as possible, since the body may change what it reads.
    std::function<bool(const Value& item)> accepts;
    std::function<Value(const Value& items)> recurse;
  };

  /// `level` counts recursive calls from 0. `hooks` must live until finish().
  Loop(Items items, int level, const Hooks& hooks, Budget& budget);

  /// Moves to the next item; null at the end.
  const Value* next();

  /// Forgets the hooks. The template may still hold this object.
  void finish() { hooks_ = nullptr; }

  std::string_view type_name() const override { return "LoopContext"; }
  std::optional<Value> attribute(std::string_view name) override;
  const Builtin* method(std::string_view name) const override;
  bool is_callable() const override { return true; }
  Value call(Call& call) override;
  int depth() const override { return items_.depth() + 1; }

 private:
  /// The accepted item of that index, or null.
  const Value* item(std::size_t index);
  std::size_t length();

  static Value cycle(Call& call);
  static Value changed(Call& call);

  Items items_;
  int level_;
  const Hooks* hooks_;
  bool filtered_;
  std::size_t count_ = 0;  ///< Of the items visited, the current one included.
  std::size_t examined_ = 0;
  std::vector<const Value*> accepted_;
  MemoryCharge charge_;
  Dict* last_changed_ = nullptr;
};

}  // namespace quire::jinja
