#pragma once

#include <map>
#include <set>
#include <string>

#include "spec/constraint.h"
#include "text/grammar/rule.h"
#include "text/grammar/validator.h"

namespace quire::grammar {

/// A compiled rule.
class Grammar : public Constraint {
 public:
  /// A validator for each schema in `rule` whose values the masks alone do not make valid, by its SchemaOptions::field.
  /// Most schemas need none. `rule` is the one that was compiled. It is not for the engine's thread or the I/O thread.
  std::map<std::string, Validator> validators(const Rule& rule) const;

 protected:
  /// `unenforced` has the digests of those schemas' texts.
  explicit Grammar(std::set<std::string> unenforced) : unenforced_(std::move(unenforced)) {}
  Grammar(const Grammar&) = default;

 private:
  std::set<std::string> unenforced_;
};

}  // namespace quire::grammar
