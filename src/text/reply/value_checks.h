#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/grammar/validator.h"
#include "text/reply/event.h"

namespace quire {

/// The values of a reply that its grammar alone cannot make valid. All replies to a request share it.
struct ValueChecks {
  struct Schema {
    grammar::Validator validator;
    std::string field;  ///< Of the request.
  };

  std::optional<Schema> answer;
  std::string answer_start;                          ///< What the request has written of the answer itself.
  std::map<std::string, Schema, std::less<>> calls;  ///< By the tool's name.
};

/// A value that has ended, and has yet to be checked.
struct FinishedValue {
  /// May take a tenth of a second. Throws Error(bad_request), naming the keyword that the value breaks.
  void require_valid() const;

  std::shared_ptr<const ValueChecks::Schema> schema;
  std::string text;
};

/// Follows one reply, and gathers those of its values that need a check.
class ValueCollector {
 public:
  explicit ValueCollector(std::shared_ptr<const ValueChecks> checks) : checks_(std::move(checks)) {}

  void read(const ReplyEvents& events);

  /// The model has ended its reply. `end_token` is the spelling of its last token, if the text may show that.
  void finish(std::string_view end_token);

  std::vector<FinishedValue> take() { return std::exchange(finished_, {}); }

 private:
  std::shared_ptr<const ValueChecks> checks_;
  std::string answer_;
  bool has_calls_ = false;
  const ValueChecks::Schema* call_ = nullptr;  ///< That of the last call, if it is checked.
  std::string arguments_;
  std::vector<FinishedValue> finished_;
};

}  // namespace quire
