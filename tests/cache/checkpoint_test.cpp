// Where checkpoints are put, and which last. That their states are right is checked by the simulation and the engine's
// tests.

#include <gtest/gtest.h>

#include "cache/served_cache.h"

namespace quire::testing {
namespace {

using Points = std::vector<int>;

/// A page takes one block, and a state `state_blocks`.
Cache hybrid(std::size_t blocks, int state_blocks = 2, const std::vector<LayerState>& layers = {{1, 16}}) {
  return Cache(blocks, layers, {}, {{state_blocks, KvFormat{16, 16}.tile_bytes()}});
}

Points resume_points(Cache& cache, Tokens tokens) {
  Points points;
  for (int known = cache.tokens_known(tokens); known > 0; known = cache.tokens_known(tokens)) {
    points.insert(points.begin(), known);
    tokens.resize(known - 1);
  }
  return points;
}

/// Its template drops each reply's thinking from the history, so a turn parts from the last at its generation prompt.
class Conversation {
 public:
  static constexpr int kSystem = 75;
  static constexpr int kTurn = 70;

  explicit Conversation(TokenId own) : own_(own) {}

  /// Gives the tokens that were reused.
  int take_turn(Cache& cache) {
    add_message(40);
    offsets_.generation_prompt = TokenIndex(static_cast<int>(history.size()));
    const int reused = cache.serve(run_of(9999, 25, history), {.reply_tokens = 20, .chat = offsets_});
    add_message(30);
    return reused;
  }

  Tokens history = run_of(0, kSystem);

 private:
  void add_message(int length) {
    offsets_.messages.emplace_back(static_cast<int>(history.size()));
    history = run_of(own_, length, history);
  }

  TokenId own_;
  ChatOffsets offsets_;
};

ChatOffsets chat_at(const Points& messages, int generation_prompt) {
  ChatOffsets chat{.generation_prompt = TokenIndex(generation_prompt)};
  for (const int start : messages) chat.messages.emplace_back(start);
  return chat;
}

TEST(Checkpoints, ARawPromptLeavesThemAtIntervalsBeforeItsLastTokenAndAfterItsReply) {
  Cache cache = hybrid(1000);
  cache.serve(run_of(1, 640), {.reply_tokens = 40});
  EXPECT_EQ(resume_points(cache, run_of(1, 700)), (Points{256, 512, 599, 640}));
  EXPECT_EQ(cache.cache.pool().usage().cached, 20 + 4 * 2);
}

TEST(Checkpoints, AChatLeavesThemAtItsMessagesAndBeforeItsGenerationPrompt) {
  Cache cache = hybrid(1000);
  cache.serve(run_of(1, 220), {.reply_tokens = 20, .chat = chat_at({10, 64, 70, 100, 150}, 195)});
  EXPECT_EQ(resume_points(cache, run_of(1, 300)), (Points{10, 64, 100, 150, 195, 220}));
}

TEST(Checkpoints, AHeavyStateIsSavedLessOftenButStillAtBothEndsOfAChat) {
  Cache cache = hybrid(10'000, 50);
  Points messages;
  for (int start = 50; start < 1000; start += 50) messages.push_back(start);
  cache.serve(run_of(1, 7000), {.reply_tokens = 6000, .chat = chat_at(messages, 995)});
  EXPECT_EQ(resume_points(cache, run_of(1, 7000)), (Points{50, 250, 450, 650, 850, 950, 995, 3200, 6400, 7000}));
}

TEST(Checkpoints, TheSecondPromptWithAPrefixLeavesOneWhereItParts) {
  for (const std::vector<LayerState>& layers : {std::vector<LayerState>{{1, 16}}, {{1, 16, 40}, {0, 16}}}) {
    Cache cache = hybrid(1000, 2, layers);
    const Tokens shared = run_of(1, 107);
    EXPECT_EQ((Points{cache.serve(run_of(2, 50, shared)), cache.serve(run_of(3, 50, shared)),
                      cache.serve(run_of(4, 50, shared))}),
              (Points{0, 0, 107}));
  }
}

TEST(Checkpoints, OneServesOnlyThoseWhoHaveEveryTokenThatItHasProcessed) {
  for (const std::vector<LayerState>& layers : {std::vector<LayerState>{{1, 16}}, {}}) {
    for (const int length : {2, 31, 32, 33, 64, 65}) {
      Cache cache = hybrid(100, 2, layers);
      cache.serve(run_of(1, length));
      EXPECT_EQ(cache.tokens_known(run_of(2, 5, run_of(1, length))), length);
      EXPECT_EQ(cache.tokens_known(run_of(2, 5, run_of(1, length - 1))), length - 1);
      EXPECT_EQ(cache.tokens_known(run_of(2, 5, run_of(1, length - 2))), 0);
      EXPECT_EQ(cache.tokens_known(run_of(1, length), 1), 0);
    }
  }
}

TEST(Checkpoints, TheSmallestPoolGoesOnFromTheEndOfTheLastReply) {
  Cache cache = hybrid(hybrid(1, 20).cache.layout().pool_blocks_for(200), 20);
  EXPECT_EQ(cache.cache.pool().size(), 7 + 1 + 20);
  cache.serve(run_of(1, 100));
  EXPECT_EQ(cache.serve(run_of(1, 200)), 100);
}

TEST(Checkpoints, UnderPressureEachConversationKeepsItsLatestAndAllKeepTheSystemPrompt) {
  // The pool holds the pages, but only a seventh of the checkpoints that the turns leave.
  constexpr int kTurns = 20;
  Cache cache = hybrid(500, 8);
  std::vector<Conversation> conversations{Conversation(1), Conversation(2), Conversation(3), Conversation(4)};
  for (int turn = 0; turn < kTurns; ++turn) {
    for (Conversation& conversation : conversations) {
      const int last_generation_prompt = static_cast<int>(conversation.history.size()) - 30;
      const int reused = conversation.take_turn(cache);
      if (turn > 0) {
        EXPECT_EQ(reused, last_generation_prompt) << "turn " << turn;
      }
    }
  }
  EXPECT_GT(cache.cache.allocator().evicted_blocks(), 1000);
  EXPECT_EQ(Conversation(5).take_turn(cache), Conversation::kSystem);
}

TEST(Checkpoints, NewConversationsKeepTheirsInAPoolThatOldOnesHaveFilled) {
  Cache cache = hybrid(200, 8);
  for (TokenId own = 1; own < 40; ++own) {
    Conversation conversation(own);
    EXPECT_EQ(conversation.take_turn(cache), own == 1 ? 0 : Conversation::kSystem);
    for (int turn = 0; turn < 3; ++turn) {
      EXPECT_EQ(conversation.take_turn(cache), Conversation::kSystem + turn * Conversation::kTurn + 40) << own;
    }
  }
}

TEST(Checkpoints, LongOneOffPromptsDoNotFlushThoseOfAConversation) {
  Cache cache = hybrid(200, 8);
  Conversation conversation(1);
  conversation.take_turn(cache);
  conversation.take_turn(cache);
  for (TokenId one_off = 10; one_off < 14; ++one_off) cache.serve(pages_of(one_off, 110));
  EXPECT_EQ(conversation.take_turn(cache), Conversation::kSystem + Conversation::kTurn + 40);
  EXPECT_EQ(Conversation(2).take_turn(cache), Conversation::kSystem);
}

TEST(Checkpoints, ALongConversationKeepsItsSystemPromptAliveBehindAWindow) {
  for (const int state_blocks : {0, 1}) {
    Cache cache = hybrid(60, state_blocks, {{1, 16, 40}});
    Conversation chat(1);
    Tokens raw = run_of(0, Conversation::kSystem);
    for (TokenId round = 0; round < 60; ++round) {
      chat.take_turn(cache);
      raw = run_of(2, 70, raw);
      cache.serve(raw);
      cache.serve(run_of(10 + round, 100));
    }
    EXPECT_EQ(Conversation(9998).take_turn(cache), Conversation::kSystem);
    // In the index, this one lies next to the raw prompt, whose copy of the system prompt's last page is long gone.
    EXPECT_EQ(Conversation(3).take_turn(cache), Conversation::kSystem);
  }
}

TEST(Checkpoints, WindowsThatEndAtAMessageOutlastThoseBetween) {
  for (const int state_blocks : {0, 1}) {
    Cache cache = hybrid(52 + 8 * state_blocks, state_blocks, {{1, 16}, {1, 16, 64}});
    const int message = 14 * kPageTokens + 5;
    cache.serve(pages_of(1, 24), {.chat = chat_at({100, message}, 24 * kPageTokens - 3)});
    cache.serve(pages_of(3, 6));
    EXPECT_GT(cache.cache.allocator().evicted_blocks(), 5);
    EXPECT_EQ(cache.tokens_known(run_of(1, 100)), 100);
    EXPECT_EQ(cache.tokens_known(run_of(1, message)), message);
  }
}

}  // namespace
}  // namespace quire::testing
