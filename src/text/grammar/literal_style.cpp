#include "text/grammar/literal_style.h"

#include <nlohmann/json.hpp>

namespace quire::grammar {

const char* LiteralStyle::word_for(const Json& value) const {
  if (value.is_null()) return python_null ? "None" : "null";
  if (value == true) return python_booleans ? "True" : "true";
  return python_booleans ? "False" : "false";
}

JsonType type_of(const Json& value) {
  if (value.is_string()) return JsonType::string;
  if (value.is_number()) return JsonType::number;
  if (value.is_boolean()) return JsonType::boolean;
  if (value.is_array()) return JsonType::array;
  return value.is_object() ? JsonType::object : JsonType::null;
}

}  // namespace quire::grammar
