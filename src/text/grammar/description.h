#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "text/grammar/rule.h"

namespace quire::grammar {

/// Keys that come before an object's others, so that it can start as a given text does.
struct KeyOrder {
  std::vector<std::string> first;
  std::optional<std::string> next_prefix;  ///< Those that start with it follow them.
  bool adds_keys = false;                  ///< An object may have them even if its schema does not name them.
};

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
    std::string text;  ///< Parsed, it would take many times the memory, and most requests find their grammar made.
    std::string text_digest;
    SchemaOptions options;
    bool only_objects = false;
    std::optional<ArgumentSyntax> arguments;
    KeyOrder key_order;

    Json parse() const;
  };

  struct Pattern {
    std::string text;
    std::string field;
  };

  std::variant<Literal, FreeText, Series, Choice, Repeat, Schema, Pattern> form;
};

void for_each_schema(const Rule& rule, const std::function<void(const Description::Schema&)>& visit);

}  // namespace quire::grammar
