#pragma once

#include "dialects/endpoints.h"
#include "dialects/pipeline/pipeline.h"

namespace quire {

/// A reply that has begun. Without a generation, `text` is all of it.
struct OpenReply {
  std::shared_ptr<MemoryAccount> memory;  ///< Has the charge for the rest.
  std::unique_ptr<Generation> generation;
  std::unique_ptr<ReplyWriter> writer;
  std::string text;  ///< Written, and not yet sent.
};

/// Takes a request from its body to the engine: read, download images, build prompts, decode images, submit. It
/// stops where a stage needs another pool than the last, so a request without images has one stage.
class Preparation {
 public:
  Preparation(Pipeline& pipeline, const Endpoint& endpoint, Submission submission);

  /// Where the next stage is to run; nothing once the reply has begun.
  std::optional<Pool> next_pool() const { return next_ ? std::optional(next_->pool) : std::nullopt; }

  /// Charges the request for what the stage builds. Throws Error, in the endpoint's names for fields.
  void run_stage(const std::stop_token& stop);

  OpenReply take_reply();

 private:
  /// What one stage leaves for the next.
  struct Draft {
    ParsedRequest request;
    std::vector<media::ImageFile> files;
    std::vector<Prompt> prompts;
  };

  struct Stage {
    Pool pool;
    void (Preparation::*run)(Draft&, const std::stop_token&);
  };

  void read(Draft& draft, const std::stop_token& stop);
  void download_images(Draft& draft, const std::stop_token& stop);
  void build_prompts(Draft& draft, const std::stop_token& stop);
  void decode_images(Draft& draft, const std::stop_token& stop);
  void submit(Draft& draft);

  Pipeline& pipeline_;
  const Endpoint& endpoint_;
  Submission submission_;
  std::optional<Stage> next_ = Stage{Pool::compute, &Preparation::read};
  Draft draft_;
  OpenReply reply_;
};

}  // namespace quire
