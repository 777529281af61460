#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine_request.h"

namespace quire {

class Channel;

/// What a request has produced since it was last read.
struct StreamUpdate {
  std::vector<TokenEvent> tokens;      ///< Scored prompt tokens, then the reply's, in order.
  int cached_tokens = 0;               ///< Prompt tokens that were not computed. Final from the reply's first token.
  int matched_tokens = 0;              ///< Those, or more if only a recurrent state kept the cache from supplying more.
  std::optional<FinishReason> finish;  ///< Set when no token follows these.
  std::string failure;                 ///< With `read_failed`: the cause.
  std::vector<float> output;           ///< With the end of a pooled text: its embedding, or a reranker's logit.
};

/// Throws Error if a sequence ended by a fault of its model, its files, its device or its constraint.
void require_success(FinishReason reason, const std::string& failure);

/// The reading end of one request. Dropping it cancels the request. One thread reads at a time; any may cancel.
///
/// Unread tokens are bounded: a request whose reader lags gives up its pages, and goes on when the reader does.
class Stream {
 public:
  explicit Stream(std::shared_ptr<Channel> channel);
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  /// Takes what is there, without waiting.
  StreamUpdate poll();

  /// Waits until there is a token, or the end.
  StreamUpdate wait();

  /// Waits for the end, and takes all that is left.
  StreamUpdate drain();

  /// Stops the request within a step. The stream then ends as `cancelled`, unless it has ended already.
  void cancel() const;

 private:
  std::shared_ptr<Channel> channel_;
};

}  // namespace quire
