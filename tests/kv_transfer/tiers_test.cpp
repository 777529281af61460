#include <numeric>
#include <set>

#include <gmock/gmock.h>

#include "base/error.h"
#include "kv_transfer/tier_set.h"
#include "kv_transfer/tiers/addresses.h"
#include "kv_transfer/tiers/health.h"
#include "kv_transfer/tiers/page_format.h"
#include "kv_transfer/tiers/record.h"
#include "kv_transfer/tiers/search.h"
#include "support/support.h"

namespace quire::tiers {
namespace {

using namespace std::chrono_literals;
using quire::testing::error_of;
using ::testing::HasSubstr;
using ::testing::Not;

KeyChain chain_of(int length, const KeyChain::Scope& scope = {}, const std::vector<TileSpan>& tiles = {},
                  const ModelDigests& model = {}) {
  std::vector<TokenId> tokens(length);
  std::iota(tokens.begin(), tokens.end(), 0);
  KeyChain chain(scope, tiles);
  chain.set_model(model);
  chain.extend(tokens);
  return chain;
}

TEST(Keys, CoverTheTextBetweenATilesRows) {
  const std::array tiles{TileSpan{.tokens = {TokenIndex(0), TokenIndex(5)}, .grid = {2, 2}, .row_gap = 1}};
  const auto name = [&](const std::vector<TokenId>& tokens) {
    KeyChain chain({}, tiles);
    chain.set_model({});
    chain.extend(tokens);
    return chain.key(0, chain.end()).name();
  };
  EXPECT_EQ(name({1, 1, 7, 1, 1}), name({2, 2, 7, 2, 2}));
  EXPECT_NE(name({1, 1, 7, 1, 1}), name({1, 1, 8, 1, 1}));
}

TEST(Keys, DifferWithEverythingThatTheStateDependsOn) {
  const auto tile = [](int begin, std::uint8_t digest) {
    return TileSpan{.tokens = {TokenIndex(begin), TokenIndex(begin + 40)}, .digest = {digest}};
  };
  const TokenIndex end(70);
  const std::set<std::string> names{chain_of(70).key(0, end).name(),
                                    chain_of(70).key(1, end).name(),
                                    chain_of(70).key(0, end - 1).name(),
                                    chain_of(70, {}, {}, {.model = {1}}).key(0, end).name(),
                                    chain_of(70, {.tenant = "ab"}).key(0, end).name(),
                                    chain_of(70, {.salt = "ab"}).key(0, end).name(),
                                    chain_of(70, {.tenant = "a", .salt = "b"}).key(0, end).name(),
                                    chain_of(70, {}, {tile(5, 1)}).key(0, end).name(),
                                    chain_of(70, {}, {tile(5, 2)}).key(0, end).name(),
                                    chain_of(70, {}, {tile(6, 1)}).key(0, end).name()};
  EXPECT_EQ(names.size(), 10);
  EXPECT_EQ(chain_of(200, {}, {tile(70, 1)}).key(0, end).name(), chain_of(70).key(0, end).name());
}

TEST(Keys, AreTheSameWheneverTheModelBecomesKnown) {
  const auto image = std::make_shared<Image>(Image{.digest = {7}});
  TileSpan tile{
      .tokens = {TokenIndex(5), TokenIndex(45)}, .digest = tile_digest(image->digest, 2), .image = image, .index = 2};
  const ModelDigests model{{1}, Digest{2}};
  const std::vector<TokenId> tokens(70, 3);
  const auto key_of = [&](KeyChain chain, bool is_long, const ModelDigests& digests) {
    if (is_long) chain = chain.for_long_scope();
    chain.extend(tokens);
    const Digest local = chain.key(0, chain.end()).local_digest;
    chain.set_model(digests);
    EXPECT_EQ(chain.key(0, chain.end()).local_digest, local);
    return chain.key(0, chain.end());
  };
  const KeyChain late({}, {&tile, 1});

  // A stored key takes a tile's digest with the encoder's in it.
  tile.digest = sha256(std::string("\7") + std::string(31, '\0') + "2\2" + std::string(31, '\0'));
  KeyChain early({}, {&tile, 1});
  early.set_model({model.model});
  for (const bool is_long : {false, true})
    EXPECT_EQ(key_of(late, is_long, model).name(), key_of(early, is_long, {}).name());
  EXPECT_NE(key_of(late, true, model).name(), key_of(late, false, model).name());
  EXPECT_NE(key_of(late, true, model).local_digest, key_of(late, false, model).local_digest);
}

TEST(TierSet, NeedsTheDigestsOnlyWhereRecordsAreReadOrWritten) {
  EngineOptions options{.host_cache_memory = 1 << 20};
  EXPECT_FALSE(TierSet::needs_digests(options));
  options.tiers.cache_dir = "cache";
  EXPECT_TRUE(TierSet::needs_digests(options));
  options.prefix_cache = false;
  EXPECT_FALSE(TierSet::needs_digests(options));
  options.tiers.peer_key = "secret";
  EXPECT_TRUE(TierSet::needs_digests(options));
}

TEST(Records, AnyChangedByteOrLengthOrKeyIsRefused) {
  const Key key = chain_of(32).key(0, TokenIndex(32));
  std::string record = std::string(kHeaderBytes, '\0') + "payload";
  seal_record(key, record);
  EXPECT_EQ(open_record(key, 7, record), "payload");
  for (std::size_t at = 0; at < record.size(); ++at) {
    std::string changed = record;
    changed[at] ^= 1;
    EXPECT_FALSE(open_record(key, 7, changed)) << at;
    EXPECT_FALSE(open_record(key, 7, record.substr(0, at))) << at;
  }
  EXPECT_FALSE(open_record(chain_of(32).key(1, TokenIndex(32)), 7, record));
  EXPECT_FALSE(open_record(chain_of(32).key(0, TokenIndex(31)), 7, record));
}

TEST(PageFormat, APartialPageKeepsItsTokensSlotsAndNoOthers) {
  // Two tiles of 16 dimensions, in which each byte is the number of its slot.
  const std::array layers{LayerState{2, 16}};
  const PageFormat format(KvLayout::plan(layers, 8, {}));
  std::string page;
  for (int tile = 0; tile < 2; ++tile) {
    for (int at = 0; at < 16 * kPageTokens; ++at) page += static_cast<char>(at % kPageTokens);
    for (int at = 0; at < 16 * kPageTokens; ++at) page += static_cast<char>(at / 16);
    for (int at = 0; at < 4 * kPageTokens; ++at) page += static_cast<char>(at / 2 % kPageTokens);
  }
  ASSERT_EQ(page.size(), format.payload_bytes(0));
  std::string moved = page;
  format.drop_unused_slots(0, 5, moved);
  moved.resize(format.payload_bytes(0, 5));
  EXPECT_EQ(std::ssize(moved), std::ranges::count_if(page, [](char slot) { return slot < 5; }));
  EXPECT_EQ(std::ranges::max(moved), 4);

  moved.resize(page.size(), 'x');
  format.add_unused_slots(0, 5, moved);
  for (std::size_t at = 0; at < page.size(); ++at) ASSERT_TRUE(page[at] >= 5 || moved[at] == page[at]) << at;
}

/// Where a sequence of 300 tokens, which has none, can resume from these (group, end).
int resume_point(const KvLayout& layout, const std::vector<std::pair<int, int>>& stored) {
  const KeyChain chain = chain_of(300);
  std::set<std::string> names;
  for (const auto& [group, end] : stored) names.insert(chain.key(group, TokenIndex(end)).name());
  const auto probe = [&](std::span<const Key> keys) {
    std::vector<std::optional<int>> sources;
    for (const Key& key : keys) sources.push_back(names.contains(key.name()) ? std::optional(0) : std::nullopt);
    return sources;
  };
  return search(chain, layout, {TokenIndex(0), TokenIndex(299)}, probe).end.value();
}

TEST(Search, FindsTheFurthestPointAtWhichEveryGroupCanStand) {
  const KvLayout full = KvLayout::plan(std::array{LayerState{1, 16}}, 16, {});
  EXPECT_EQ(resume_point(full, {}), 0);
  EXPECT_EQ(resume_point(full, {{0, 32}, {0, 64}, {0, 128}}), 64);
  EXPECT_EQ(resume_point(full, {{0, 32}, {0, 40}, {0, 50}, {0, 70}}), 50);

  const KvLayout window = KvLayout::plan(std::array{LayerState{1, 16, 40}}, 16, {});
  EXPECT_EQ(resume_point(window, {{0, 32}, {0, 192}, {0, 224}, {0, 288}}), 224);
  EXPECT_EQ(resume_point(window, {{0, 288}, {0, 299}}), 299);

  const KvLayout hybrid = KvLayout::plan(std::array{LayerState{1, 16}}, 16, {}, std::array{RecurrentState{1, 64}});
  EXPECT_EQ(resume_point(hybrid, {{0, 32}, {0, 64}, {0, 96}}), 0);
  EXPECT_EQ(resume_point(hybrid, {{0, 32}, {0, 64}, {0, 96}, {1, 7}, {1, 100}}), 7);
  EXPECT_EQ(resume_point(hybrid, {{0, 32}, {0, 64}, {0, 96}, {0, 100}, {1, 7}, {1, 100}, {1, 200}}), 100);
}

TEST(Addresses, AreReadInEveryUsualForm) {
  const StoreAddress full = parse_store_address("redis://ann:p%40ss@[::1]:7000/3");
  EXPECT_EQ(std::tuple(full.text(), full.user, full.password, full.database),
            std::tuple("[::1]:7000", "ann", "p@ss", 3));
  EXPECT_EQ(parse_store_address("valkey://cache/").text(), "cache:6379");
  for (const char* url : {"redis://:word@cache", "redis://word@cache:1"}) {
    EXPECT_EQ(std::tuple(parse_store_address(url).user, parse_store_address(url).password), std::tuple("", "word"));
  }
  EXPECT_EQ(parse_peer_address("worker:8000"), parse_peer_address("http://worker:8000/"));
}

TEST(Addresses, BadOnesAreRefusedWithoutTheirPassword) {
  for (const char* url : {"", "cache:6379", "http://:word@cache", "rediss://:word@cache", "redis://:word@cache:99999",
                          "redis://:word@cache/x", "redis://:word@", "redis://:word@cache?db=1"}) {
    const std::string error = error_of([&] { parse_store_address(url); });
    EXPECT_THAT(error, HasSubstr("--cache-store")) << url;
    EXPECT_THAT(error, Not(HasSubstr(":word"))) << url;
  }
  for (const char* peer : {"", "worker", "worker:0", "https://worker:1", "worker:1/v1", "ann@worker:1", "a b:1"}) {
    EXPECT_THAT(error_of([&] { parse_peer_address(peer); }), HasSubstr("--peer")) << peer;
  }
}

struct SetClock final : Clock {
  Duration now = 1h;

  Duration elapsed() const override { return now; }
  std::chrono::system_clock::time_point calendar() const override { return {}; }
};

TEST(Health, ATierRestsAfterASlowFaultButNotAfterAQuickOne) {
  SetClock clock;
  Health health("the tier", clock);
  const auto fail_after = [&](Duration wait) {
    return health.attempt(Health::Work::finding, [&] {
      clock.now += wait;
      fail(ErrorKind::io, "it is gone");
    });
  };
  EXPECT_FALSE(fail_after(1ms));
  EXPECT_TRUE(health.is_usable());
  EXPECT_FALSE(fail_after(2s));
  clock.now += 7s;
  EXPECT_FALSE(health.attempt(Health::Work::finding, [] { FAIL() << "it was called while resting"; }));
  clock.now += 1s;
  EXPECT_TRUE(health.attempt(Health::Work::finding, [] {}));
  EXPECT_EQ(health.traffic().failures, 2);
}

TEST(Health, AMeasuredSpeedRunsOut) {
  SetClock clock;
  Health health("the tier", clock);
  EXPECT_EQ(health.seconds_to_read(1000), std::nullopt);
  health.note_read(500, 1s);
  EXPECT_EQ(health.seconds_to_read(1000), 2.0);
  clock.now += 61s;
  EXPECT_EQ(health.seconds_to_read(1000), std::nullopt);
}

}  // namespace
}  // namespace quire::tiers
