// Makes any model say what a test has written, so that small models can stand in for those that drive agents.
//
// The file that QUIRE_SCRIPT names holds cues and replies in turn, each ended by a zero byte. A request gets the reply
// whose cue comes last in its prompt. The model still computes every token; only the choice of tokens is made for it.

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/engine.h"
#include "spec/constraint.h"

namespace quire {
namespace {

/// The request's own constraint has the last word. Once it has ruled out a token, the rest of the script is dropped.
class Script final : public Constraint {
 public:
  Script(std::vector<TokenId> tokens, std::shared_ptr<const Constraint> rule)
      : tokens_(std::move(tokens)), rule_(std::move(rule)) {}

  std::unique_ptr<ConstraintCursor> start() const override { return std::make_unique<Cursor>(*this); }

 private:
  class Cursor final : public ConstraintCursor {
   public:
    explicit Cursor(const Script& script)
        : rest_(script.tokens_), rule_(script.rule_ ? script.rule_->start() : nullptr) {}

    Cursor(const Cursor& other)
        : rest_(other.rest_), rule_(other.rule_ ? other.rule_->clone() : nullptr), overruled_(other.overruled_) {}

    std::unique_ptr<ConstraintCursor> clone() const override { return std::make_unique<Cursor>(*this); }

    Next next(TokenMask mask) override {
      const Next ruled = rule_ ? rule_->next(mask) : Next::anything;
      const bool allowed = rest_.empty() ? ruled == Next::may_end : has_token(mask, rest_.front());
      overruled_ = overruled_ || (ruled != Next::anything && !allowed);
      if (overruled_) return ruled;
      std::ranges::fill(mask, 0);
      if (rest_.empty()) return Next::may_end;
      set_token(mask, rest_.front());
      return Next::more;
    }

    void advance(TokenId token) override {
      if (rule_) rule_->advance(token);
      if (!rest_.empty()) rest_ = rest_.subspan(1);
    }

   private:
    std::span<const TokenId> rest_;
    std::unique_ptr<ConstraintCursor> rule_;
    bool overruled_ = false;
  };

  std::vector<TokenId> tokens_;
  std::shared_ptr<const Constraint> rule_;
};

std::optional<std::string> find_reply(const std::string& prompt) {
  const char* path = std::getenv("QUIRE_SCRIPT");
  std::ifstream file(path != nullptr ? path : "");
  std::optional<std::string> found;
  std::size_t latest = 0;
  for (std::string cue, reply; std::getline(file, cue, '\0') && std::getline(file, reply, '\0');) {
    const std::size_t at = prompt.rfind(cue);
    if (at == std::string::npos || at < latest) continue;
    latest = at;
    found = reply;
  }
  return found;
}

}  // namespace

using Wake = std::function<void()>;
std::vector<Stream> real_submit(Engine& engine, std::vector<EngineRequest> requests,
                                const Wake& wake) __asm__("__real_" QUIRE_SUBMIT);
std::vector<Stream> scripted_submit(Engine& engine, std::vector<EngineRequest> requests,
                                    const Wake& wake) __asm__("__wrap_" QUIRE_SUBMIT);

std::vector<Stream> scripted_submit(Engine& engine, std::vector<EngineRequest> requests, const Wake& wake) {
  // The fault that `verify` is there to find.
  if (std::getenv("QUIRE_INEXACT_BATCHES") != nullptr && requests.size() > 1) ++requests.front().sampling.seed;
  for (EngineRequest& request : requests) {
    if (const auto reply = find_reply(engine.tokenizer().decode(request.prompt))) {
      request.constraint = std::make_shared<Script>(engine.tokenizer().encode(*reply), request.constraint);
    }
  }
  return real_submit(engine, std::move(requests), wake);
}

}  // namespace quire
