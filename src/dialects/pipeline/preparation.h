#pragma once

#include "chat/pooled_batch.h"
#include "dialects/endpoints.h"
#include "dialects/pipeline/pipeline.h"

namespace quire {

/// A reply that has begun. Without a generation, `text` is all of it.
struct OpenReply {
  std::unique_ptr<ModelLease> lease;      ///< First, so that the model outlasts all that uses it.
  std::shared_ptr<MemoryAccount> memory;  ///< Has the charge for the rest.
  std::unique_ptr<Generation> generation;
  std::unique_ptr<ReplyWriter> writer;
  std::string text;            ///< Written, and not yet sent.
  std::optional<Usage> usage;  ///< Without a generation.
};

/// Takes a request from its body to the engine: find its model, read, download images, build prompts, decode images,
/// submit. It stops where a stage needs another pool than the last, or has to wait. So a request for a loaded model,
/// without images, has one stage. One that embeds, reranks or pins has another, which writes the reply.
class Preparation {
 public:
  Preparation(Pipeline& pipeline, const Endpoint& endpoint, Submission submission);

  /// Where the next stage is to run; nothing once the reply has begun.
  std::optional<Pool> next_pool() const { return next_ ? std::optional(next_->pool) : std::nullopt; }

  /// Whether that stage has all that it waits for. The submission's `wake` is called when that may have changed. Throws
  /// Error if the model could not be loaded, or has failed.
  bool is_ready() const;

  /// Charges the request for what the stage builds. Throws Error, in the endpoint's names for fields.
  void run_stage(const std::stop_token& stop);

  OpenReply take_reply();

 private:
  /// What one stage leaves for the next.
  struct Draft {
    std::optional<Field> body;
    ParsedRequest request;
    std::vector<media::ImageFile> files;
    std::vector<Prompt> prompts;
    std::unique_ptr<PooledBatch> batch;
    std::unique_ptr<PinRegistry::Draft> pin;
  };

  struct Stage {
    Pool pool;
    void (Preparation::*run)(Draft&, const std::stop_token&);
  };

  void find_model(Draft& draft, const std::stop_token& stop);
  void read(Draft& draft, const std::stop_token& stop);
  void download_images(Draft& draft, const std::stop_token& stop);
  void build_prompts(Draft& draft, const std::stop_token& stop);
  void decode_images(Draft& draft, const std::stop_token& stop);
  void submit(Draft& draft);
  void start_pooling(Draft& draft, PooledTexts& texts);
  void write_pooled(Draft& draft, const std::stop_token& stop);

  void start_pin(Draft& draft);
  void commit_pin(Draft& draft, const std::stop_token& stop);

  ChatModel& model() const { return reply_.lease->model(); }
  void identify(EngineRequest& request) const;

  Pipeline& pipeline_;
  const Endpoint& endpoint_;
  Submission submission_;
  std::optional<Stage> next_ = Stage{Pool::compute, &Preparation::find_model};
  ReplySetup setup_{.id = submission_.id, .received = system_clock().elapsed()};
  OpenReply reply_;
  Draft draft_;
};

}  // namespace quire
