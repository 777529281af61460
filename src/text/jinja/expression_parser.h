#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace quire::jinja {

/// How deep blocks and brackets may lie in each other.
inline constexpr int kMaxNesting = 100;

/// How many operators may apply in turn, as in `a + b + c`.
inline constexpr int kMaxExpressionHeight = 500;

/// Reads tokens, and expressions from them by Jinja's grammar.
class ExpressionParser {
 public:
  /// Levels of nesting, for as long as it lives.
  class Nested {
   public:
    explicit Nested(ExpressionParser& parser, int levels = 1);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { parser_.nesting_ -= levels_; }

   private:
    ExpressionParser& parser_;
    int levels_;
  };

  explicit ExpressionParser(std::vector<Token> tokens);

  const Token& peek(std::size_t ahead = 0) const;
  const Token& take();

  /// Whether that name or symbol comes next. `accept` and `expect` also take it.
  bool sees(std::string_view text, std::size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  const Token& expect(Token::Kind kind, std::string_view description);
  [[noreturn]] void unexpected(std::string_view expected) const;

  /// An expression at the current line.
  Expression make(Expression::Kind kind) const;
  Expression constant(Value value) const;
  static void add_operand(Expression& parent, Expression operand);

  Expression expression();

  /// An expression that leaves a following `if` alone.
  Expression disjunction();

  /// One `item`, or a tuple of several with commas and without brackets.
  Expression bare_tuple(Expression (ExpressionParser::*item)());

  /// A variable, or a tuple of targets in brackets.
  Expression target();
  Expression variable();

  /// Reads one filter's name and arguments.
  Expression filter(Expression subject);

  /// The names met so far, by symbol.
  const std::vector<std::string>& names() const { return names_; }

  /// Where a variable was last met, as a count of tokens; and the count so far.
  std::size_t last_mention(Symbol symbol) const { return last_mentions_[symbol]; }
  std::size_t position() const { return at_; }

 private:
  Expression wrap(Expression::Kind kind, Expression operand) const;
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression arithmetic(std::size_t precedence = 0);
  std::optional<Operator> accept_operator(Operator first, Operator last);
  Expression filtered();
  Expression unary();
  Expression postfix(Expression subject);
  Expression subscript(Expression subject);
  Expression test(Expression subject);
  Expression primary();
  Expression literal();
  Expression collection(Expression::Kind kind, std::string_view closing);
  Expression with_arguments(Expression call);
  Value name();
  Symbol intern(const std::string& spelling);

  std::vector<Token> tokens_;
  std::size_t at_ = 0;
  int nesting_ = 0;
  std::vector<std::string> names_;
  std::vector<std::size_t> last_mentions_;
  std::map<std::string, Symbol> symbols_;
};

}  // namespace quire::jinja
