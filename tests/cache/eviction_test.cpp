// What the cache keeps under pressure. That what it keeps is right is checked by the simulation and the engine's tests.

#include <gtest/gtest.h>

#include "cache/served_cache.h"

namespace quire::testing {
namespace {

TEST(Eviction, TakesTheOldestConversationFromItsTail) {
  Cache cache(20);
  for (TokenId chat = 0; chat < 5; ++chat) cache.serve(pages_of(chat, 4));
  cache.serve(pages_of(9, 3));
  EXPECT_EQ(cache.pages_known(pages_of(0, 4)), 1);
  EXPECT_EQ(cache.pages_known(pages_of(1, 4)), 4);
}

TEST(Eviction, LongOneOffPromptsFlushNeitherASystemPromptNorRecentChats) {
  Cache cache(100);
  const Tokens system = pages_of(1, 10);
  cache.serve(pages_of(2, 2, system));
  cache.serve(pages_of(3, 2, system));
  for (TokenId one_off = 10; one_off < 15; ++one_off) cache.serve(pages_of(one_off, 80));
  EXPECT_EQ(cache.pages_known(pages_of(2, 2, system)), 12);
  cache.serve(pages_of(20, 89));
  EXPECT_GE(cache.pages_known(system), 10);
}

TEST(Eviction, WhatWasPopularLongAgoGivesWayInTheEnd) {
  Cache cache(20);
  for (int use = 0; use < 50; ++use) cache.serve(pages_of(1, 4));
  for (TokenId chat = 10; chat < 20; ++chat) cache.serve(pages_of(chat, 4));
  EXPECT_EQ(cache.pages_known(pages_of(1, 4)), 4);
  for (TokenId chat = 20; chat < 70; ++chat) cache.serve(pages_of(chat, 4));
  EXPECT_EQ(cache.pages_known(pages_of(1, 4)), 0);
}

TEST(Eviction, ABulkJobDoesNotEvictPeoplesConversations) {
  for (const Cache::Owner& bulk : {Cache::Owner{.priority = 1}, {.tenant = 1, .priority = -1}}) {
    Cache cache(20);
    cache.serve(pages_of(1, 8));
    for (TokenId job = 10; job < 200; ++job) cache.serve(pages_of(job, 4), bulk);
    EXPECT_EQ(cache.pages_known(pages_of(1, 8)), 8);
  }
}

TEST(Eviction, WindowsThatEndAtAPromptOutlastThoseBetween) {
  Cache cache(52, {{1, 16}, {1, 16, 64}});
  const Tokens prompt = pages_of(1, 12);
  const Tokens chat = pages_of(2, 12, prompt);
  cache.serve(chat, {.reply_tokens = 12 * kPageTokens});
  cache.serve(pages_of(3, 9));
  EXPECT_GT(cache.cache.allocator().evicted_blocks(), 10);
  EXPECT_EQ(cache.pages_known(chat), 24);
  EXPECT_EQ(cache.pages_known(prompt), 12);
}

TEST(Eviction, AnEndlessBoundedStreamRecyclesItsOwnPages) {
  Cache cache(40, {{1, 16}}, {64, 4});
  cache.serve(pages_of(1, 2));
  cache.serve(pages_of(2, 2000), {.reply_tokens = 1999 * kPageTokens});
  EXPECT_EQ(cache.pages_known(pages_of(1, 2)), 2);
}

TEST(Eviction, ASequenceThatOutgrowsTheIndexFlushesNobodyElse) {
  constexpr int kPages = 72'000;
  const std::vector<RecurrentState> recurrent{{1, 64}};
  const std::vector<Cache::Owner> owners{{.salt = 1}, {.tenant = 1}, {.reply_tokens = (kPages - 1) * kPageTokens}};
  for (const bool is_hybrid : {false, true}) {
    for (const Cache::Owner& owner : owners) {
      Cache cache(200, {{1, 16}}, {32, 4}, is_hybrid ? recurrent : std::vector<RecurrentState>());
      const int chats = is_hybrid ? 22 : 45;  // They take less than a second tenant's fair share.
      for (TokenId chat = 0; chat < chats; ++chat) cache.serve(run_of(chat, 40));
      cache.serve(pages_of(100, kPages), owner);
      cache.serve(run_of(101, 40));
      EXPECT_LT(cache.cache.index().size(), 66'000);
      for (TokenId chat = 0; chat < chats; ++chat) ASSERT_EQ(cache.tokens_known(run_of(chat, 40)), 40) << chat;
    }
  }
}

TEST(Eviction, TheTenantThatFillsTheIndexPaysForIt) {
  Cache cache(1000, {{1, 16}}, {32, 4});
  const Tokens longest = pages_of(1, 3000);
  cache.serve(longest, {.tenant = 1});
  for (TokenId chat = 0; chat < 70; ++chat) cache.serve(pages_of(chat, 1000));
  EXPECT_LT(cache.cache.index().size(), 67'000);
  EXPECT_EQ(cache.pages_known(longest, 1), 3000);
  EXPECT_EQ(cache.pages_known(pages_of(69, 1000)), 1000);
  EXPECT_LT(cache.pages_known(pages_of(0, 1000)), 1000);
}

TEST(Cache, ANodeThatHasLostItsPageHidesNoSiblingThatSharesLess) {
  Cache cache(8, {{1, 16, 2}});
  cache.serve(pages_of(2, 20, run_of(1, 20)));
  for (TokenId chat = 10; chat < 6 + 10; ++chat) cache.serve(run_of(chat, 5));
  ASSERT_EQ(cache.tokens_known(run_of(1, 15)), 0);
  ASSERT_EQ(cache.pages_known(pages_of(2, 20, run_of(1, 20))), 20);
  cache.serve(run_of(3, 5, run_of(1, 10)));
  EXPECT_EQ(cache.tokens_known(run_of(1, 15)), 10);
}

TEST(Cache, StoresAConversationOnceHoweverItGrows) {
  Cache cache(100);
  Tokens chat;
  for (int turn = 0; turn < 30; ++turn) {
    chat.insert(chat.end(), 7, turn);
    cache.serve(chat);
    cache.serve(chat);
    EXPECT_EQ(cache.cache.pool().usage().cached, pages_before(TokenIndex(static_cast<int>(chat.size()))));
  }
}

TEST(Layout, SmallLayersShareABlock) {
  const KvLayout layout = KvLayout::plan(std::vector<LayerState>{{4, 64}, {1, 64, 128}, {1, 64, 128}}, 16, {});
  EXPECT_EQ(layout.block_bytes, 4 * 64 * 2 * 2 * kPageTokens);
  EXPECT_EQ(layout.groups[1].blocks_per_page, 1);
  EXPECT_EQ(layout.layers[2].offset, layout.block_bytes / 4);
}

TEST(Layout, QuantisedValuesTakeEightAndAHalfAndFiveAndAHalfBits) {
  const auto bits = [](int nominal) { return KvFormat{64, nominal}.tile_bytes() * 8.0 / (2 * 64 * kPageTokens); };
  EXPECT_EQ(bits(8), 8.5);
  EXPECT_EQ(bits(4), 5.5);
}

}  // namespace
}  // namespace quire::testing
