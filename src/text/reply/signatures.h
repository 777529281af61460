#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/format.h"

namespace quire {

class Toolbox;

/// The kinds of JSON value that a schema allows. None at all if it does not say.
struct ValueTypes {
  ValueTypes& operator|=(const ValueTypes& other);

  bool string = false;
  bool number = false;
  bool boolean = false;
  bool null = false;
  bool array = false;
  bool object = false;
};

/// The little of a chat's tools that reading its reply takes. It refers to nothing of the request. Immutable, so any
/// thread may use it.
class ToolSignatures {
 public:
  struct Argument {
    std::string name;
    ValueTypes types;
  };

  struct Signature {
    ValueTypes types_of(std::string_view argument) const;

    std::string name;
    std::vector<Argument> arguments;  ///< Sorted by name. Only for a format whose strings have no quotes.
    ValueTypes other_arguments;
  };

  ToolSignatures(const Toolbox& tools, const ReplyFormat& format);

  /// Sorted by name.
  std::span<const Signature> all() const { return signatures_; }
  const Signature* find(std::string_view name) const;

 private:
  std::vector<Signature> signatures_;
};

}  // namespace quire
