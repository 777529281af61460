#include "text/grammar/rule.h"

#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/interrupts.h"
#include "base/units.h"
#include "text/grammar/description.h"

namespace quire::grammar {
namespace {

constexpr std::size_t kMaxSchemaBytes = 1 << 20;

/// Hashes a description so that no two have the same bytes: each text and list comes after its length.
class Digester {
 public:
  std::string digest(const Description& description) {
    add(description.form.index());
    std::visit([&](const auto& form) { add_form(form); }, description.form);
    return hasher_.finish_hex();
  }

 private:
  void add(std::size_t number) { hasher_.add(fmt::format("{},", number)); }
  void add(const Rule& rule) { hasher_.add(rule.digest()); }
  void add(const std::string& text) {
    add(text.size());
    hasher_.add(text);
  }
  void add(const std::optional<Rule>& rule) { add(rule ? rule->digest() : ""); }
  void add(const LiteralStyle& style) { add_all(style.python_booleans, style.python_null, style.single_quotes); }
  template <typename Item>
  void add(const std::vector<Item>& items) {
    add(items.size());
    for (const Item& item : items) add(item);
  }
  template <typename... Fields>
  void add_all(const Fields&... fields) {
    (add(fields), ...);
  }

  void add_form(const Description::Literal& form) { add_all(form.text, form.is_markup); }
  void add_form(const Description::FreeText& form) { add(form.avoided); }
  void add_form(const Description::Pattern& form) { add(form.text); }
  void add_form(const Description::Series& form) { add(form.parts); }
  void add_form(const Description::Choice& form) { add(form.alternatives); }
  void add_form(const Description::Repeat& form) {
    add_all(form.part, form.separator, form.least, form.most.value_or(-1));
  }
  void add_form(const Description::Schema& form) {
    add_all(form.text_digest, form.options.strict, form.options.canonical, form.only_objects,
            form.arguments.has_value());
    const KeyOrder& order = form.key_order;
    add_all(order.first, order.next_prefix.has_value(), order.next_prefix.value_or(""), order.adds_keys);
    if (const std::optional<ArgumentSyntax>& syntax = form.arguments) {
      add_all(syntax->before_name, syntax->after_name, syntax->after_value, syntax->separator, syntax->raw_string_ends,
              syntax->quote, syntax->outer, syntax->inner, syntax->after_closing_name);
      for (const Rule& rule : syntax->before_type.items) add(rule);
    }
  }

  Hasher hasher_;
};

/// Adds no more than the size of a value's text, and stops once the sum is past the limit.
void add_least_size(const Json& value, std::size_t& bytes) {
  bytes += value.is_string() ? 2 + value.get_ref<const std::string&>().size() : 1;
  if (!value.is_structured()) return;
  for (auto member = value.begin(); member != value.end() && bytes <= kMaxSchemaBytes; ++member) {
    bytes += value.is_object() ? 4 + member.key().size() : 1;
    add_least_size(*member, bytes);
  }
}

Rule schema_rule(const Json& schema, SchemaOptions options, bool only_objects, std::optional<ArgumentSyntax> syntax) {
  check_interrupts();
  std::size_t bytes = 0;
  add_least_size(schema, bytes);
  std::string text = bytes <= kMaxSchemaBytes ? schema.dump(-1, ' ', false, Json::error_handler_t::replace) : "";
  if (std::max(bytes, text.size()) > kMaxSchemaBytes) {
    fail_field(options.field, "is larger than the limit of {} for a schema", format_size(kMaxSchemaBytes));
  }
  std::string digest = to_hex(sha256(text));
  return Rule(
      {Description::Schema{std::move(text), std::move(digest), std::move(options), only_objects, std::move(syntax)}});
}

}  // namespace

Rule::Rule() : Rule(Description{Description::Literal{}}) {}

Rule::Rule(Description description)
    : description_(std::make_shared<Description>(std::move(description))), digest_(Digester().digest(*description_)) {}

Json Description::Schema::parse() const {
  return parse_json(text, fmt::format("'{}'", options.field), ErrorKind::bad_request);
}

void for_each_schema(const Rule& rule, const std::function<void(const Description::Schema&)>& visit) {
  const auto& form = rule.description().form;
  if (const auto* schema = std::get_if<Description::Schema>(&form)) {
    visit(*schema);
  } else if (const auto* series = std::get_if<Description::Series>(&form)) {
    for (const Rule& part : series->parts) for_each_schema(part, visit);
  } else if (const auto* fork = std::get_if<Description::Choice>(&form)) {
    for (const Rule& alternative : fork->alternatives) for_each_schema(alternative, visit);
  } else if (const auto* loop = std::get_if<Description::Repeat>(&form)) {
    for_each_schema(loop->part, visit);
    for_each_schema(loop->separator, visit);
  }
}

Rule literal(std::string text) {
  return Rule({Description::Literal{std::move(text)}});
}

Rule markup(std::string text) {
  return Rule({Description::Literal{std::move(text), true}});
}

Rule free_text(std::vector<std::string> avoided) {
  return Rule({Description::FreeText{std::move(avoided)}});
}

Rule matching(std::string pattern, std::string field) {
  return Rule({Description::Pattern{std::move(pattern), std::move(field)}});
}

Rule sequence(std::vector<Rule> parts) {
  return Rule({Description::Series{std::move(parts)}});
}

Rule choice(std::vector<Rule> alternatives) {
  return Rule({Description::Choice{std::move(alternatives)}});
}

Rule repeat(Rule part, int least, std::optional<int> most, Rule separator) {
  return Rule({Description::Repeat{std::move(part), std::move(separator), least, most}});
}

Rule maybe(Rule part) {
  return choice({Rule(), std::move(part)});
}

Rule json_value(const Json& schema, SchemaOptions options) {
  return schema_rule(schema, std::move(options), false, std::nullopt);
}

Rule json_object(const Json& schema, SchemaOptions options) {
  return schema_rule(schema, std::move(options), true, std::nullopt);
}

Rule arguments(const Json& schema, SchemaOptions options, ArgumentSyntax syntax) {
  return schema_rule(schema, std::move(options), true, std::move(syntax));
}

}  // namespace quire::grammar
