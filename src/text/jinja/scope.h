#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "text/jinja/syntax.h"

namespace quire::jinja {

/// The variables of the template's top level, a loop's body, a macro's call or a block. It is shared only so that a
/// macro can tell whether the scope that defined it has ended; a parent always outlives its children.
class Scope : public std::enable_shared_from_this<Scope> {
 public:
  Scope(const Scope* parent, Budget& budget) : parent_(parent), charge_(budget) {}

  /// Looks here and then outwards. Null if no scope has the variable.
  const Value* find(Symbol symbol) const {
    for (const Scope* scope = this; scope; scope = scope->parent_) {
      if (const std::size_t at = scope->position(symbol); at < scope->variables_.size()) {
        return &scope->variables_[at].second;
      }
    }
    return nullptr;
  }

  void set(Symbol symbol, Value value) {
    const std::size_t at = position(symbol);
    if (at < variables_.size()) {
      variables_[at].second = std::move(value);
      return;
    }
    const std::size_t capacity = variables_.capacity();
    variables_.emplace_back(symbol, std::move(value));
    charge_.add((variables_.capacity() - capacity) * sizeof(variables_.front()));
  }

  void clear() { variables_.clear(); }

 private:
  std::size_t position(Symbol symbol) const {
    std::size_t at = 0;
    while (at < variables_.size() && variables_[at].first != symbol) ++at;
    charge_.budget().step(at / 16);
    return at;
  }

  const Scope* parent_;
  MemoryCharge charge_;
  std::vector<std::pair<Symbol, Value>> variables_;
};

}  // namespace quire::jinja
