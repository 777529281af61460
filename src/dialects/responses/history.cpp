#include "dialects/responses/history.h"

#include <algorithm>
#include <map>

namespace quire::responses {
namespace {

constexpr std::string_view kResponsePrefix = "resp_";
constexpr std::size_t kIdDigits = 32;

/// Has `previous_input` and `previous_response`, by which errors call them. Absent if there is no such response.
std::optional<Field> load_response(const std::string& id, const ReadContext& context) {
  const bool may_exist = context.store != nullptr && id.starts_with(kResponsePrefix);
  const std::optional<StoredResponse> stored = may_exist ? context.store->find(context.tenant, id) : std::nullopt;
  if (!stored) return std::nullopt;
  return Field::parse(fmt::format(R"({{"previous_input":[{}],"previous_response":{}}})", stored->input, stored->reply));
}

class References {
 public:
  explicit References(const ReadContext& context) : context_(context) {}

  Field resolve(const Field& reference) {
    const std::string id = reference["id"].string();
    const std::string response_id = std::string(kResponsePrefix) + id.substr(id.find('_') + 1, kIdDigits);
    const auto [outputs, is_new] = outputs_.try_emplace(response_id);
    if (is_new) {
      if (const auto stored = load_response(response_id, context_)) {
        outputs->second = Field::parse(fmt::format(
            R"({{"stored_output":{}}})", (*stored)["previous_response"]["output"].dump("[]")))["stored_output"]
                              .items();
      }
    }
    const auto found = std::ranges::find(outputs->second, id, [](const Field& item) { return item["id"].string(); });
    if (found == outputs->second.end())
      reference["id"].reject("names no item of a stored response; send the item itself");
    return *found;
  }

 private:
  const ReadContext& context_;
  std::map<std::string, std::vector<Field>> outputs_;  ///< Without the rest of their records, which may be large.
};

}  // namespace

std::string type_of(const Field& item) {
  return item["type"].optional_string().value_or(item["id"] && !item["role"] ? "item_reference" : "message");
}

std::vector<Field> read_history(const Field& body, const ReadContext& context) {
  std::vector<Field> items;
  const Field previous = body["previous_response_id"];
  if (previous) {
    const std::optional<Field> stored = load_response(previous.string(), context);
    if (!stored) {
      throw Error(ErrorKind::not_found,
                  fmt::format("Previous response with id '{:.100}' not found. It may have expired, or had 'store' off; "
                              "send the whole history in 'input'.",
                              previous.string()),
                  previous.path());
    }
    items = (*stored)["previous_input"].items();
    std::ranges::move((*stored)["previous_response"]["output"].items(), std::back_inserter(items));
  }
  const Field input = previous ? body["input"] : body["input"].required();
  if (input.is_string()) {
    items.push_back(Field::parse(
        json_object([&](JsonWriter& json) { json.member("role", "user").member("content", input.string()); })));
    return items;
  }
  References references(context);
  for (const Field& item : input.items()) {
    items.push_back(type_of(item.required()) == "item_reference" ? references.resolve(item) : item);
  }
  return items;
}

std::string item_id(std::string_view prefix, std::string_view response_id, int index) {
  return fmt::format("{}{}{:04x}", prefix, response_id.substr(response_id.find('_') + 1), index);
}

}  // namespace quire::responses
