#include "text/grammar/thinking_budget.h"

#include <algorithm>
#include <vector>

namespace quire {
namespace {

class ThinkingLimit final : public Constraint {
 public:
  ThinkingLimit(Tokenizer tokenizer, ThinkingBudget budget, std::shared_ptr<const Constraint> grammar)
      : tokenizer_(std::move(tokenizer)),
        budget_(std::move(budget)),
        forced_(tokenizer_.encode(budget_.forced)),
        grammar_(std::move(grammar)) {}

  std::unique_ptr<ConstraintCursor> start() const override { return std::make_unique<Cursor>(*this); }

 private:
  /// It reads the reply's text, since a model may spell a marker in any tokens.
  class Cursor final : public ConstraintCursor {
   public:
    explicit Cursor(const ThinkingLimit& limit)
        : limit_(limit),
          grammar_(limit.grammar_ ? limit.grammar_->start() : nullptr),
          phase_(limit.budget_.opening.empty() ? Phase::thinking : Phase::before) {}

    Cursor(const Cursor& other)
        : limit_(other.limit_),
          grammar_(other.grammar_ ? other.grammar_->clone() : nullptr),
          phase_(other.phase_),
          recent_(other.recent_),
          thought_(other.thought_),
          written_(other.written_) {}

    std::unique_ptr<ConstraintCursor> clone() const override { return std::make_unique<Cursor>(*this); }

    Next next(TokenMask mask) override {
      const Next allowed = grammar_ ? grammar_->next(mask) : Next::anything;
      const bool is_due = phase_ == Phase::forcing || (phase_ == Phase::thinking && thought_ >= limit_.budget_.tokens);
      if (!is_due || allowed == Next::overworked || written_ == limit_.forced_.size()) return allowed;
      const TokenId token = limit_.forced_[written_];
      if (mask_words(token + 1) > mask.size() || (allowed != Next::anything && !has_token(mask, token))) return allowed;
      std::ranges::fill(mask, 0);
      set_token(mask, token);
      return Next::more;
    }

    void advance(TokenId token) override {
      if (grammar_) grammar_->advance(token);
      if (phase_ == Phase::thinking && thought_ >= limit_.budget_.tokens && is_forced(token)) phase_ = Phase::forcing;
      if (phase_ == Phase::forcing) {
        if (!is_forced(token) || ++written_ == limit_.forced_.size()) phase_ = Phase::over;
        return;
      }
      if (phase_ == Phase::over) return;
      recent_ += limit_.tokenizer_.bytes(token);
      if (phase_ == Phase::before) {
        look_for_opening();
      } else {
        ++thought_;
      }
      if (phase_ == Phase::thinking) look_for_closing();
    }

   private:
    enum class Phase { before, thinking, forcing, over };

    bool is_forced(TokenId token) const {
      return written_ < limit_.forced_.size() && token == limit_.forced_[written_];
    }

    void look_for_opening() {
      const std::string& opening = limit_.budget_.opening;
      recent_.erase(0, recent_.find_first_not_of(" \t\r\n"));
      if (recent_.starts_with(opening)) {
        recent_.erase(0, opening.size());
        phase_ = Phase::thinking;
      } else if (!opening.starts_with(recent_)) {
        phase_ = Phase::over;
      }
    }

    void look_for_closing() {
      std::size_t longest = 0;
      const auto look_for = [&](const std::string& ending) {
        if (recent_.find(ending) != std::string::npos) phase_ = Phase::over;
        longest = std::max(longest, ending.size());
      };
      look_for(limit_.budget_.closing);
      std::ranges::for_each(limit_.budget_.other_endings, look_for);
      recent_.erase(0, recent_.size() - std::min(recent_.size(), longest));
    }

    const ThinkingLimit& limit_;
    std::unique_ptr<ConstraintCursor> grammar_;
    Phase phase_;
    std::string recent_;  ///< The end of the text, which may be the start of a marker.
    int thought_ = 0;
    std::size_t written_ = 0;  ///< Of the forced tokens.
  };

  Tokenizer tokenizer_;
  ThinkingBudget budget_;
  std::vector<TokenId> forced_;
  std::shared_ptr<const Constraint> grammar_;
};

}  // namespace

std::shared_ptr<const Constraint> limit_thinking(Tokenizer tokenizer, ThinkingBudget budget,
                                                 std::shared_ptr<const Constraint> grammar) {
  return std::make_shared<ThinkingLimit>(std::move(tokenizer), std::move(budget), std::move(grammar));
}

}  // namespace quire
