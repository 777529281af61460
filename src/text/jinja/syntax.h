#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace quire::jinja {

/// A variable's name, as an index into Program::names.
using Symbol = std::size_t;

/// The names that the evaluator binds by itself.
inline constexpr Symbol kLoop = 0;
inline constexpr Symbol kCaller = 1;
inline constexpr Symbol kVarargs = 2;
inline constexpr Symbol kKwargs = 3;

struct Statement;
using Body = std::vector<Statement>;

struct Expression {
  /// Each comment lists the operands, and then the other members that the kind uses.
  enum class Kind {
    constant,         ///< `value`.
    variable,         ///< `symbol`, and its name in `value`.
    list,             ///< The items.
    tuple,            ///< The items.
    dict,             ///< Keys and values in turn.
    attribute,        ///< The subject; the name in `value`.
    item,             ///< The subject and the key.
    slice,            ///< The subject, start, stop and step.
    call,             ///< The callee and the arguments.
    filter,           ///< The subject and the arguments; `builtin`, and its name in `value`.
    test,             ///< As a filter.
    keyword,          ///< An argument; its name in `value`. As a macro's parameter, the default if any; `symbol`.
    spread,           ///< An argument `*items`, or the parameter `varargs`.
    spread_keywords,  ///< An argument `**entries`, or the parameter `kwargs`.
    negative,         ///< A number.
    positive,         ///< A number.
    logical_not,      ///< One operand.
    logical_and,      ///< Two operands.
    logical_or,       ///< Two operands.
    binary,           ///< Two operands; `operation`.
    comparison,       ///< The first operand, and a link for each further one, as in `a < b <= c`.
    link,             ///< One operand; `operation`.
    conditional,      ///< The result, the condition and, if there is one, the alternative.
    capture,          ///< What `body` writes, as a string.
    macro,            ///< The parameters; `body`, and the name in `value`.
  };

  Kind kind = Kind::constant;
  int line = 0;
  int height = 1;  ///< Of the tree of operands.
  Operator operation = Operator::add;
  Symbol symbol = 0;
  const Builtin* builtin = nullptr;  ///< Null if unknown, which is an error only once it is reached.
  Value value;
  std::vector<Expression> operands;
  Body body;
};

struct Statement {
  enum class Kind {
    output,  ///< Writes `value`.
    assign,  ///< Sets `target` to `value`.
    branch,  ///< Runs the first of the `when` statements in `body` whose `value` holds, or else `otherwise`.
    when,    ///< An `if` or `elif` with its `body`.
    loop,    ///< Runs `body` with `target` set to each item of `value` that meets `condition`, or else `otherwise`.
    scope,   ///< Runs `body` in a new scope, where `target` is set to `value`.
    exit,    ///< `break`.
    next,    ///< `continue`.
  };

  Kind kind = Kind::output;
  bool recursive = false;
  Expression value;
  std::optional<Expression> target;  ///< A variable, an attribute of a variable, or a tuple of targets.
  std::optional<Expression> condition;
  Body body;
  Body otherwise;
};

/// A parsed template. Immutable, so any thread may render it.
struct Program {
  Body body;
  std::vector<std::string> names;
};

}  // namespace quire::jinja
