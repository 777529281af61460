#pragma once

#include "chat/runtime/async_task.h"
#include "dialects/pipeline/preparation.h"

namespace quire {

/// Answers one request, from the JSON of its body to the JSON or events of its reply. One thread polls it and never
/// waits: all slow work runs on the pipeline's workers, in the tenant's turn. Destroying it abandons the request.
class Responder {
 public:
  using Observer = std::function<void(const Delta&)>;

  /// `observe` sees each delta before it is written. Throws Error(queue_full).
  Responder(Pipeline& pipeline, const Endpoint& endpoint, Submission submission, Observer observe = {});

  /// The whole reply, or a stream's next part; or nothing, and then the submission's `wake` is called when there may be
  /// one. Not to be called again once it has thrown Error.
  std::optional<std::string> poll();

  bool is_preparing() const { return preparing_ || waiting_; }

  /// Whether the part that `poll` has just given is the last.
  bool is_done() const { return generation() == nullptr || generation()->done(); }

  /// None before the reply has begun, nor for a request that generates nothing.
  const Generation* generation() const { return reply_.generation.get(); }

  /// That of its model, or null if it has found none.
  const std::string* model_name() const { return *model_name_; }

  /// None until its prompts are in the engine, and for texts to pool until those are done.
  std::optional<Usage> usage() const { return generation() ? generation()->usage() : reply_.usage; }

  /// For a stream that has begun: something that says nothing, and an end that says what went wrong.
  std::string heartbeat() const;
  std::string fail(const Failure& failure);

 private:
  void schedule(Preparation preparation);
  std::optional<std::string> poll_preparation();
  std::optional<std::vector<Delta>> poll_checked();
  std::optional<std::string> poll_generation();
  void charge_reply() const;

  Pipeline& pipeline_;
  TaskOwner owner_;
  const std::string tenant_;
  Observer observe_;
  std::shared_ptr<const std::atomic<const std::string*>> model_name_;
  std::optional<AsyncTask<Preparation>> preparing_;
  std::optional<Preparation> waiting_;  ///< Between two stages.
  OpenReply reply_;
  std::optional<AsyncTask<std::vector<Delta>>> checking_;
};

}  // namespace quire
