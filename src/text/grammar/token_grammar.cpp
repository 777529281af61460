#include "text/grammar/token_grammar.h"

#include <algorithm>

namespace quire::grammar {
namespace {

/// Some tens of milliseconds. A usual mask takes a hundredth of it.
constexpr std::size_t kStepsForAMask = 1'000'000;

/// A mask that took fewer steps is found again about as quickly as it is copied.
constexpr std::size_t kStepsWorthKeeping = 2000;

}  // namespace

class TokenGrammar::Cursor final : public ConstraintCursor {
 public:
  Cursor(const TokenGrammar& grammar, const Origin* origin) : grammar_(grammar) {
    Place place{.origin = origin};
    if (origin != nullptr) place.items = origin->items;  // Here, where the copy is charged to its request.
    const std::lock_guard lock(grammar_.mutex_);
    place_ = grammar_.places_.insert(grammar_.places_.end(), std::move(place));
  }

  ~Cursor() override {
    const std::lock_guard lock(grammar_.mutex_);
    grammar_.places_.erase(place_);
  }

  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;

  Next next(TokenMask mask) override { return grammar_.next(*place_, mask); }
  void advance(TokenId token) override { grammar_.advance(*place_, token); }

 private:
  const TokenGrammar& grammar_;
  std::list<Place>::iterator place_;
};

TokenGrammar::TokenGrammar(Assembly assembly, Tokenizer tokenizer, std::shared_ptr<const TokenTrie> trie,
                           std::shared_ptr<LearntMemory> memory)
    : Grammar(std::move(assembly.unenforced)),
      network_(std::move(assembly.network)),
      tokenizer_(std::move(tokenizer)),
      trie_(std::move(trie)),
      memory_(std::move(memory)),
      machine_(network_),
      scratch_(mask_words(tokenizer_.size())) {}

TokenGrammar::~TokenGrammar() {
  note_learnt(0);
}

std::unique_ptr<ConstraintCursor> TokenGrammar::start() const {
  return std::make_unique<Cursor>(*this, nullptr);
}

std::unique_ptr<ConstraintCursor> TokenGrammar::start(const Origin& origin) const {
  return std::make_unique<Cursor>(*this, &origin);
}

template <typename Action>
void TokenGrammar::work(Place& place, const Action& action) const {
  const std::lock_guard lock(mutex_);
  if (place.overworked) return;
  try {
    // A state may have a reading for each case of a large `oneOf`.
    Allowance allowance(kStepsForAMask + network_.bytes() / 8);
    if (!place.state && place.origin != nullptr)
      place.state = machine_.adopt(place.origin->machine, place.origin->state);
    if (!place.state) place.state = machine_.start(allowance);
    action(*place.state, allowance);
  } catch (const Exhausted&) {
    place = {.overworked = true};
  }
  note_learnt(machine_.bytes() + plain_masks_.bytes + masks_.size() * std::span(scratch_).size_bytes());
  const std::size_t allowed = memory_->used > memory_->for_all ? memory_->for_one / 64 : memory_->for_one;
  if (learnt_bytes_ > kept_bytes_ + allowed) forget();
}

void TokenGrammar::note_learnt(std::size_t bytes) const {
  memory_->used += bytes - learnt_bytes_.exchange(bytes);
}

void TokenGrammar::forget() const {
  Machine fresh(network_);
  for (Place& place : places_) {
    try {
      if (place.state) place.state = fresh.adopt(machine_, *place.state);
    } catch (const Exhausted&) {
      place = {.overworked = true};
    }
  }
  machine_ = std::move(fresh);
  masks_.clear();
  plain_masks_ = {};
  kept_bytes_ = machine_.bytes();
  note_learnt(kept_bytes_);
}

ConstraintCursor::Next TokenGrammar::next(Place& place, TokenMask mask) const {
  using Next = ConstraintCursor::Next;
  Next next = Next::overworked;
  work(place, [&](Machine::State state, Allowance& allowance) {
    const auto known = masks_.find(state);
    if (known == masks_.end()) {
      const std::size_t steps = trie_->find_allowed(machine_, state, scratch_, plain_masks_, allowance);
      for (const TokenId token : machine_.special_tokens(state)) set_token(scratch_, token);
      if (steps >= kStepsWorthKeeping) masks_.emplace(state, scratch_);
    }
    // What depends on more than the state is taken out of a copy.
    const bool ends_scalar = place.origin != nullptr && place.origin->ends_scalar;
    const bool is_pruned = ends_scalar || network_.has_unique_items();
    if (is_pruned && known != masks_.end()) scratch_ = known->second;
    if (network_.has_unique_items()) place.items.prune(machine_, state, *trie_, scratch_, allowance);
    if (ends_scalar) {
      trie_->prune(scratch_, [](int /*depth*/, std::uint8_t byte, int /*punctuation*/) {
        return is_in_scalar(static_cast<char>(byte)) ? TokenTrie::Ruling::forbid : TokenTrie::Ruling::keep;
      });
    }
    // A model's output may be wider or narrower than its tokenizer.
    const std::vector<std::uint64_t>& words = is_pruned || known == masks_.end() ? scratch_ : known->second;
    std::fill(std::copy_n(words.begin(), std::min(words.size(), mask.size()), mask.begin()), mask.end(), 0);
    next = machine_.accepts(state) ? Next::may_end : Next::more;
  });
  return next;
}

void TokenGrammar::advance(Place& place, TokenId token) const {
  work(place, [&](Machine::State& state, Allowance& allowance) {
    place.origin = nullptr;
    if (tokenizer_.is_special(token)) {
      state = machine_.step_special(state, token, allowance);
    } else {
      for (const char byte : tokenizer_.bytes(token)) state = place.items.advance(machine_, state, byte, allowance);
    }
  });
}

}  // namespace quire::grammar
