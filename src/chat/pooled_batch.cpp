#include "chat/pooled_batch.h"

#include <algorithm>
#include <span>

namespace quire {

PooledBatch::PooledBatch(Engine& engine, std::vector<EngineRequest> requests, std::function<void()> wake)
    : engine_(engine), requests_(std::move(requests)), wake_(std::move(wake)) {
  // All of the room is taken now, while the request's memory is measured.
  outputs_.assign(requests_.size(), std::vector<float>(engine.info().dimensions()));
  for (const EngineRequest& request : requests_) usage_.prompt_tokens += std::ssize(request.prompt);
  submit_more();
}

bool PooledBatch::poll() {
  std::erase_if(open_, [&](std::pair<std::size_t, Stream>& text) {
    const StreamUpdate update = text.second.poll();
    if (!update.finish) return false;
    require_success(*update.finish, update.failure);
    if (update.finish == FinishReason::cancelled) fail(ErrorKind::unavailable, "the model is shutting down");
    std::ranges::copy(update.output, outputs_[text.first].begin());
    usage_.cached_tokens += update.cached_tokens;
    return true;
  });
  submit_more();
  return open_.empty();
}

void PooledBatch::submit_more() {
  const std::size_t running = engine_.info().max_num_seqs;
  const std::size_t count = std::min(2 * running - open_.size(), requests_.size() - submitted_);
  if (count == 0 || open_.size() > running) return;
  const std::span<const EngineRequest> next = std::span(requests_).subspan(submitted_, count);
  try {
    for (Stream& stream : engine_.submit({next.begin(), next.end()}, wake_))
      open_.emplace_back(submitted_++, std::move(stream));
  } catch (const Error& error) {
    // The end of an open text brings another try.
    if (error.kind() != ErrorKind::queue_full || open_.empty()) throw;
  }
}

}  // namespace quire
