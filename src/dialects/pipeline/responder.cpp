#include "dialects/pipeline/responder.h"

#include <algorithm>

namespace quire {
namespace {

void check_values(const std::vector<Delta>& deltas, const std::stop_token& /*stop*/) {
  for (const Delta& delta : deltas) {
    for (const FinishedValue& value : delta.unchecked) value.require_valid();
  }
}

}  // namespace

Responder::Responder(Pipeline& pipeline, const Endpoint& endpoint, Submission submission, Observer observe)
    : pipeline_(pipeline),
      owner_{submission.id, Workers::queue_for(submission.tenant, submission.body.size()), submission.wake},
      tenant_(submission.tenant),
      observe_(std::move(observe)),
      model_name_(submission.model_name) {
  schedule(Preparation(pipeline, endpoint, std::move(submission)));
}

void Responder::schedule(Preparation preparation) {
  WorkerPool& pool = pipeline_.workers[*preparation.next_pool()];
  preparing_.emplace(pool, owner_, std::move(preparation), &Preparation::run_stage);
}

std::optional<std::string> Responder::poll() {
  return is_preparing() ? poll_preparation() : poll_generation();
}

std::optional<std::string> Responder::poll_preparation() {
  if (preparing_) {
    std::optional<Preparation> returned = preparing_->poll();
    if (!returned) return std::nullopt;
    waiting_.emplace(*std::move(returned));
    preparing_.reset();
  }
  if (!waiting_) panic("a request that is being prepared is with a worker, or waits");
  if (waiting_->next_pool()) {
    if (!waiting_->is_ready()) return std::nullopt;
    schedule(*std::move(waiting_));
    waiting_.reset();
    return std::nullopt;
  }
  owner_.queue = Workers::queue_for(tenant_);  // The body has gone.
  reply_ = waiting_->take_reply();
  waiting_.reset();
  if (reply_.generation && !reply_.writer->streams()) return poll_generation();
  std::string text = std::exchange(reply_.text, {});
  reply_.generation ? charge_reply() : pipeline_.limit_reply(text.size());
  return text;
}

/// What the generation has gained; or nothing, while a worker checks its values against their schemas.
std::optional<std::vector<Delta>> Responder::poll_checked() {
  if (!checking_) {
    std::vector<Delta> deltas = reply_.generation->poll();
    if (std::ranges::all_of(deltas, [](const Delta& delta) { return delta.unchecked.empty(); })) return deltas;
    checking_.emplace(pipeline_.workers[Pool::compute], owner_, std::move(deltas), check_values);
  }
  std::optional<std::vector<Delta>> checked = checking_->poll();
  if (!checked) return std::nullopt;
  checking_.reset();
  owner_.wake();  // Tokens that came meanwhile have had their wake-up.
  return checked;
}

std::optional<std::string> Responder::poll_generation() {
  const std::optional<std::vector<Delta>> deltas = poll_checked();
  if (!deltas) return std::nullopt;
  for (const Delta& delta : *deltas) {
    if (observe_) observe_(delta);
    if (delta.finish) require_success(*delta.finish, delta.failure);
    reply_.writer->add(delta, reply_.text);
  }
  charge_reply();
  if (is_done()) reply_.writer->end(reply_.text);
  std::string text = std::exchange(reply_.text, {});
  if (!reply_.writer->streams()) pipeline_.limit_reply(text.size(), "stream");
  return text.empty() ? std::nullopt : std::optional(std::move(text));
}

/// What is held back exists twice while it grows, and while it is joined. Tokens pile up only behind a client that
/// reads its stream slowly.
void Responder::charge_reply() const {
  const std::size_t held = reply_.writer->held_bytes();
  pipeline_.limit_reply(held, "stream");
  const std::size_t unread = reply_.writer->streams() ? reply_.generation->most_unread_bytes() : 0;
  reply_.memory->set_buffers(2 * held + reply_.text.size() + unread);
}

std::string Responder::heartbeat() const {
  std::string out;
  reply_.writer->heartbeat(out);
  return out;
}

std::string Responder::fail(const Failure& failure) {
  reply_.writer->fail(failure, reply_.text);
  return std::move(reply_.text);
}

}  // namespace quire
