#include "text/jinja/parser.h"

#include <algorithm>

#include "base/units.h"
#include "text/jinja/expression_parser.h"

namespace quire::jinja {
namespace {

using Kind = Expression::Kind;

/// Reads statements. Macros and the blocks `call`, `filter`, `set` and `generation` become expressions that are
/// assigned or written, so the evaluator needs no statement for them.
class Parser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  Program program() {
    Program result;
    while (peek().kind != Token::Kind::end) result.body.push_back(statement());
    result.names = names();
    return result;
  }

 private:
  static Statement output(Expression value) { return {.kind = Statement::Kind::output, .value = std::move(value)}; }

  static Statement assignment(Expression variable, Expression value) {
    return {.kind = Statement::Kind::assign, .value = std::move(value), .target = std::move(variable)};
  }

  void end_tag() { expect(Token::Kind::block_end, "'%}'"); }

  /// Ends the current tag, and reads up to the name of a tag that is `closing` or one of `dividers`.
  Body body(std::string_view closing, std::initializer_list<std::string_view> dividers = {}) {
    const Nested nested(*this);
    const int line = peek().line;
    accept(":");
    end_tag();
    const auto is_next_tag = [&](std::string_view tag) {
      return peek().kind == Token::Kind::block_begin && sees(tag, 1);
    };
    Body statements;
    while (!is_next_tag(closing) && std::ranges::none_of(dividers, is_next_tag)) {
      if (peek().kind == Token::Kind::end) syntax_error(line, "this block lacks its '{}'", closing);
      statements.push_back(statement());
    }
    take();
    return statements;
  }

  /// A body that `break` and `continue` cannot leave, with its closing tag's name.
  Body closed_body(std::string_view closing) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Body statements = body(closing);
    in_loop_ = was_in_loop;
    take();
    return statements;
  }

  Statement statement() {
    if (peek().kind == Token::Kind::data) {
      Expression data = constant(Text::constant(peek().text));
      take();
      return output(std::move(data));
    }
    if (take().kind == Token::Kind::output_begin) {
      Expression value = bare_tuple(&Parser::expression);
      expect(Token::Kind::output_end, "'}}'");
      return output(std::move(value));
    }
    Statement result = tag();
    end_tag();
    return result;
  }

  Statement tag() {
    const Token& word = expect(Token::Kind::name, "the name of a tag");
    if (word.text == "if") return branch();
    if (word.text == "for") return loop();
    if (word.text == "set") return set();
    if (word.text == "with") return with();
    if (word.text == "macro") return macro();
    if (word.text == "call") return call_block();
    if (word.text == "filter") return output(capture(true, "endfilter"));
    if (word.text == "generation") return output(capture(false, "endgeneration"));
    if (word.text == "print") return output(expression());
    if (word.text == "break" || word.text == "continue") {
      if (!in_loop_) syntax_error(word.line, "'{}' is outside a loop", word.text);
      return {.kind = word.text == "break" ? Statement::Kind::exit : Statement::Kind::next};
    }
    if (word.text.starts_with("end") || word.text == "else" || word.text == "elif") {
      syntax_error(word.line, "'{}' belongs to no open block", word.text);
    }
    syntax_error(word.line, "the tag '{}' is not supported", word.text);
  }

  Statement branch() {
    Statement result{.kind = Statement::Kind::branch};
    do {
      Expression condition = bare_tuple(&Parser::expression);
      result.body.push_back(
          {.kind = Statement::Kind::when, .value = std::move(condition), .body = body("endif", {"elif", "else"})});
    } while (accept("elif"));
    if (accept("else")) result.otherwise = body("endif");
    take();
    return result;
  }

  Statement loop() {
    Statement result{.kind = Statement::Kind::loop, .target = bare_tuple(&Parser::target)};
    expect("in");
    result.value = bare_tuple(&Parser::disjunction);
    if (accept("if")) result.condition = expression();
    result.recursive = accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    result.body = body("endfor", {"else"});
    in_loop_ = was_in_loop;
    if (accept("else")) result.otherwise = body("endfor");
    take();
    return result;
  }

  Statement set() {
    Expression place = bare_tuple(&Parser::target);
    if (place.kind == Kind::variable && accept(".")) {
      Expression attribute = make(Kind::attribute);
      attribute.value = Text::constant(expect(Token::Kind::name, "a name").text);
      add_operand(attribute, std::move(place));
      place = std::move(attribute);
    }
    return assignment(std::move(place), accept("=") ? bare_tuple(&Parser::expression) : capture(accept("|"), "endset"));
  }

  Statement with() {
    Statement result{.kind = Statement::Kind::scope, .value = make(Kind::tuple), .target = make(Kind::tuple)};
    while (peek().kind != Token::Kind::block_end) {
      if (!result.value.operands.empty()) expect(",");
      add_operand(*result.target, target());
      expect("=");
      add_operand(result.value, expression());
    }
    result.body = body("endwith");
    take();
    return result;
  }

  /// A block's text, passed through the filters that its tag names.
  Expression capture(bool has_filter, std::string_view closing) {
    Expression result = make(Kind::capture);
    for (; has_filter; has_filter = accept("|")) result = filter(std::move(result));
    // The block lies below its filters in the tree.
    const Nested nested(*this, result.height - 1);
    Expression* innermost = &result;
    while (innermost->kind == Kind::filter) innermost = &innermost->operands.front();
    innermost->body = closed_body(closing);
    return result;
  }

  Statement macro() {
    Expression macro_name = variable();
    Expression definition = signature(macro_name.value);
    read_macro_body(definition, "endmacro");
    return assignment(std::move(macro_name), std::move(definition));
  }

  Statement call_block() {
    Expression caller = make(Kind::keyword);
    caller.value = Text::constant("caller");
    Expression definition =
        sees("(") ? signature(caller.value) : Expression{.kind = Kind::macro, .value = caller.value};
    Expression call = expression();
    if (call.kind != Kind::call) syntax_error(call.line, "'call' needs a call");
    read_macro_body(definition, "endcall");
    add_operand(caller, std::move(definition));
    add_operand(call, std::move(caller));
    return output(std::move(call));
  }

  Expression signature(const Value& macro_name) {
    Expression definition = make(Kind::macro);
    definition.value = macro_name;
    expect("(");
    while (!sees(")")) {
      Expression parameter = variable();
      parameter.kind = Kind::keyword;
      if (accept("=")) add_operand(parameter, expression());
      add_operand(definition, std::move(parameter));
      if (!accept(",")) break;
    }
    expect(")");
    return definition;
  }

  /// A macro takes `caller`, `varargs` and `kwargs` only if its body mentions them.
  void read_macro_body(Expression& definition, std::string_view closing) {
    const std::size_t start = position();
    definition.body = closed_body(closing);
    for (const auto& [symbol, kind] : {std::pair{kCaller, Kind::keyword}, std::pair{kVarargs, Kind::spread},
                                       std::pair{kKwargs, Kind::spread_keywords}}) {
      const bool declared = std::ranges::count(definition.operands, symbol, &Expression::symbol) > 0;
      if (last_mention(symbol) <= start || declared) continue;
      add_operand(definition, {.kind = kind, .symbol = symbol, .value = Text::constant(names()[symbol])});
    }
  }

  bool in_loop_ = false;
};

}  // namespace

Program parse(std::string_view source) {
  if (source.size() > kMaxSourceSize) {
    fail(ErrorKind::bad_file, "the template is larger than the limit of {}", format_size(kMaxSourceSize));
  }
  if (!utf8::is_valid(source)) fail(ErrorKind::bad_file, "the template is not valid UTF-8");
  return Parser(tokenize(source)).program();
}

}  // namespace quire::jinja
