#include "backend/cuda/sampler_states.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace quire::cuda {
namespace {

/// A list has at least two biases, and their count.
constexpr int kMostBiasListWords = kMaxBiases / 2 * 3;

SamplerWords words_for(int vocabulary) {
  const int padded = round_up(vocabulary, 4);
  return {.first_bias = padded, .first_list = 2 * padded, .count = 2 * padded + kMostBiasListWords};
}

std::size_t most_state_edits(int vocabulary) {
  return vocabulary + kMaxBiases + kMostBiasListWords;
}

}  // namespace

std::size_t SamplerStates::device_bytes(int vocabulary, int slots) {
  return sizeof(std::int32_t) * slots * words_for(vocabulary).count + sizeof(IndexPair) * most_state_edits(vocabulary);
}

SamplerStates::SamplerStates(Device& device, int vocabulary, int slots)
    : device_(device),
      words_(words_for(vocabulary)),
      states_(device.allocate_zeros(sizeof(std::int32_t) * slots * words_.count)),
      sent_edits_(device.allocate(sizeof(IndexPair) * most_state_edits(vocabulary))),
      marks_(vocabulary) {
  for (Outbox& outbox : outboxes_) outbox = {device.allocate_pinned(sent_edits_.bytes()), device.create_event()};
  bias_order_.reserve(kMaxBiases);
  edits_.reserve(most_state_edits(vocabulary));
}

/// A token's biases cannot be summed beforehand, since each is rounded as it is added to the logit.
void SamplerStates::list_biases(std::span<const TokenBias> biases) {
  check(biases.size() <= kMaxBiases, "a sampler's biases are within their limit");
  bias_order_.resize(biases.size());
  std::iota(bias_order_.begin(), bias_order_.end(), 0);
  std::ranges::sort(bias_order_, {}, [&](int at) { return std::pair(biases[at].token, at); });
  const auto bits = [&](int at) { return std::bit_cast<std::int32_t>(biases[at].bias); };

  int list_word = words_.first_list;
  for (std::span<const int> rest = bias_order_; !rest.empty();) {
    const TokenId token = biases[rest.front()].token;
    const std::span own(rest.begin(), std::ranges::find_if(rest, [&](int at) { return biases[at].token != token; }));
    rest = rest.subspan(own.size());
    edits_.push_back({words_.first_bias + token, own.size() == 1 ? bits(own.front()) : list_word});
    if (own.size() == 1) continue;
    marks_[token] |= SamplerWords::kHasBiasList;
    edits_.push_back({list_word++, static_cast<int>(own.size())});
    for (const int at : own) edits_.push_back({list_word++, bits(at)});
  }
}

void SamplerStates::list_marks(const SamplerState& state) {
  for (const TokenId token : state.stops) marks_[token] |= SamplerWords::kIsStop;
  for (const TokenId token : state.prompt) marks_[token] |= SamplerWords::kInPrompt;
  for (const TokenId token : state.reply) marks_[token] += SamplerWords::kOnceInReply;

  const auto take = [&](TokenId token) {
    if (marks_[token] != 0) edits_.push_back({token, std::exchange(marks_[token], 0)});
  };
  for (const TokenBias& bias : state.bias) take(bias.token);
  for (const std::span<const TokenId> tokens : {state.stops, state.prompt, state.reply}) {
    std::ranges::for_each(tokens, take);
  }
}

SamplerStates::Outbox& SamplerStates::outbox_with_room(std::size_t bytes) {
  if (Outbox& current = outboxes_[turn_]; current.used + bytes <= current.memory.bytes()) return current;
  turn_ = (turn_ + 1) % outboxes_.size();
  Outbox& next = outboxes_[turn_];
  device_.wait(next.sent);
  next.used = 0;
  return next;
}

void SamplerStates::load(SequenceSlot slot, const SamplerState& state) {
  edits_.clear();
  list_biases(state.bias);
  list_marks(state);

  Stream stream = device_.steps();
  std::int32_t* own = data() + static_cast<std::size_t>(slot.value()) * words_.count;
  device_.fill(own, 0, sizeof(std::int32_t) * words_.first_list, stream);
  if (edits_.empty()) return;
  const std::size_t bytes = sizeof(IndexPair) * edits_.size();
  Outbox& outbox = outbox_with_room(bytes);
  std::byte* pinned = outbox.memory.data() + std::exchange(outbox.used, outbox.used + bytes);
  std::memcpy(pinned, edits_.data(), bytes);
  device_.upload(sent_edits_.data(), pinned, bytes, stream, Traffic::step_upload);
  device_.record(outbox.sent, stream);
  edit_tables(stream, {.words = own}, {sent_edits_.as<IndexPair>(), static_cast<int>(edits_.size())});
}

}  // namespace quire::cuda
