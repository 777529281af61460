#include "text/jinja/evaluator.h"

#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/loop.h"
#include "text/jinja/print.h"
#include "text/jinja/scope.h"

namespace quire::jinja {
namespace {

using Kind = Expression::Kind;

/// How a statement ended.
enum class Flow { normal, exit, next };

class Evaluator {
 public:
  Evaluator(const Program& program, const Dict& variables, Runtime& runtime)
      : runtime_(runtime), budget_(runtime.budget()) {
    for (const std::string& name : program.names) {
      if (const Value* value = variables.find(name)) {
        globals_.emplace_back(*value);
      } else if (const Builtin* function = find_global(name)) {
        globals_.emplace_back(make_function(*function));
      } else {
        globals_.emplace_back();
      }
    }
  }

  /// What `body` writes in a new scope.
  Text capture(const Body& body, const Scope* parent) { return capture(body, *new_scope(parent)); }

  int line() const { return line_; }

 private:
  class Macro final : public Object {
   public:
    Macro(Evaluator& evaluator, const Expression& definition, Scope& scope)
        : evaluator_(evaluator), definition_(definition), scope_(scope.weak_from_this()) {}

    std::string_view type_name() const override { return "Macro"; }
    bool is_callable() const override { return true; }

    std::optional<Value> attribute(std::string_view name) override {
      return name == "name" ? std::optional(definition_.value) : std::nullopt;
    }

    Value call(Call& call) override {
      if (scope_.expired()) stop("a macro is called after the end of the block that defines it");
      const DepthGuard guard(call.budget());
      const auto scope = evaluator_.new_scope(scope_.lock().get());
      evaluator_.bind_parameters(definition_, call.arguments(), *scope);
      return evaluator_.capture(definition_.body, *scope);
    }

   private:
    Evaluator& evaluator_;
    const Expression& definition_;
    std::weak_ptr<Scope> scope_;
  };

  std::shared_ptr<Scope> new_scope(const Scope* parent) {
    budget_.step(4);
    return std::make_shared<Scope>(parent, budget_);
  }

  Text capture(const Body& body, Scope& scope) {
    TextBuilder out(budget_);
    run(body, scope, out);
    return std::move(out).finish();
  }

  Flow run(const Body& body, Scope& scope, TextBuilder& out) {
    const DepthGuard guard(budget_);
    for (const Statement& statement : body) {
      if (const Flow flow = run(statement, scope, out); flow != Flow::normal) return flow;
    }
    return Flow::normal;
  }

  Flow run(const Statement& statement, Scope& scope, TextBuilder& out) {
    switch (statement.kind) {
      case Statement::Kind::output:
        out.append(to_text(evaluate(statement.value, scope), budget_));
        return Flow::normal;
      case Statement::Kind::assign:
        assign(*statement.target, evaluate(statement.value, scope), scope);
        return Flow::normal;
      case Statement::Kind::branch:
        for (const Statement& when : statement.body) {
          if (evaluate(when.value, scope).truthy()) return run(when.body, scope, out);
        }
        return run(statement.otherwise, scope, out);
      case Statement::Kind::loop:
        return run_loop(statement, evaluate(statement.value, scope), 0, scope, out);
      case Statement::Kind::scope: {
        const auto inner = new_scope(&scope);
        assign(*statement.target, evaluate(statement.value, scope), *inner);
        return run(statement.body, *inner, out);
      }
      case Statement::Kind::exit:
        return Flow::exit;
      case Statement::Kind::next:
        return Flow::next;
      default:
        panic("a statement is out of its place");
    }
  }

  Flow run_loop(const Statement& statement, const Value& iterable, int level, Scope& outer, TextBuilder& out) {
    const Loop::Hooks hooks = loop_hooks(statement, level, outer);
    const auto loop = std::make_shared<Loop>(Items(iterable, budget_), level, hooks, budget_);
    const auto scope = new_scope(&outer);
    // Jinja runs the `else` block unless some pass reached the end of the body.
    bool completed_a_pass = false;
    while (const Value* item = loop->next()) {
      scope->set(kLoop, loop);
      assign(*statement.target, *item, *scope);
      const Flow flow = run(statement.body, *scope, out);
      scope->clear();
      if (flow == Flow::exit) break;
      completed_a_pass = completed_a_pass || flow == Flow::normal;
    }
    loop->finish();
    return completed_a_pass ? Flow::normal : run(statement.otherwise, *scope, out);
  }

  Loop::Hooks loop_hooks(const Statement& statement, int level, Scope& outer) {
    Loop::Hooks hooks;
    if (statement.condition) {
      hooks.accepts = [this, &statement, scope = new_scope(&outer)](const Value& item) {
        assign(*statement.target, item, *scope);
        return evaluate(*statement.condition, *scope).truthy();
      };
    }
    if (statement.recursive) {
      hooks.recurse = [this, &statement, level, &outer](const Value& items) -> Value {
        TextBuilder out(budget_);
        run_loop(statement, items, level + 1, outer, out);
        return std::move(out).finish();
      };
    }
    return hooks;
  }

  void assign(const Expression& target, Value value, Scope& scope) {
    budget_.step();
    line_ = target.line;
    if (target.kind == Kind::variable) return scope.set(target.symbol, std::move(value));
    if (target.kind == Kind::attribute) {
      const Value owner = evaluate(target.operands.front(), scope);
      auto* space = dynamic_cast<Namespace*>(owner.object());
      if (!space) owner.reject("a namespace, whose attributes can be set");
      return space->set(target.value, std::move(value));
    }
    const Items items(value, budget_);
    if (items.size() != target.operands.size()) {
      stop("expected {} values to unpack, not {}", target.operands.size(), items.size());
    }
    for (std::size_t at = 0; at < items.size(); ++at) assign(target.operands[at], items[at], scope);
  }

  void bind_parameters(const Expression& macro, Arguments& arguments, Scope& scope) {
    std::span<const Value> positional = arguments.positional;
    std::vector<Dict::Entry>& keywords = arguments.keywords;
    for (const Expression& parameter : macro.operands) {
      budget_.step();
      if (parameter.kind == Kind::spread) {
        scope.set(kVarargs, List(budget_, List::Kind::tuple, std::exchange(positional, {})));
      } else if (parameter.kind == Kind::spread_keywords) {
        Dict rest(budget_);
        for (const auto& [key, value] : std::exchange(keywords, {})) rest.set(key, value);
        scope.set(kKwargs, std::move(rest));
      } else if (!positional.empty() && parameter.symbol != kCaller) {
        scope.set(parameter.symbol, positional.front());
        positional = positional.subspan(1);
      } else {
        scope.set(parameter.symbol, take_keyword(parameter, keywords, scope));
      }
    }
    const std::string_view name = macro.value.as_text().view();
    if (!positional.empty()) stop("the macro '{}' got {} arguments too many", name, positional.size());
    if (keywords.empty()) return;
    stop("the macro '{}' got the unexpected argument '{}'", name, keywords.front().key.as_text().view());
  }

  Value take_keyword(const Expression& parameter, std::vector<Dict::Entry>& keywords, Scope& scope) {
    const auto found = std::ranges::find_if(
        keywords, [&](const Dict::Entry& entry) { return equal(entry.key, parameter.value, budget_); });
    if (found == keywords.end()) {
      return parameter.operands.empty() ? Undefined{parameter.value.as_text()} : evaluate(parameter.operands[0], scope);
    }
    Value value = std::move(found->value);
    budget_.step(keywords.size());
    keywords.erase(found);
    return value;
  }

  /// Its larger cases stay out of line, so that the deepest allowed recursion fits on a thread's stack of 2 MiB.
  Value evaluate(const Expression& expression, Scope& scope) {
    const DepthGuard guard(budget_);
    line_ = expression.line;
    const std::vector<Expression>& operands = expression.operands;
    switch (expression.kind) {
      case Kind::constant:
        return expression.value;
      case Kind::variable:
        return look_up(expression, scope);
      case Kind::list:
      case Kind::tuple:
        return make_list(expression, scope);
      case Kind::dict:
        return make_dict(expression, scope);
      case Kind::call:
        return call(expression, scope);
      case Kind::filter:
      case Kind::test:
        return call_builtin(expression, scope);
      case Kind::comparison:
        return compare_chain(expression, scope);
      case Kind::conditional:
        if (evaluate(operands[1], scope).truthy()) return evaluate(operands[0], scope);
        return operands.size() > 2 ? evaluate(operands[2], scope) : Value();
      case Kind::capture:
        return capture(expression.body, &scope);
      case Kind::macro:
        return std::make_shared<Macro>(*this, expression, scope);
      default:
        return operate(expression, evaluate(operands[0], scope), scope);
    }
  }

  /// Finishes an expression whose first operand has the value `first`.
  Value operate(const Expression& expression, Value first, Scope& scope) {
    const auto operand = [&](std::size_t index) {
      Value value = evaluate(expression.operands[index], scope);
      line_ = expression.line;
      return value;
    };
    line_ = expression.line;
    switch (expression.kind) {
      case Kind::attribute:
        return get_attribute(first, expression.value.as_text());
      case Kind::item:
        return get_item(first, operand(1), budget_);
      case Kind::slice:
        return get_slice(first, {operand(1), operand(2), operand(3)}, budget_);
      case Kind::negative:
        return negate(first);
      case Kind::positive:
        return negate(negate(first));
      case Kind::logical_not:
        return !first.truthy();
      case Kind::logical_and:
        return first.truthy() ? operand(1) : std::move(first);
      case Kind::logical_or:
        return first.truthy() ? std::move(first) : operand(1);
      case Kind::binary:
        return apply(expression.operation, first, operand(1), budget_);
      default:
        panic("an expression is out of its place");
    }
  }

  Value look_up(const Expression& variable, const Scope& scope) const {
    if (const Value* value = scope.find(variable.symbol)) return *value;
    const std::optional<Value>& global = globals_[variable.symbol];
    return global ? *global : Undefined{variable.value.as_text()};
  }

  [[gnu::noinline]] Value make_list(const Expression& expression, Scope& scope) {
    List list(budget_, expression.kind == Kind::tuple ? List::Kind::tuple : List::Kind::list);
    for (const Expression& item : expression.operands) list.push(evaluate(item, scope));
    return list;
  }

  [[gnu::noinline]] Value make_dict(const Expression& expression, Scope& scope) {
    Dict dict(budget_);
    for (std::size_t at = 0; at < expression.operands.size(); at += 2) {
      Value key = evaluate(expression.operands[at], scope);
      dict.set(std::move(key), evaluate(expression.operands[at + 1], scope));
    }
    return dict;
  }

  [[gnu::noinline]] bool compare_chain(const Expression& chain, Scope& scope) {
    Value left = evaluate(chain.operands.front(), scope);
    for (const Expression& link : std::span(chain.operands).subspan(1)) {
      Value right = evaluate(link.operands.front(), scope);
      if (!apply(link.operation, left, right, budget_).truthy()) return false;
      left = std::move(right);
    }
    return true;
  }

  Arguments arguments_of(const Expression& expression, Scope& scope) {
    Arguments arguments;
    for (const Expression& argument : std::span(expression.operands).subspan(1)) {
      if (argument.kind == Kind::keyword) {
        arguments.keywords.push_back({argument.value, evaluate(argument.operands.front(), scope)});
      } else if (argument.kind == Kind::spread || argument.kind == Kind::spread_keywords) {
        spread(evaluate(argument.operands.front(), scope), argument.kind == Kind::spread_keywords, arguments);
      } else {
        arguments.positional.push_back(evaluate(argument, scope));
      }
    }
    line_ = expression.line;
    return arguments;
  }

  void spread(const Value& values, bool as_keywords, Arguments& arguments) {
    for (const Value& item : Items(values, budget_)) {
      budget_.step();
      if (arguments.positional.size() + arguments.keywords.size() >= kMaxSpreadArguments) {
        stop("a call has more than the limit of {} arguments", kMaxSpreadArguments);
      }
      if (as_keywords) {
        arguments.keywords.push_back({item.as_text(), *values.as_dict().find(item)});
      } else {
        arguments.positional.push_back(item);
      }
    }
  }

  [[gnu::noinline]] Value call(const Expression& expression, Scope& scope) {
    if (std::optional<Value> result = change_stored_list(expression, scope)) return *std::move(result);
    const Value callee = evaluate_callee(expression.operands.front(), scope);
    if (!callee.object()) callee.reject("something to call");
    Call invocation(runtime_, {}, arguments_of(expression, scope));
    Value result = callee.object()->call(invocation);
    line_ = expression.line;
    return result;
  }

  /// Runs `space.list.append(item)` or `.pop()`, by storing a changed copy in the namespace. `transformers` refuses
  /// these, but the templates in some GGUF files keep a queue so. Gives nothing for any other call.
  [[gnu::noinline]] std::optional<Value> change_stored_list(const Expression& expression, Scope& scope) {
    const Expression& method = expression.operands.front();
    if (method.kind != Kind::attribute) return std::nullopt;
    const Expression& stored = method.operands.front();
    if (stored.kind != Kind::attribute || stored.operands.front().kind != Kind::variable) return std::nullopt;
    const Value owner = look_up(stored.operands.front(), scope);
    auto* space = dynamic_cast<Namespace*>(owner.object());
    const std::string_view name = method.value.as_text().view();
    if (!space || (name != "append" && name != "pop")) return std::nullopt;

    Call invocation(runtime_, {}, arguments_of(expression, scope));
    const Value list = get_attribute(owner, stored.value.as_text());
    if (!list.list() || list.list()->kind() != List::Kind::list) list.reject("a list to change");
    ListChange change = name == "pop" ? pop_item(*list.list(), invocation) : append_item(*list.list(), invocation);
    space->set(stored.value, std::move(change.list));
    return std::move(change.result);
  }

  /// As evaluate(), with a better error for a missing method.
  Value evaluate_callee(const Expression& callee, Scope& scope) {
    if (callee.kind != Kind::attribute) return evaluate(callee, scope);
    const Value subject = evaluate(callee.operands.front(), scope);
    const Text& name = callee.value.as_text();
    Value method = get_attribute(subject, name);
    if (!method.is<Undefined>()) return method;
    if (is_mutating_method(subject, name.view())) {
      stop("'{}' would change a {}, which a chat template may not do", name.view(), subject.type_name());
    }
    stop("the method '{}' is not supported for a value of type {}", name.view(), subject.type_name());
  }

  [[gnu::noinline]] Value call_builtin(const Expression& expression, Scope& scope) {
    if (!expression.builtin) {
      stop("the {} '{}' is not supported", expression.kind == Kind::test ? "test" : "filter",
           expression.value.as_text().view());
    }
    Value subject = evaluate(expression.operands.front(), scope);
    return Call(runtime_, std::move(subject), arguments_of(expression, scope)).invoke(*expression.builtin);
  }

  static constexpr std::size_t kMaxSpreadArguments = 1000;

  Runtime& runtime_;
  Budget& budget_;
  std::vector<std::optional<Value>> globals_;  ///< By symbol.
  int line_ = 1;
};

}  // namespace

Text render(const Program& program, const Dict& variables, Runtime& runtime) {
  Evaluator evaluator(program, variables, runtime);
  try {
    return evaluator.capture(program.body, nullptr);
  } catch (const Error& error) {
    stop("line {}: {}", evaluator.line(), error.what());
  }
}

}  // namespace quire::jinja
