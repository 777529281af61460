// The functions that every template can call: Jinja's, and the two that `transformers` adds.

#include <array>
#include <chrono>
#include <ctime>

#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

namespace quire::jinja {
namespace {

/// The same as in Jinja's sandbox.
constexpr std::int64_t kMaxRange = 100'000;

constexpr std::size_t kMaxRaisedMessage = 2000;
constexpr std::size_t kMaxTimeText = 1024;

Value range(Call& call) {
  const bool has_start = call.arguments().positional.size() > 1;
  const auto [first, second, third] = call.bind({{"stop"}, {"end", 0}, {"step", 1}});
  const std::int64_t end = (has_start ? second : first).as_index();
  const std::int64_t step = third.as_index();
  if (step == 0) stop("the step of a range cannot be zero");
  List numbers(call.budget(), List::Kind::range);
  for (std::int64_t at = has_start ? first.as_index() : 0; step > 0 ? at < end : at > end; at += step) {
    if (std::ssize(numbers.items()) == kMaxRange) stop("a range is longer than the limit of {} items", kMaxRange);
    numbers.push(at);
  }
  return numbers;
}

Dict dict_of_arguments(Call& call) {
  const auto& [positional, keywords] = call.arguments();
  if (positional.size() > 1) stop("expected at most one argument without a name, not {}", positional.size());
  Dict dict(call.budget());
  for (const Value& source : positional) {
    source.require_defined();
    for (const Value& entry :
         Items(source.dict() ? source.dict()->view(List::Kind::dict_items) : source, call.budget())) {
      const Items pair(entry, call.budget());
      if (pair.size() != 2) stop("expected pairs of a key and a value");
      dict.set(pair[0], pair[1]);
    }
  }
  for (const auto& [key, value] : keywords) dict.set(key, value);
  return dict;
}

Value make_namespace(Call& call) {
  const Dict attributes = dict_of_arguments(call);
  auto space = std::make_shared<Namespace>(call.runtime());
  for (const auto& [name, value] : attributes.entries()) space->set(name, value);
  return space;
}

/// Gives nothing when first called, and its separator from then on.
class Joiner final : public Object {
 public:
  explicit Joiner(Text separator) : separator_(std::move(separator)) {}

  std::string_view type_name() const override { return "Joiner"; }
  bool is_callable() const override { return true; }
  Value call(Call& /*call*/) override { return std::exchange(used_, true) ? separator_ : Text(); }

 private:
  Text separator_;
  bool used_ = false;
};

Value make_joiner(Call& call) {
  const auto [separator] = call.bind({{"sep", Text::constant(", ")}});
  return std::make_shared<Joiner>(to_text(separator, call.budget()));
}

class Cycler final : public Object {
 public:
  explicit Cycler(List choices) : choices_(std::move(choices)) {}

  std::string_view type_name() const override { return "Cycler"; }
  int depth() const override { return choices_.depth(); }

  std::optional<Value> attribute(std::string_view name) override {
    return name == "current" ? std::optional(choices_.items()[at_]) : std::nullopt;
  }

  const Builtin* method(std::string_view name) const override {
    static constexpr Builtin kMethods[] = {{"next", next}, {"reset", reset}};
    return find_builtin(kMethods, name);
  }

 private:
  static Value next(Call& call) {
    auto& cycler = static_cast<Cycler&>(*call.subject().object());
    const auto choices = cycler.choices_.items();
    return choices[std::exchange(cycler.at_, (cycler.at_ + 1) % choices.size())];
  }

  static Value reset(Call& call) {
    static_cast<Cycler&>(*call.subject().object()).at_ = 0;
    return None{};
  }

  List choices_;
  std::size_t at_ = 0;
};

Value make_cycler(Call& call) {
  if (call.arguments().positional.empty()) stop("'cycler' needs something to cycle through");
  return std::make_shared<Cycler>(List(call.budget(), List::Kind::tuple, call.arguments().positional));
}

Value raise_exception(Call& call) {
  const auto [message] = call.bind({{"message"}});
  stop("{}", utf8::repair(to_text(message, call.budget()).view().substr(0, kMaxRaisedMessage)));
}

/// Fills in the codes that Python does not leave to C: microseconds, and the zone, which its local time lacks.
std::string expand_python_codes(std::string_view format, std::chrono::microseconds fraction) {
  std::string result;
  for (std::size_t at = 0; at < format.size(); ++at) {
    const std::string_view code = format.substr(at, format[at] == '%' ? 2 : 1);
    at += code.size() - 1;
    if (code != "%z" && code != "%Z") {
      result += code == "%f" ? fmt::format("{:06}", fraction.count()) : std::string(code);
    }
  }
  return result;
}

Value strftime_now(Call& call) {
  namespace chrono = std::chrono;
  const auto [argument] = call.bind({{"format"}});
  const Text& format = argument.as_text();
  call.budget().step(100 + format.size());
  const auto now = call.runtime().clock().calendar();
  const auto second = chrono::floor<chrono::seconds>(now);
  const std::time_t time = chrono::system_clock::to_time_t(second);
  std::tm local{};
  localtime_r(&time, &local);
  // The space tells an empty result from one that does not fit.
  const std::string codes = " " + expand_python_codes(format.view(), chrono::floor<chrono::microseconds>(now - second));
  std::array<char, kMaxTimeText> buffer{};
  const std::size_t size = std::strftime(buffer.data(), buffer.size(), codes.c_str(), &local);
  if (size == 0) stop("a formatted time is longer than the limit of {} bytes", kMaxTimeText);
  const Origin origin = format.from_request().empty() ? Origin::trusted : Origin::request;
  return Text::copy_of(utf8::repair({buffer.data() + 1, size - 1}), origin, call.budget());
}

constexpr Builtin kGlobals[] = {
    {"cycler", make_cycler},
    {"dict", [](Call& call) -> Value { return dict_of_arguments(call); }},
    {"joiner", make_joiner},
    {"namespace", make_namespace},
    {"raise_exception", raise_exception},
    {"range", range},
    {"strftime_now", strftime_now},
};

}  // namespace

const Builtin* find_global(std::string_view name) {
  return find_builtin(kGlobals, name);
}

}  // namespace quire::jinja
