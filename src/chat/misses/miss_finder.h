#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "chat/misses/comparison.h"
#include "engine/engine.h"
#include "text/reply/event.h"

namespace quire {

struct Prompt;

/// Finds why one prompt missed the cache, and enters it in its tenant's history. One thread uses it at a time.
class MissFinder {
 public:
  struct Subject {
    const std::string& model;      ///< Its name.
    const Engine& engine;          ///< It must outlive the finder, as the history must.
    const EngineRequest& request;  ///< For the tenant, the label, the adapter and the salt.
    const Prompt& prompt;
    const Conversation* conversation = nullptr;  ///< Null for a raw prompt,
    std::span<const media::ImageFile> files;
    std::string text;  ///< which may have this.
    bool is_scored = false;
  };

  /// Compares the prompt with the history. That takes time linear in the prompt and in the history.
  MissFinder(RequestHistory& history, Subject subject);

  /// Once the engine has said what the cache supplied. `tokens` are the prompt's.
  std::optional<CacheMiss> settle(std::span<const TokenId> tokens, const StreamUpdate& update);

  /// After that, for the reply.
  void add_token(TokenId token);
  void add_events(const ReplyEvents& events);
  void end_reply();

  /// In place of all that, for a prompt that has been pinned.
  void remember_pin() &&;

 private:
  std::optional<CacheMiss> explain(std::span<const TokenId> tokens, int cached, int matched) const;

  /// The change at a token, with its offset if that is known.
  CacheMiss locate_change(std::span<const TokenId> tokens, int place) const;

  const KeyedHash& keyed_;
  const Tokenizer& tokenizer_;
  std::shared_ptr<TenantHistory> history_;
  RecentRequest recent_;
  PastRequest own_;
  bool may_reuse_;
  bool is_raw_;
  int last_turn_ = kUnlimited;  ///< Where a chat that has been answered before has its last message but one.
  Comparison comparison_;

  std::uint64_t number_ = 0;
  PromptMark computed_;  ///< A reply's last token is drawn, but never computed.
  std::optional<TokenId> last_token_;
  PastRequest::Reply reply_;
};

}  // namespace quire
