#include "text/grammar/token_grammar.h"

#include <algorithm>
#include <utility>

namespace quire::grammar {

/// It joins a matcher when it is first used, so that replies which only wait count for none.
class TokenGrammar::Cursor final : public ConstraintCursor {
 public:
  Cursor(const TokenGrammar& grammar, Matcher::Place start) : grammar_(grammar), start_(std::move(start)) {}

  Cursor(const Cursor& other) : grammar_(other.grammar_), start_(other.start_), matcher_(other.matcher_) {
    if (matcher_) reply_ = matcher_->copy(other.reply_);
  }

  Cursor& operator=(const Cursor&) = delete;

  ~Cursor() override {
    if (matcher_) matcher_->remove(reply_);
  }

  Next next(TokenMask mask) override {
    join();
    return matcher_->next(reply_, mask);
  }

  void advance(TokenId token) override {
    join();
    matcher_->advance(reply_, token);
  }

  std::unique_ptr<ConstraintCursor> clone() const override { return std::make_unique<Cursor>(*this); }

 private:
  void join() {
    if (matcher_) return;
    matcher_ = grammar_.choose_matcher();
    reply_ = matcher_->add(std::exchange(start_, {}));
  }

  const TokenGrammar& grammar_;
  Matcher::Place start_;
  std::shared_ptr<Matcher> matcher_;
  Matcher::Reply reply_;
};

TokenGrammar::TokenGrammar(Assembly assembly, Tokenizer tokenizer, std::shared_ptr<const TokenTrie> trie,
                           std::shared_ptr<LearntMemory> memory, int most_matchers)
    : Grammar(std::move(assembly.unenforced)),
      network_(std::move(assembly.network)),
      tokenizer_(std::move(tokenizer)),
      trie_(std::move(trie)),
      memory_(std::move(memory)),
      first_({network_, tokenizer_, *trie_, *memory_}),
      matchers_(most_matchers) {}

std::unique_ptr<ConstraintCursor> TokenGrammar::start() const {
  return std::make_unique<Cursor>(*this, Matcher::Place());
}

/// The origin's items are copied here, where that is charged to the request.
std::unique_ptr<ConstraintCursor> TokenGrammar::start(const Origin& origin) const {
  return std::make_unique<Cursor>(*this, Matcher::Place{.origin = &origin, .items = origin.items});
}

std::shared_ptr<Matcher> TokenGrammar::choose_matcher() const {
  const std::lock_guard lock(mutex_);
  const auto chosen = std::ranges::min_element(matchers_, {}, [](const auto& one) { return one.use_count(); });
  std::shared_ptr<Matcher> matcher = chosen->lock();
  if (matcher) return matcher;
  matcher = chosen == matchers_.begin()
                ? std::shared_ptr<Matcher>(&first_, [](Matcher* /*stays*/) {})
                : std::make_shared<Matcher>(Matcher::Parts{network_, tokenizer_, *trie_, *memory_});
  *chosen = matcher;
  return matcher;
}

}  // namespace quire::grammar
