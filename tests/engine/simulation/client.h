#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/request.h"
#include "engine/simulation/cold_run.h"

namespace quire::testing {

inline constexpr int kTenants = 3;

/// A request's tokens, and what a cache that never evicts must have kept of them.
struct Conversation {
  int tenant = 0;
  bool is_salted = false;
  std::vector<TokenId> tokens;
  std::vector<TokenRange> runs;  ///< That steps have computed for it.
  std::vector<TokenIndex> checkpoints;
  int keep = 0;  ///< Its own, or 0.

  /// How many of a later conversation's tokens before `limit` need not be computed again.
  int vouches_for(const Conversation& later, TokenIndex limit, const World& world) const;

  /// Cuts it short or not, and adds text and images.
  void edit(const World& world, Dice& dice);
};

/// One request's sender and reader.
struct Client {
  SequenceId id = 0;
  Conversation conversation;
  Question question;
  int known = 0;  ///< Prompt tokens that earlier requests have left in a roomy cache.

  const Request* request = nullptr;  ///< Null once the engine has published its end.
  std::shared_ptr<Channel> channel;
  StreamUpdate reply;       ///< What it has read so far.
  bool is_slow = false;     ///< It lets the engine stall its request.
  bool has_failed = false;  ///< It had work in a step that failed.
  TokenIndex end;           ///< Of its tokens, as of the last commit.
  TokenIndex computed;      ///< As of its last commit, or its cancel.

  /// Chooses how the conversation is asked, and gives the request to send.
  EngineRequest ask(const World& world, Dice& dice);

  /// Whether the scheduler has let go of it.
  bool has_ended() const { return request == nullptr || request->update.finish; }

  void read();

  /// After the commit of a step that had these tokens of it. Gives how many of them were committed.
  int note_step(TokenRange tokens);
};

}  // namespace quire::testing
