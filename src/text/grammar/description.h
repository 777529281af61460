#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "text/grammar/rule.h"

namespace quire::grammar {

/// What a Rule was made from. The functions of rule.h say what each form means.
struct Description {
  struct Literal {
    std::string text;
    bool is_markup = false;
  };
  struct FreeText {
    std::vector<std::string> avoided;
  };
  struct Series {
    std::vector<Rule> parts;
  };
  struct Choice {
    std::vector<Rule> alternatives;
  };
  struct Repeat {
    Rule part;
    Rule separator;
    int least = 0;
    std::optional<int> most;
  };
  struct Schema {
    std::shared_ptr<const Json> root;
    SchemaOptions options;
    bool only_objects = false;
    std::optional<ArgumentSyntax> arguments;
  };

  std::variant<Literal, FreeText, Series, Choice, Repeat, Schema> form;
};

}  // namespace quire::grammar
