#include "text/grammar/schema_writer.h"

#include <algorithm>
#include <deque>
#include <tuple>

#include <nlohmann/json.hpp>

#include "text/grammar/schema_shapes.h"

namespace quire::grammar {
namespace {

constexpr int kMostIndentation = 24;
constexpr std::size_t kStepsForADivisor = 1'000'000;

class SchemaWriter {
 public:
  SchemaWriter(const Description::Schema& schema, NetworkBuilder& network, Speller& speller, Allowance& allowance)
      : schema_(schema),
        network_(network),
        speller_(speller),
        allowance_(allowance),
        document_(*schema.root, schema.options, allowance),
        reader_(document_, allowance),
        gap_(schema.options.canonical ? kReturn : gap_routine()),
        comma_(network_.text(",", schema.options.canonical ? network_.text(" ", kReturn) : gap_)),
        colon_(network_.text(":", schema.options.canonical ? network_.text(" ", kReturn)
                                                           : network_.either(network_.text(" ", kReturn), kReturn))) {}

  NodeId write(const std::optional<ArgumentRoutines>& routines) {
    const NodeId start = network_.node();
    for (Shape& shape : reader_.shapes({&document_.root()})) {
      if (schema_.only_objects) shape.types &= Shape::kObject;
      if (shape.types == 0) continue;
      network_.skip(start, routines ? argument_list(shape, *routines) : shape_routine(shape, false));
    }
    // Values wait their turn, so that the depth of a schema is not the depth of the stack.
    for (; !waiting_.empty(); waiting_.pop_front()) {
      const auto& [key, routine] = *waiting_.front();
      for (const Shape& shape : reader_.shapes(key.first)) network_.skip(routine, shape_routine(shape, key.second));
    }
    return start;
  }

 private:
  using Expect = SchemaDocument::Expect;
  using Members = NetworkBuilder::Members;
  using Member = Members::Named;

  /// Nothing, a space, or a new line and its indentation.
  NodeId gap_routine() {
    const NodeId indented = network_.node();
    network_.skip(indented, kReturn);
    network_.skip(indented, network_.count(kMostIndentation, network_.either(network_.text(" ", indented),
                                                                             network_.text("\t", indented))));
    return network_.either(kReturn, network_.either(network_.text(" ", kReturn), network_.text("\n", indented)));
  }

  NodeId value_routine(Schemas schemas, bool raw = false) {
    allowance_.spend(4 + schemas.size());
    const auto [entry, is_new] = values_.try_emplace({std::move(schemas), raw});
    if (is_new) {
      entry->second = network_.node();
      waiting_.push_back(entry);
    }
    return entry->second;
  }

  /// With `raw`, a string has no quotes.
  NodeId shape_routine(const Shape& shape, bool raw) {
    const auto [entry, is_new] = shapes_.try_emplace({shape, raw});
    if (!is_new) return entry->second;
    const NodeId start = entry->second = network_.node();
    const auto add = [&](NodeId alternative) { network_.skip(start, alternative); };
    if ((shape.types & Shape::kString) != 0) add(string_routine(strings(shape), raw));
    if (shape.values) {
      for (const Json* value : *shape.values) {
        if (!value->is_string() && (value->is_object() || shape.types != Shape::kObject)) {
          add(constant(*value, kReturn));
        }
      }
      return start;
    }
    if ((shape.types & Shape::kNull) != 0) add(constant(nullptr, kReturn));
    if ((shape.types & Shape::kBoolean) != 0) add(network_.either(constant(true, kReturn), constant(false, kReturn)));
    if ((shape.types & Shape::kInteger) != 0) add(number_routine(shape));
    if ((shape.types & Shape::kArray) != 0) add(array_routine(shape));
    if ((shape.types & Shape::kObject) != 0) add(object_routine(shape));
    return start;
  }

  NodeId constant(const Json& value, NodeId next) {
    if (value.is_string()) return quoted(value.get_ref<const std::string&>(), next);
    if (schema_.arguments && schema_.arguments->python && !value.is_number() && !value.is_structured()) {
      return network_.text(value.is_null() ? "None" : value == true ? "True" : "False", next);
    }
    if (!value.is_structured() || value.empty()) return network_.text(value.dump(), next);
    next = network_.call(gap_, network_.text(value.is_array() ? "]" : "}", next));
    for (auto member = value.end(); member != value.begin();) {
      next = constant(*--member, next);
      if (value.is_object()) next = quoted(member.key(), network_.call(colon_, next));
      if (member != value.begin()) next = network_.call(comma_, next);
    }
    return network_.text(value.is_array() ? "[" : "{", network_.call(gap_, next));
  }

  struct Strings {
    Automaton texts;
    std::optional<int> most;
  };

  Strings strings(const Shape& shape) {
    if (shape.values) {
      std::vector<std::u32string> words;
      for (const Json* value : *shape.values) {
        if (value->is_string()) words.push_back(code_points(value->get_ref<const std::string&>()));
      }
      return {Automaton::one_of(std::move(words), allowance_)};
    }
    const StringRules rules = reader_.string_rules(shape);
    Automaton texts = Automaton::any_text(0, allowance_);
    for (const Automaton* pattern : rules.patterns) texts = texts.intersect(*pattern, allowance_);
    if (!texts.empty() && texts.distances()[0] < rules.least) {
      texts = texts.intersect(Automaton::any_text(rules.least, allowance_), allowance_);
    }
    return {std::move(texts), rules.most};
  }

  NodeId string_routine(const Strings& strings, bool raw) {
    if (!raw) return quoted(strings, kReturn);
    std::vector<std::u32string> ends;
    for (const std::string& end : schema_.arguments->raw_string_ends) ends.push_back(code_points(end));
    const Automaton texts = strings.texts.intersect(Automaton::avoiding(ends, CharSet::all(), allowance_), allowance_);
    return speller_.spell(texts, Spelling::utf8, strings.most, kReturn);
  }

  NodeId quoted(const Strings& strings, NodeId next) {
    const Spelling spelling = schema_.options.canonical ? Spelling::canonical_json : Spelling::json;
    return network_.text("\"", speller_.spell(strings.texts, spelling, strings.most, network_.text("\"", next)));
  }

  NodeId quoted(std::string_view text, NodeId next) {
    return quoted(Strings{Automaton::one_of({code_points(text)}, allowance_)}, next);
  }

  NodeId number_routine(const Shape& shape) {
    std::vector<std::pair<const Json*, double>> divisors;
    for (const Json* part : shape.parts) {
      const Json* divisor = document_.find(*part, "multipleOf", Expect::number);
      if (divisor == nullptr) continue;
      if (divisor->get<double>() <= 0) document_.malformed(*part, "multipleOf", "must be above 0");
      if (is_exact_divisor(divisor->get<double>())) {
        divisors.emplace_back(part, divisor->get<double>());
      } else {
        document_.cannot_enforce(*part, "multipleOf", "only a multiple of 1/16, up to a billion, divides exactly");
      }
    }
    const NumberRange range = reader_.number_range(shape);
    const NumberForm form = (shape.types & Shape::kFraction) == 0 ? NumberForm::integer
                            : divisors.empty()                    ? NumberForm::any
                                                                  : NumberForm::short_decimal;
    const std::tuple key(range.low, range.high, form);
    if (divisors.empty() && numbers_.contains(key)) return numbers_[key];

    Automaton numbers = numbers_within(range, form, allowance_);
    for (const auto& [part, divisor] : divisors) {
      try {
        Allowance share(kStepsForADivisor, &allowance_);
        numbers = multiples_among(numbers, divisor, share);
      } catch (const Exhausted&) {
        document_.cannot_enforce(*part, "multipleOf", "the divisor is too large for a number without close bounds");
      }
    }
    const NodeId routine = speller_.spell(numbers, Spelling::bytes, std::nullopt, kReturn);
    if (divisors.empty()) numbers_[key] = routine;
    return routine;
  }

  /// Refuses the keywords, unless they have the value with which they say nothing.
  void refuse(const Shape& shape, std::initializer_list<std::string_view> keywords, const Json& harmless = nullptr) {
    for (const Json* part : shape.parts) {
      for (const std::string_view keyword : keywords) {
        const Json* value = document_.member(*part, keyword);
        if (value != nullptr && !value->is_null() && *value != harmless) document_.cannot_enforce(*part, keyword);
      }
    }
  }

  NodeId array_routine(const Shape& shape) {
    NetworkBuilder::List list{
        .separator = comma_, .least = reader_.least(shape, "minItems"), .most = reader_.most(shape, "maxItems")};
    refuse(shape, {"contains"});
    refuse(shape, {"unevaluatedItems"}, true);
    if (!list.most || *list.most > 1) refuse(shape, {"uniqueItems"}, false);

    std::vector<Schemas> firsts;
    Schemas others;
    for (const Json* part : shape.parts) {
      // Before draft 2020-12, a list in `items` was what `prefixItems` is.
      const Json* items = document_.member(*part, "items");
      const bool is_old_tuple = items != nullptr && items->is_array();
      const Json* prefix = is_old_tuple ? items : document_.find(*part, "prefixItems", Expect::array);
      const Json* rest = document_.find(*part, is_old_tuple ? "additionalItems" : "items", Expect::schema);
      const std::size_t size = prefix != nullptr ? prefix->size() : 0;
      allowance_.spend(std::max(size, firsts.size()) * (1 + others.size()));
      firsts.resize(std::max(size, firsts.size()), others);
      for (std::size_t at = 0; at < firsts.size(); ++at) {
        const Json* schema = at < size ? document_.as_schema((*prefix)[at], *part, "prefixItems") : rest;
        if (schema != nullptr) firsts[at].push_back(schema);
      }
      if (rest != nullptr) others.push_back(rest);
    }
    // A tuple has no more items unless it asks for them.
    if (const int size = std::max(static_cast<int>(firsts.size()), list.least); !firsts.empty() && others.empty()) {
      list.most = std::min(list.most.value_or(size), size);
    }
    for (Schemas& schemas : firsts) list.first_items.push_back(value_routine(std::move(schemas)));
    list.other_items = value_routine(std::move(others));
    list.after_none = network_.text("]", kReturn);
    list.after_some = network_.call(gap_, list.after_none);
    return network_.text("[", network_.call(gap_, network_.list(list)));
  }

  /// `write(name, schemas)` gives the routine of one member.
  template <typename Write>
  std::vector<Member> named_members(const Shape& shape, const Write& write) {
    refuse(shape, {"dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"}, true);
    const std::vector<Shape> keys = reader_.shapes(reader_.gather(shape, "propertyNames", Expect::schema));
    const std::set<std::string_view> required = reader_.required_keys(shape);
    std::vector<Member> members;
    for (const std::string_view name : reader_.named_keys(shape)) {
      const Json key = name;
      const bool allowed = std::ranges::any_of(keys, [&](const Shape& each) { return reader_.admits(each, key); });
      members.push_back(
          {allowed ? write(name, reader_.member_schemas(shape, name)) : network_.node(), required.contains(name)});
    }
    return members;
  }

  NodeId object_routine(const Shape& shape) {
    const auto write = [&](std::string_view name, Schemas schemas) {
      return quoted(name, network_.call(colon_, value_routine(std::move(schemas))));
    };
    const NodeId close = network_.text("}", kReturn);
    const Members all{named_members(shape, write), other_member(shape), comma_, close, network_.call(gap_, close)};
    return network_.text("{", network_.call(gap_, members(shape, all)));
  }

  NodeId argument_list(const Shape& shape, const ArgumentRoutines& routines) {
    if (shape.values) document_.cannot_enforce(document_.root(), "const", "the arguments are not written as JSON");
    const auto write = [&](std::string_view name, Schemas schemas) {
      const NodeId value = value_routine(std::move(schemas), !schema_.arguments->raw_string_ends.empty());
      const NodeId rest = network_.call(routines.after_name, network_.call(value, routines.after_value));
      return network_.call(routines.before_name, network_.text(name, rest));
    };
    return members(shape, {.named = named_members(shape, write), .separator = routines.separator});
  }

  /// A member whose key is not named. The key matches one of the `patternProperties`, or none.
  std::optional<NodeId> other_member(const Shape& shape) {
    struct KeyPattern {
      const Json* part;
      const std::string* text;
      const Json* schema;
    };
    std::vector<KeyPattern> patterns;
    for (const Json* part : shape.parts) {
      const Json* listed = document_.find(*part, "patternProperties", Expect::object);
      if (listed == nullptr) continue;
      for (const auto& [text, schema] : listed->get_ref<const Json::object_t&>()) {
        patterns.push_back({part, &text, document_.as_schema(schema, *part, "patternProperties")});
      }
    }
    if (reader_.takes_other_keys(shape)) patterns.push_back({});
    if (patterns.empty()) return std::nullopt;

    std::vector<std::u32string> names;
    for (const std::string_view name : reader_.named_keys(shape)) names.push_back(code_points(name));
    const Automaton named = Automaton::one_of(std::move(names), allowance_);
    const NodeId start = network_.node();
    for (const Shape& key_shape : reader_.shapes(reader_.gather(shape, "propertyNames", Expect::schema))) {
      if ((key_shape.types & Shape::kString) == 0) continue;
      const Strings allowed = strings(key_shape);
      for (const KeyPattern& chosen : patterns) {
        Strings keys{allowed.texts.subtract(named, allowance_), allowed.most};
        for (const KeyPattern& each : patterns) {
          if (each.part == nullptr) continue;
          const Matching matching = &each == &chosen ? Matching::surely : Matching::possibly;
          const Automaton* pattern = document_.pattern(*each.part, "patternProperties", *each.text, matching);
          if (pattern == nullptr) continue;
          keys.texts =
              &each == &chosen ? keys.texts.intersect(*pattern, allowance_) : keys.texts.subtract(*pattern, allowance_);
        }
        Schemas schemas;
        for (const Json* part : shape.parts) {
          const Json* schema =
              part == chosen.part ? chosen.schema : document_.find(*part, "additionalProperties", Expect::schema);
          if (schema != nullptr) schemas.push_back(schema);
        }
        network_.skip(start, network_.call(quoted(keys, kReturn), network_.call(colon_, value_routine(schemas))));
      }
    }
    return start;
  }

  NodeId members(const Shape& shape, Members all) {
    all.least = reader_.least(shape, "minProperties");
    all.most = reader_.most(shape, "maxProperties");
    for (const Json* part : shape.parts) {
      if (all.other && document_.count(*part, "minProperties") > std::ssize(all.named) + 1) {
        document_.cannot_enforce(*part, "minProperties", "keys that the schema does not name might be the same");
      }
    }
    return network_.members(all);
  }

  using ValueRoutines = std::map<std::pair<Schemas, bool>, NodeId>;

  const Description::Schema& schema_;
  NetworkBuilder& network_;
  Speller& speller_;
  Allowance& allowance_;
  SchemaDocument document_;
  ShapeReader reader_;
  NodeId gap_;
  NodeId comma_;
  NodeId colon_;
  ValueRoutines values_;
  std::deque<ValueRoutines::iterator> waiting_;
  std::map<std::pair<Shape, bool>, NodeId> shapes_;
  std::map<std::tuple<long double, long double, NumberForm>, NodeId> numbers_;
};

}  // namespace

NodeId write_schema(const Description::Schema& schema, const std::optional<ArgumentRoutines>& routines,
                    NetworkBuilder& network, Speller& speller, Allowance& allowance) {
  return SchemaWriter(schema, network, speller, allowance).write(routines);
}

}  // namespace quire::grammar
