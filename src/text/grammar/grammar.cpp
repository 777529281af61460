#include "text/grammar/grammar.h"

#include <nlohmann/json.hpp>

#include "text/grammar/description.h"

namespace quire::grammar {

std::map<std::string, Validator> Grammar::validators(const Rule& rule) const {
  std::map<std::string, Validator> by_field;
  std::map<std::string_view, Validator> by_digest;
  for_each_schema(rule, [&](const Description::Schema& schema) {
    if (!unenforced_.contains(schema.text_digest)) return;
    auto found = by_digest.find(schema.text_digest);
    if (found == by_digest.end()) {
      found = by_digest.emplace(schema.text_digest, Validator(std::make_shared<const Json>(schema.parse()))).first;
    }
    by_field.emplace(schema.options.field, found->second);
  });
  return by_field;
}

}  // namespace quire::grammar
