#include "text/reply/value_checks.h"

#include "base/error.h"

namespace quire {

void FinishedValue::require_valid() const {
  if (const std::optional<grammar::Violation> violation = schema->validator.check(text)) {
    fail_field(schema->field, "could not be enforced: the model's value {}", violation->message());
  }
}

void ValueCollector::read(const ReplyEvents& events) {
  for (const ReplyEvent& event : events) {
    if (event.kind == ReplyEvent::Kind::content && checks_->answer) answer_ += event.text;
    if (event.kind == ReplyEvent::Kind::call_begin) {
      const auto found = checks_->calls.find(event.text);
      call_ = found == checks_->calls.end() ? nullptr : &found->second;
      has_calls_ = true;
      arguments_.clear();
    }
    if (call_ == nullptr) continue;
    if (event.kind == ReplyEvent::Kind::call_arguments) arguments_ += event.text;
    if (event.kind == ReplyEvent::Kind::call_end)
      finished_.push_back({{checks_, call_}, std::exchange(arguments_, {})});
  }
}

void ValueCollector::finish(std::string_view end_token) {
  if (!checks_->answer || has_calls_) return;
  std::string value = checks_->answer_start + answer_;
  if (value.ends_with(end_token)) value.resize(value.size() - end_token.size());
  finished_.push_back({{checks_, &*checks_->answer}, std::move(value)});
}

}  // namespace quire
