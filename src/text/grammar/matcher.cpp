#include "text/grammar/matcher.h"

#include <algorithm>

namespace quire::grammar {
namespace {

/// Some tens of milliseconds. A usual mask takes a hundredth of it.
constexpr std::size_t kStepsForAMask = 1'000'000;

/// A mask that took fewer steps is found again about as quickly as it is copied.
constexpr std::size_t kStepsWorthKeeping = 2000;

}  // namespace

Matcher::Matcher(const Parts& parts)
    : parts_(parts), machine_(parts.network), scratch_(mask_words(parts.tokenizer.size())) {}

Matcher::~Matcher() {
  note_learnt(0);
}

Matcher::Reply Matcher::add(Place place) {
  const std::lock_guard lock(mutex_);
  return places_.insert(places_.end(), std::move(place));
}

Matcher::Reply Matcher::copy(Reply reply) {
  const std::lock_guard lock(mutex_);
  return places_.insert(places_.end(), *reply);
}

void Matcher::remove(Reply reply) {
  const std::lock_guard lock(mutex_);
  places_.erase(reply);
}

template <typename Action>
void Matcher::work(Place& place, const Action& action) {
  const std::lock_guard lock(mutex_);
  if (place.overworked) return;
  try {
    // A state may have a reading for each case of a large `oneOf`.
    Allowance allowance(kStepsForAMask + parts_.network.bytes() / 8);
    if (!place.state && place.origin != nullptr)
      place.state = machine_.adopt(place.origin->machine, place.origin->state);
    if (!place.state) place.state = machine_.start(allowance);
    action(*place.state, allowance);
  } catch (const Exhausted&) {
    place = {.overworked = true};
  }
  note_learnt(machine_.bytes() + plain_masks_.bytes + masks_.size() * std::span(scratch_).size_bytes());
  const LearntMemory& memory = parts_.memory;
  const std::size_t allowed = memory.used > memory.for_all ? memory.for_one / 64 : memory.for_one;
  if (learnt_bytes_ > kept_bytes_ + allowed) forget();
}

void Matcher::note_learnt(std::size_t bytes) {
  parts_.memory.used += bytes - learnt_bytes_.exchange(bytes);
}

void Matcher::forget() {
  Machine fresh(parts_.network);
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

ConstraintCursor::Next Matcher::next(Reply reply, TokenMask mask) {
  using Next = ConstraintCursor::Next;
  Place& place = *reply;
  Next next = Next::overworked;
  work(place, [&](Machine::State state, Allowance& allowance) {
    const auto known = masks_.find(state);
    if (known == masks_.end()) {
      const std::size_t steps = parts_.trie.find_allowed(machine_, state, scratch_, plain_masks_, allowance);
      for (const TokenId token : machine_.special_tokens(state)) set_token(scratch_, token);
      if (steps >= kStepsWorthKeeping) masks_.emplace(state, scratch_);
    }
    // What depends on more than the state is taken out of a copy.
    const bool ends_scalar = place.origin != nullptr && place.origin->ends_scalar;
    const bool is_pruned = ends_scalar || parts_.network.has_unique_items();
    if (is_pruned && known != masks_.end()) scratch_ = known->second;
    if (parts_.network.has_unique_items()) place.items.prune(machine_, state, parts_.trie, scratch_, allowance);
    if (ends_scalar) {
      parts_.trie.prune(scratch_, [](int /*depth*/, std::uint8_t byte, int /*punctuation*/) {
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

void Matcher::advance(Reply reply, TokenId token) {
  Place& place = *reply;
  work(place, [&](Machine::State& state, Allowance& allowance) {
    place.origin = nullptr;
    if (parts_.tokenizer.is_special(token)) {
      state = machine_.step_special(state, token, allowance);
    } else {
      for (const char byte : parts_.tokenizer.bytes(token))
        state = place.items.advance(machine_, state, byte, allowance);
    }
  });
}

}  // namespace quire::grammar
