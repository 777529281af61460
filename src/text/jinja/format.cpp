#include "text/jinja/format.h"

#include <algorithm>
#include <cmath>

#include "text/jinja/access.h"
#include "text/jinja/numbers.h"
#include "text/jinja/print.h"
#include "text/jinja/text_algorithms.h"

namespace quire::jinja {
namespace {

constexpr std::int64_t kMaxPrecision = 500;

/// How to write one value, in the terms of Python's format specification.
struct Spec {
  Text fill;  ///< Empty for the default.
  char align = 0;
  char sign = 0;
  bool alternate = false;
  bool zeros = false;
  std::int64_t width = 0;
  char grouping = 0;
  std::optional<std::int64_t> precision;
  char type = 0;
};

bool is_one_of(char character, std::string_view set) {
  return set.find(character) != kNotFound;
}

/// Consumes a pattern from the left.
class Reader {
 public:
  explicit Reader(Text text) : rest_(std::move(text)) {}

  bool done() const { return rest_.empty(); }
  std::string_view rest() const { return rest_.view(); }

  Text take(std::size_t size) { return std::exchange(rest_, rest_.slice(size)).slice(0, size); }
  Text take_until(std::string_view set) { return take(rest().find_first_of(set)); }

  /// The next character if it is in `set`, or 0.
  char accept(std::string_view set) {
    return !done() && is_one_of(rest().front(), set) ? take(1).view().front() : '\0';
  }

  void expect(std::string_view character) {
    if (!accept(character)) stop("a format lacks a '{}'", character);
  }

  std::optional<std::int64_t> number() {
    const auto value = parse_integer(take(rest().find_first_not_of("0123456789")).view(), 10);
    return value ? std::optional(Value(*value).as_index()) : std::nullopt;
  }

 private:
  Text rest_;
};

std::string digits_of(const Value& number, const Spec& spec) {
  const std::string_view alternate = spec.alternate ? "#" : "";
  if (is_one_of(spec.type, "dxXob") || (spec.type == 0 && number.integer())) {
    if (!number.integer()) number.reject("an integer");
    const Integer magnitude = std::max(*number.integer(), -*number.integer());
    const char type = spec.type == 0 ? 'd' : spec.type;
    const std::string prefix = spec.alternate && type != 'd' ? std::string{'0', type} : "";
    return prefix + fmt::format(fmt::runtime(fmt::format("{{:{}}}", type)), magnitude);
  }
  const double magnitude = std::abs(number.as_number());
  const std::int64_t precision = spec.precision.value_or(6);
  if (precision > kMaxPrecision) stop("a precision is above the limit of {}", kMaxPrecision);
  if (spec.type == '%') return fmt::format("{:.{}f}%", magnitude * 100, precision);
  const char type = spec.type == 0 ? 'g' : spec.type;
  return fmt::format(fmt::runtime(fmt::format("{{:{}.{}{}}}", alternate, precision, type)), magnitude);
}

void group_thousands(std::string& digits, char separator) {
  for (std::size_t at = std::min(digits.find_first_not_of("0123456789"), digits.size()); at > 3; at -= 3) {
    digits.insert(at - 3, 1, separator);
  }
}

Text aligned(const Text& text, const Spec& spec, char align, Budget& budget) {
  if (spec.width == 0) return text;
  const Text fill = spec.fill.empty() ? Text::constant(spec.zeros ? "0" : " ") : spec.fill;
  if (align != '^') return pad(text, spec.width, fill, align == '<' ? Side::right : Side::left, budget);
  const auto size = static_cast<std::int64_t>(count_characters(text, budget));
  return pad(pad(text, (spec.width + size) / 2, fill, Side::left, budget), spec.width, fill, Side::right, budget);
}

Text format_number(const Value& number, Spec spec, Budget& budget) {
  const bool negative = std::signbit(number.as_number());
  const bool shortest = number.is<double>() && spec.type == 0 && !spec.precision;
  std::string digits =
      shortest ? std::string(to_repr(std::abs(number.as_number()), budget).view()) : digits_of(number, spec);
  budget.step(digits.size());
  if (spec.grouping != 0) group_thousands(digits, spec.grouping);
  const std::string sign = negative ? "-" : is_one_of(spec.sign, "+ ") ? std::string{spec.sign} : "";
  const auto text = [&](std::string_view bytes) { return Text::copy_of(bytes, Origin::trusted, budget); };
  const char align = spec.align != 0 ? spec.align : spec.zeros ? '=' : '>';
  if (align != '=') return aligned(text(sign + digits), spec, align, budget);
  spec.width -= std::ssize(sign);
  return Text::concatenate(text(sign), aligned(text(digits), spec, '>', budget), budget);
}

Text format_value(const Value& value, const Spec& spec, Budget& budget) {
  if (spec.type != 's' && (spec.type != 0 || value.number())) return format_number(value, spec, budget);
  Text text = to_text(value, budget);
  if (spec.precision) text = text.slice(0, offset_of(text, *spec.precision, budget));
  return aligned(text, spec, spec.align != 0 ? spec.align : '<', budget);
}

/// Reads what follows a `%` and its key.
Spec read_percent_spec(Reader& reader) {
  Spec spec;
  while (const char flag = reader.accept("-+ #0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
    if (flag == '#') spec.alternate = true;
    if (flag == '0') spec.zeros = true;
  }
  spec.width = reader.number().value_or(0);
  if (reader.accept(".")) spec.precision = reader.number().value_or(0);
  spec.type = reader.accept("srdixXoeEfFgG");
  if (spec.type == 0) stop("the conversion '%{}' is not supported", utf8::repair(reader.rest().substr(0, 1)));
  const bool is_text = is_one_of(spec.type, "sr");
  if (is_text || spec.align != 0) spec.zeros = false;
  if (is_text && spec.align == 0) spec.align = '>';
  return spec;
}

Text convert_percent(Value value, Spec spec, Budget& budget) {
  if (spec.type == 'r') {
    value = to_repr(value, budget);
    spec.type = 's';
  } else if (is_one_of(spec.type, "di")) {
    if (!value.integer()) value = truncate(value.as_number());
    spec.type = 'd';
  }
  return format_value(value, spec, budget);
}

Spec read_brace_spec(const Text& text) {
  static constexpr std::string_view kAlignments = "<>=^";
  Reader reader(text);
  Spec spec;
  const std::size_t fill_size = character_at(text.view(), 0).size;
  if (fill_size < text.size() && is_one_of(text.view()[fill_size], kAlignments)) spec.fill = reader.take(fill_size);
  spec.align = reader.accept(kAlignments);
  spec.sign = reader.accept("+- ");
  spec.alternate = reader.accept("#") != 0;
  spec.zeros = reader.accept("0") != 0;
  spec.width = reader.number().value_or(0);
  spec.grouping = reader.accept(",_");
  if (reader.accept(".")) spec.precision = reader.number();
  spec.type = reader.accept("sdxXobeEfFgG%");
  if (!reader.done()) stop("the format ':{}' is not supported", utf8::repair(text.view().substr(0, 100)));
  return spec;
}

/// Reads the name of a field, such as `0`, `user.name` or `row[2]`, and gives its value.
Value read_field(Reader& reader, const Arguments& arguments, std::size_t& next_index, Budget& budget) {
  static constexpr std::string_view kNameEnds = ".[!:}";
  const Text name = reader.take_until(kNameEnds);
  Value value;
  if (const auto index = name.empty() ? Integer{next_index++} : parse_integer(name.view(), 10)) {
    if (*index < 0 || *index >= std::ssize(arguments.positional)) stop("a format has more fields than arguments");
    value = arguments.positional[static_cast<std::size_t>(*index)];
  } else {
    const auto found = std::ranges::find_if(arguments.keywords,
                                            [&](const Dict::Entry& entry) { return equal(entry.key, name, budget); });
    if (found == arguments.keywords.end()) Value(Undefined{name}).require_defined();
    value = found->value;
  }
  while (const char opening = reader.accept(".[")) {
    if (opening == '.') {
      value = get_attribute(value, reader.take_until(kNameEnds));
      continue;
    }
    value = get_item(value, index_or_name(reader.take_until("]")), budget);
    reader.expect("]");
  }
  return value;
}

}  // namespace

Text format_percent(const Text& pattern, const Value& values, Budget& budget) {
  const bool is_tuple = values.list() && values.list()->kind() == List::Kind::tuple;
  std::span<const Value> unused = is_tuple ? values.list()->items() : std::span(&values, 1);
  budget.scan(pattern.size());
  TextBuilder out(budget);
  Reader reader(pattern);
  for (out.append(reader.take_until("%")); reader.accept("%"); out.append(reader.take_until("%"))) {
    if (reader.rest().starts_with('%')) {
      out.append(reader.take(1));
      continue;
    }
    const Value* value = nullptr;
    if (reader.accept("(")) {
      const Text key = reader.take_until(")");
      reader.expect(")");
      value = values.as_dict().find(key.view());
      if (!value) Value(Undefined{key}).require_defined();
    } else {
      if (unused.empty()) stop("a format has more fields than arguments");
      value = &unused.front();
      unused = unused.subspan(1);
    }
    out.append(convert_percent(*value, read_percent_spec(reader), budget));
  }
  if (!unused.empty() && !values.dict()) stop("a format has fewer fields than arguments");
  return std::move(out).finish();
}

Text format_braces(const Text& pattern, const Arguments& arguments, Budget& budget) {
  budget.scan(pattern.size());
  TextBuilder out(budget);
  Reader reader(pattern);
  std::size_t next_index = 0;
  for (out.append(reader.take_until("{}")); !reader.done(); out.append(reader.take_until("{}"))) {
    const char brace = reader.accept("{}");
    if (reader.rest().starts_with(brace)) {
      out.append(reader.take(1));
      continue;
    }
    if (brace == '}') stop("a format has a '}}' that closes nothing");
    Value value = read_field(reader, arguments, next_index, budget);
    if (reader.accept("!")) {
      const char conversion = reader.accept("rs");
      if (conversion == 0) stop("a format supports only the conversions '!r' and '!s'");
      value = conversion == 'r' ? to_repr(value, budget) : to_text(value, budget);
    }
    const Text spec = reader.accept(":") ? reader.take_until("}") : Text();
    reader.expect("}");
    out.append(spec.empty() ? to_text(value, budget) : format_value(value, read_brace_spec(spec), budget));
  }
  return std::move(out).finish();
}

}  // namespace quire::jinja
