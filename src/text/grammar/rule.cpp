#include "text/grammar/rule.h"

#include <nlohmann/json.hpp>

#include "base/hash.h"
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
  void add_form(const Description::Series& form) { add(form.parts); }
  void add_form(const Description::Choice& form) { add(form.alternatives); }
  void add_form(const Description::Repeat& form) {
    add_all(form.part, form.separator, form.least, form.most.value_or(-1));
  }
  void add_form(const Description::Schema& form) {
    const std::string text = form.root->dump(-1, ' ', false, Json::error_handler_t::replace);
    if (text.size() > kMaxSchemaBytes) {
      fail_field(form.options.field, "is larger than the limit of {} for a schema", format_size(kMaxSchemaBytes));
    }
    add_all(text, form.options.strict, form.options.canonical, form.only_objects, form.arguments.has_value());
    if (const std::optional<ArgumentSyntax>& syntax = form.arguments) {
      add_all(syntax->before_name, syntax->after_name, syntax->after_value, syntax->separator, syntax->raw_string_ends,
              syntax->python);
    }
  }

  Hasher hasher_;
};

Rule schema_rule(const Json& schema, SchemaOptions options, bool only_objects, std::optional<ArgumentSyntax> syntax) {
  return Rule(
      {Description::Schema{std::make_shared<Json>(schema), std::move(options), only_objects, std::move(syntax)}});
}

}  // namespace

Rule::Rule() : Rule(Description{Description::Literal{}}) {}

Rule::Rule(Description description)
    : description_(std::make_shared<Description>(std::move(description))), digest_(Digester().digest(*description_)) {}

Rule literal(std::string text) {
  return Rule({Description::Literal{std::move(text)}});
}

Rule markup(std::string text) {
  return Rule({Description::Literal{std::move(text), true}});
}

Rule free_text(std::vector<std::string> avoided) {
  return Rule({Description::FreeText{std::move(avoided)}});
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
