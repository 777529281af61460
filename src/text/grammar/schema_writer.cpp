#include "text/grammar/schema_writer.h"

#include <algorithm>
#include <deque>
#include <tuple>

#include <nlohmann/json.hpp>

#include "text/grammar/multiples.h"
#include "text/grammar/reserved_items.h"
#include "text/grammar/schema_shapes.h"

namespace quire::grammar {
namespace {

class SchemaWriter {
 public:
  SchemaWriter(const Description::Schema& schema, const std::optional<ArgumentRoutines>& routines,
               NetworkBuilder& network, Speller& speller, Allowance& allowance)
      : schema_(schema),
        routines_(routines),
        network_(network),
        speller_(speller),
        allowance_(allowance),
        root_(schema.parse()),
        document_(root_, schema.options, allowance),
        reader_(document_, schema.key_order, allowance),
        notation_(schema, routines, network, speller, allowance) {}

  WrittenSchema write() {
    const NodeId start = network_.node();
    for (Shape& shape : reader_.shapes({&root_}, schema_.only_objects ? Shape::kObject : Shape::kAnyType)) {
      network_.skip(start, routines_ ? argument_list(shape, *routines_) : shape_routine(std::move(shape), false));
    }
    // Values wait their turn, so that the depth of a schema is not the depth of the stack.
    for (; !waiting_.empty(); waiting_.pop_front()) {
      const auto& [value, routine] = *waiting_.front();
      for (Shape& shape : reader_.shapes(value.schemas)) {
        for (const Json* reserved : value.reserved) reader_.exclude(shape, *reserved);
        network_.skip(routine, shape_routine(std::move(shape), value.is_argument));
      }
    }
    // Among unique items, the masks take an object that has a key twice for a new one.
    return {start, document_.needs_check() || (has_unique_arrays_ && has_unnamed_keys_)};
  }

 private:
  using Expect = SchemaDocument::Expect;
  using Members = NetworkBuilder::Members;
  using Member = Members::Named;
  using Strings = Notation::Strings;

  struct Value {
    Schemas schemas;
    bool is_argument = false;
    std::vector<const Json*> reserved;  ///< For later items of its array.

    auto operator<=>(const Value&) const = default;
  };

  NodeId value_routine(Value value) {
    allowance_.spend(16 + value.schemas.size() + value.reserved.size());
    const auto [entry, is_new] = values_.try_emplace(std::move(value));
    if (is_new) {
      entry->second = network_.node();
      waiting_.push_back(entry);
    }
    return entry->second;
  }

  NodeId shape_routine(Shape given, bool is_argument) {
    const auto [entry, is_new] = shapes_.try_emplace({std::move(given), is_argument});
    if (!is_new) return entry->second;
    const Shape& shape = entry->first.first;
    const NodeId start = entry->second = network_.node();
    const auto add = [&](JsonType type, NodeId value) {
      const NodeId label = is_argument ? routines_->before_type[type] : kReturn;
      network_.skip(start, label == kReturn ? value : network_.call(label, value));
    };
    const auto add_constant = [&](const Json& value) {
      add(type_of(value), notation_.constant(value, kReturn, is_argument));
    };
    if ((shape.types & Shape::kString) != 0)
      add(JsonType::string, notation_.string(strings(shape), kReturn, is_argument));
    if (shape.values) {
      for (const Json* value : *shape.values) {
        if (!value->is_string()) add_constant(*value);
      }
      return start;
    }
    for (const Json& word : {Json(), Json(true), Json(false)}) {
      if (reader_.admits(shape, word)) add_constant(word);
    }
    if ((shape.types & Shape::kInteger) != 0) add(JsonType::number, number_routine(shape));
    if ((shape.types & Shape::kArray) != 0) add(JsonType::array, array_routine(shape));
    if ((shape.types & Shape::kObject) != 0) add(JsonType::object, object_routine(shape));
    return start;
  }

  Automaton strings_among(const std::vector<const Json*>& values) {
    std::vector<std::u32string> words;
    for (const Json* value : values) {
      if (!value->is_string()) continue;
      allowance_.spend(value->get_ref<const std::string&>().size() / 2);
      words.push_back(code_points(value->get_ref<const std::string&>()));
    }
    return Automaton::one_of(std::move(words), allowance_);
  }

  Strings strings(const Shape& shape) {
    if (shape.values) return {strings_among(*shape.values)};
    const StringRules rules = reader_.string_rules(shape);
    Automaton texts = Automaton::any_text(0, allowance_);
    for (const Automaton* pattern : rules.patterns) texts = texts.intersect(*pattern, allowance_);
    if (!texts.empty() && texts.distances()[0] < rules.least) {
      texts = texts.intersect(Automaton::any_text(rules.least, allowance_), allowance_);
    }
    if (!shape.excluded.empty()) texts = texts.subtract(strings_among(shape.excluded), allowance_);
    return {std::move(texts), rules.most};
  }

  NodeId number_routine(const Shape& shape) {
    const NumberRange range = reader_.number_range(shape);
    const bool only_integers = (shape.types & Shape::kFraction) == 0;
    std::optional<Divisor> divisor;
    if (const std::vector<Decimal> divisors = reader_.divisors(shape); !divisors.empty()) {
      divisor = Divisor::common_to(divisors, only_integers);
      if (!divisor) refuse(shape, {"multipleOf"}, nullptr, "the divisor has more than 9 digits");
    }
    const auto [entry, is_new] = numbers_.try_emplace({range.low, range.high, only_integers, divisor, shape.excluded});
    if (!is_new) return entry->second;
    if (divisor) return entry->second = write_multiples(range, only_integers, *divisor, network_, allowance_);

    Automaton numbers = numbers_within(range, only_integers, allowance_);
    std::vector<std::u32string> excluded;
    for (const Json* value : shape.excluded) {
      if (value->is_number()) excluded.push_back(code_points(std::to_string(value->get<std::int64_t>())));
    }
    if (!excluded.empty()) numbers = numbers.subtract(Automaton::one_of(std::move(excluded), allowance_), allowance_);
    return entry->second = speller_.spell(numbers, Spelling::bytes, std::nullopt, kReturn);
  }

  /// Refuses the keywords, unless they have the value with which they say nothing.
  void refuse(const Shape& shape, std::initializer_list<std::string_view> keywords, const Json& harmless = nullptr,
              std::string_view reason = {}) {
    for (const Json* part : shape.parts) {
      for (const std::string_view keyword : keywords) {
        const Json* value = document_.member(*part, keyword);
        if (value != nullptr && !value->is_null() && *value != harmless) {
          document_.cannot_enforce(*part, keyword, reason);
        }
      }
    }
  }

  NodeId array_routine(const Shape& shape) {
    NetworkBuilder::List list{.separator = notation_.comma(),
                              .least = reader_.least(shape, "minItems"),
                              .most = reader_.most(shape, "maxItems")};
    refuse(shape, {"contains"});
    refuse(shape, {"unevaluatedItems"}, true);

    std::vector<Schemas> firsts;
    Schemas others;
    for (const Json* part : shape.parts) {
      // Before draft 2020-12, a list in `items` was what `prefixItems` is.
      const Json* items = document_.member(*part, "items");
      const bool is_old_tuple = items != nullptr && items->is_array();
      const Json* prefix = is_old_tuple ? items : document_.find(*part, "prefixItems", Expect::array);
      const Json* rest = document_.find(*part, is_old_tuple ? "additionalItems" : "items", Expect::schema);
      const std::size_t size = prefix != nullptr ? prefix->size() : 0;
      allowance_.spend(std::max(size, firsts.size()) * (4 + others.size()));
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
    list.after_none = network_.text("]", kReturn);
    list.after_some = network_.call(notation_.gap(), list.after_none);

    const bool is_unique = list.most.value_or(2) > 1 && has_unique_items(shape);
    std::vector<std::vector<const Json*>> reserved;
    if (is_unique) {
      auto plan = reserve_items(firsts, others, list.least, reader_, constants_, allowance_);
      if (!plan) return network_.node();
      reserved = std::move(*plan);
      list.separator = notation_.comma_after_new_item();
      list.after_some = network_.call(notation_.gap(), network_.after_new_item(']', kReturn));
    }
    firsts.resize(std::max(firsts.size(), reserved.size()), others);
    reserved.resize(firsts.size());
    for (std::size_t at = 0; at < firsts.size(); ++at) {
      list.first_items.push_back(value_routine({std::move(firsts[at]), false, std::move(reserved[at])}));
    }
    list.other_items = value_routine({std::move(others)});
    const NodeId items = network_.list(list);
    return network_.call(notation_.array_opening(), is_unique ? network_.unique_items(items) : items);
  }

  bool has_unique_items(const Shape& shape) {
    const Schemas flags = reader_.gather(shape, "uniqueItems", Expect::anything);
    if (std::ranges::all_of(flags, [](const Json* flag) { return flag->is_null() || *flag == false; })) return false;
    if (!notation_.has_json_strings()) {
      refuse(shape, {"uniqueItems"}, false, "this model does not write its arguments as JSON");
      return false;
    }
    has_unique_arrays_ = true;
    return true;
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
      return network_.call(notation_.key(name), value_routine({std::move(schemas)}));
    };
    const NodeId close = network_.text("}", kReturn);
    const Members all{named_members(shape, write), other_member(shape), notation_.comma(), close,
                      network_.call(notation_.gap(), close)};
    return network_.call(notation_.object_opening(), members(shape, all));
  }

  NodeId argument_list(const Shape& shape, const ArgumentRoutines& routines) {
    if (shape.values) document_.cannot_enforce(document_.root(), "const", "the arguments are not written as JSON");
    const auto write = [&](std::string_view name, Schemas schemas) {
      const NodeId value = value_routine({std::move(schemas), true});
      const std::optional<NodeId>& last = routines.after_closing_name;
      const NodeId end = last ? network_.call(routines.after_value, network_.text(name, *last)) : routines.after_value;
      const NodeId rest = network_.call(routines.after_name, network_.call(value, end));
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
    has_unnamed_keys_ = true;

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
        network_.skip(start, network_.call(notation_.key(keys), value_routine({schemas})));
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

  using ValueRoutines = std::map<Value, NodeId>;

  const Description::Schema& schema_;
  const std::optional<ArgumentRoutines>& routines_;
  NetworkBuilder& network_;
  Speller& speller_;
  Allowance& allowance_;
  const Json root_;
  SchemaDocument document_;
  ShapeReader reader_;
  Notation notation_;
  std::deque<Json> constants_;  ///< Values that shapes point to, and the schema does not hold.
  bool has_unique_arrays_ = false;
  bool has_unnamed_keys_ = false;
  ValueRoutines values_;
  std::deque<ValueRoutines::iterator> waiting_;
  std::map<std::pair<Shape, bool>, NodeId> shapes_;
  std::map<std::tuple<long double, long double, bool, std::optional<Divisor>, std::vector<const Json*>>, NodeId>
      numbers_;
};

}  // namespace

WrittenSchema write_schema(const Description::Schema& schema, const std::optional<ArgumentRoutines>& routines,
                           NetworkBuilder& network, Speller& speller, Allowance& allowance) {
  return SchemaWriter(schema, routines, network, speller, allowance).write();
}

}  // namespace quire::grammar
