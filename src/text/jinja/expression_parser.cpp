#include "text/jinja/expression_parser.h"

#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/numbers.h"

namespace quire::jinja {

using Kind = Expression::Kind;

ExpressionParser::Nested::Nested(ExpressionParser& parser, int levels) : parser_(parser), levels_(levels) {
  parser.nesting_ += levels;
  if (parser.nesting_ > kMaxNesting) {
    syntax_error(parser.peek().line, "the template is nested deeper than the limit of {} levels", kMaxNesting);
  }
}

ExpressionParser::ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {
  // In the order of kLoop and its kin.
  for (const char* spelling : {"loop", "caller", "varargs", "kwargs"}) intern(spelling);
}

const Token& ExpressionParser::peek(std::size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  ++at_;
  return token;
}

bool ExpressionParser::sees(std::string_view text, std::size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) && token.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!sees(text)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) unexpected(fmt::format("'{}'", text));
}

const Token& ExpressionParser::expect(Token::Kind kind, std::string_view description) {
  if (peek().kind != kind) unexpected(description);
  return take();
}

void ExpressionParser::unexpected(std::string_view expected) const {
  syntax_error(peek().line, "expected {}, not '{}'", expected, utf8::repair(peek().text.substr(0, 40)));
}

Expression ExpressionParser::make(Kind kind) const {
  return {.kind = kind, .line = peek().line};
}

Expression ExpressionParser::constant(Value value) const {
  return {.kind = Kind::constant, .line = peek().line, .value = std::move(value)};
}

void ExpressionParser::add_operand(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxExpressionHeight) {
    syntax_error(operand.line, "an expression chains more than the limit of {} operators", kMaxExpressionHeight);
  }
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::wrap(Kind kind, Expression operand) const {
  Expression parent = {.kind = kind, .line = tokens_[at_ - 1].line};
  add_operand(parent, std::move(operand));
  return parent;
}

Expression ExpressionParser::bare_tuple(Expression (ExpressionParser::*item)()) {
  Expression first = (this->*item)();
  if (!sees(",")) return first;
  Expression tuple = wrap(Kind::tuple, std::move(first));
  const auto ends = [&] {
    return peek().kind == Token::Kind::block_end || peek().kind == Token::Kind::output_end || sees(")") || sees("in") ||
           sees("=");
  };
  while (accept(",") && !ends()) add_operand(tuple, (this->*item)());
  return tuple;
}

Expression ExpressionParser::expression() {
  const Nested nested(*this);
  Expression result = disjunction();
  while (accept("if")) {
    result = wrap(Kind::conditional, std::move(result));
    add_operand(result, disjunction());
    if (accept("else")) add_operand(result, expression());
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression result = conjunction();
  while (accept("or")) {
    result = wrap(Kind::logical_or, std::move(result));
    add_operand(result, conjunction());
  }
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = negation();
  while (accept("and")) {
    result = wrap(Kind::logical_and, std::move(result));
    add_operand(result, negation());
  }
  return result;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nested nested(*this);
  return wrap(Kind::logical_not, negation());
}

std::optional<Operator> ExpressionParser::accept_operator(Operator first, Operator last) {
  for (int index = static_cast<int>(first); index <= static_cast<int>(last); ++index) {
    const auto operation = static_cast<Operator>(index);
    if (accept(spelling(operation))) return operation;
    if (operation == Operator::not_in && sees("not") && sees("in", 1)) {
      at_ += 2;
      return operation;
    }
  }
  return std::nullopt;
}

Expression ExpressionParser::comparison() {
  Expression chain = wrap(Kind::comparison, arithmetic());
  while (const auto operation = accept_operator(Operator::equal, Operator::not_in)) {
    Expression link = wrap(Kind::link, arithmetic());
    link.operation = *operation;
    add_operand(chain, std::move(link));
  }
  return std::move(chain.operands.size() == 1 ? chain.operands.front() : chain);
}

Expression ExpressionParser::arithmetic(std::size_t precedence) {
  using enum Operator;
  // From the loosest to the tightest. In Jinja, `**` too groups from the left.
  static constexpr std::pair<Operator, Operator> kLevels[] = {
      {add, subtract}, {concatenate, concatenate}, {multiply, modulo}, {power, power}};
  if (precedence == std::size(kLevels)) return filtered();
  Expression result = arithmetic(precedence + 1);
  while (const auto operation = accept_operator(kLevels[precedence].first, kLevels[precedence].second)) {
    result = wrap(Kind::binary, std::move(result));
    result.operation = *operation;
    add_operand(result, arithmetic(precedence + 1));
  }
  return result;
}

Expression ExpressionParser::filtered() {
  Expression result = unary();
  while (true) {
    if (accept("|")) {
      result = filter(std::move(result));
    } else if (accept("is")) {
      result = test(std::move(result));
    } else if (sees("(")) {
      result = with_arguments(wrap(Kind::call, std::move(result)));
    } else {
      return result;
    }
  }
}

Expression ExpressionParser::unary() {
  if (!sees("-") && !sees("+")) return postfix(primary());
  const Nested nested(*this);
  const Kind kind = take().text == "-" ? Kind::negative : Kind::positive;
  return wrap(kind, unary());
}

Expression ExpressionParser::postfix(Expression subject) {
  while (true) {
    if (sees(".") && peek(1).kind == Token::Kind::integer) {
      take();
      subject = wrap(Kind::item, std::move(subject));
      add_operand(subject, literal());
    } else if (accept(".")) {
      subject = wrap(Kind::attribute, std::move(subject));
      subject.value = name();
    } else if (accept("[")) {
      subject = subscript(std::move(subject));
    } else if (sees("(")) {
      subject = with_arguments(wrap(Kind::call, std::move(subject)));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [&] { return sees(":") || sees("]") ? constant(None{}) : expression(); };
  Expression result = wrap(Kind::item, std::move(subject));
  add_operand(result, sees(":") ? bound() : bare_tuple(&ExpressionParser::expression));
  if (accept(":")) {
    result.kind = Kind::slice;
    add_operand(result, bound());
    add_operand(result, accept(":") ? bound() : constant(None{}));
  }
  expect("]");
  return result;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression result = wrap(Kind::filter, std::move(subject));
  result.value = name();
  result.builtin = find_filter(result.value.as_text().view());
  return sees("(") ? with_arguments(std::move(result)) : std::move(result);
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = accept("not");
  Expression result = wrap(Kind::test, std::move(subject));
  result.value = name();
  result.builtin = find_test(result.value.as_text().view());
  const Token::Kind next = peek().kind;
  const bool is_word = next == Token::Kind::name && !sees("else") && !sees("or") && !sees("and") && !sees("if");
  const bool is_literal = next == Token::Kind::string || next == Token::Kind::integer || next == Token::Kind::real;
  if (sees("(")) {
    result = with_arguments(std::move(result));
  } else if (is_word || is_literal || sees("[") || sees("{")) {
    add_operand(result, postfix(primary()));
  }
  return negated ? wrap(Kind::logical_not, std::move(result)) : std::move(result);
}

Expression ExpressionParser::with_arguments(Expression call) {
  expect("(");
  while (!sees(")")) {
    if (sees("*") || sees("**")) {
      const Kind kind = take().text == "*" ? Kind::spread : Kind::spread_keywords;
      add_operand(call, wrap(kind, expression()));
    } else if (peek().kind == Token::Kind::name && sees("=", 1)) {
      Expression keyword = make(Kind::keyword);
      keyword.value = name();
      take();
      add_operand(keyword, expression());
      add_operand(call, std::move(keyword));
    } else {
      add_operand(call, expression());
    }
    if (!accept(",")) break;
  }
  expect(")");
  return call;
}

Expression ExpressionParser::primary() {
  if (accept("[")) return collection(Kind::list, "]");
  if (accept("{")) return collection(Kind::dict, "}");
  if (accept("(")) {
    Expression inner = sees(")") ? make(Kind::tuple) : bare_tuple(&ExpressionParser::expression);
    expect(")");
    return inner;
  }
  if (accept("true") || accept("True")) return constant(true);
  if (accept("false") || accept("False")) return constant(false);
  if (accept("none") || accept("None")) return constant(None{});
  return peek().kind == Token::Kind::name ? variable() : literal();
}

Expression ExpressionParser::literal() {
  Expression result = make(Kind::constant);
  if (peek().kind == Token::Kind::string) {
    std::string text;
    while (peek().kind == Token::Kind::string) text += take().text;
    result.value = Text::constant(text);
  } else if (peek().kind == Token::Kind::real) {
    result.value = parse_real(take().text).value();
  } else {
    const std::string& digits = expect(Token::Kind::integer, "an expression").text;
    const auto integer = parse_integer(digits, 0);
    if (!integer) syntax_error(result.line, "'{}' is not an integer of at most 128 bits", digits);
    result.value = *integer;
  }
  return result;
}

Expression ExpressionParser::collection(Kind kind, std::string_view closing) {
  Expression result = make(kind);
  while (!sees(closing)) {
    add_operand(result, expression());
    if (kind == Kind::dict) {
      expect(":");
      add_operand(result, expression());
    }
    if (!accept(",")) break;
  }
  expect(closing);
  return result;
}

Expression ExpressionParser::target() {
  if (!accept("(")) return variable();
  const Nested nested(*this);
  Expression inner = bare_tuple(&ExpressionParser::target);
  expect(")");
  return inner;
}

Expression ExpressionParser::variable() {
  Expression result = make(Kind::variable);
  result.value = name();
  result.symbol = intern(std::string(result.value.as_text().view()));
  last_mentions_[result.symbol] = at_;
  return result;
}

Value ExpressionParser::name() {
  return Text::constant(expect(Token::Kind::name, "a name").text);
}

Symbol ExpressionParser::intern(const std::string& spelling) {
  const auto [entry, is_new] = symbols_.emplace(spelling, names_.size());
  if (is_new) {
    names_.push_back(spelling);
    last_mentions_.push_back(0);
  }
  return entry->second;
}

}  // namespace quire::jinja
