// The weights' digest: how it is read and remembered, and what an engine does until it is known.

#include "engine/setup/model_identity.h"

#include <cstdlib>
#include <fstream>
#include <future>
#include <numeric>

#include <gmock/gmock.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "base/files.h"
#include "engine/images.h"
#include "engine/setup/stored_model.h"
#include "engine/tier_harness.h"

namespace quire::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

Digest counting_from(std::uint8_t first) {
  Digest digest{};
  std::iota(digest.begin(), digest.end(), first);
  return digest;
}

std::string bytes_in(const fs::path& file) {
  const Mapping mapping = map_file(file);
  return {mapping.as<char>(), mapping.size()};
}

std::size_t files_in(const fs::path& folder) {
  std::error_code missing;
  return std::distance(fs::directory_iterator(folder, missing), fs::directory_iterator());
}

bool is_tmpfs(const fs::path& folder) {
  struct statfs system{};
  return ::statfs(folder.c_str(), &system) == 0 && system.f_type == TMPFS_MAGIC;
}

class StoredDigests : public ::testing::Test {
 protected:
  const Digest fingerprint_ = counting_from(0);
  const Digest digest_ = counting_from(100);
  const std::string name_ = to_hex(fingerprint_);
  const std::string version_1_ = bytes_in(fixture("digests_v1/" + name_));
  const ScratchFolder folder_;
  const DigestStore store_{folder_.path()};
};

TEST_F(StoredDigests, Version1IsReadAndWritten) {
  EXPECT_EQ(store_.find(fingerprint_), std::nullopt);
  ASSERT_TRUE(store_.add(fingerprint_, digest_));
  EXPECT_EQ(bytes_in(folder_.path() / name_), version_1_);
  EXPECT_EQ(store_.find(fingerprint_), digest_);
}

TEST_F(StoredDigests, AnyChangedByteOrLengthOrNameIsAMissThatCanBeMended) {
  const auto misses = [&](const std::string& content) {
    folder_.write(name_, content);
    return !store_.find(fingerprint_);
  };
  for (std::size_t at = 0; at < version_1_.size(); ++at) {
    std::string changed = version_1_;
    changed[at] ^= 1;
    EXPECT_TRUE(misses(changed)) << at;
    EXPECT_TRUE(misses(version_1_.substr(0, at))) << at;
  }
  EXPECT_TRUE(misses(version_1_ + '\n'));
  folder_.write(to_hex(counting_from(1)), version_1_);
  EXPECT_EQ(store_.find(counting_from(1)), std::nullopt);

  EXPECT_TRUE(store_.add(fingerprint_, digest_));
  EXPECT_EQ(store_.find(fingerprint_), digest_);
}

TEST_F(StoredDigests, TheLeastRecentlyUsedMakeRoom) {
  const auto age = [](const fs::path& file, int days) {
    fs::last_write_time(file, fs::file_time_type::clock::now() - std::chrono::days(days));
  };
  age(folder_.write(name_, version_1_), 2);
  for (std::size_t file = 0; file < DigestStore::kMostFiles; ++file) age(folder_.write(std::to_string(file), ""), 1);
  ASSERT_EQ(store_.find(fingerprint_), digest_);
  ASSERT_TRUE(store_.add(counting_from(1), digest_));
  EXPECT_EQ(files_in(folder_.path()), DigestStore::kMostFiles);
  EXPECT_EQ(store_.find(fingerprint_), digest_);
}

TEST_F(StoredDigests, AFolderThatCannotBeMadeHoldsNothing) {
  const DigestStore store(folder_.write("file", "") / "digests");
  EXPECT_FALSE(store.add(fingerprint_, digest_));
  EXPECT_EQ(store.find(fingerprint_), std::nullopt);
}

/// Its calendar stands still.
struct SetClock final : Clock {
  Duration elapsed() const override { return system_clock().elapsed(); }
  std::chrono::system_clock::time_point calendar() const override { return time; }

  std::chrono::system_clock::time_point time = system_clock().calendar() + std::chrono::days(1);
};

/// Of a copy of a tiny model.
class Identity : public ::testing::Test {
 protected:
  struct Found {
    std::optional<Digest> model;
    bool was_in_background = false;
  };

  Identity() { fs::copy(tiny_model("llama"), model_.path()); }

  void SetUp() override {
    if (is_tmpfs(model_.path())) GTEST_SKIP() << "digests are not remembered on tmpfs; set TMPDIR to a disk";
  }

  /// `meanwhile` runs once the model has been opened and closed.
  Found find(std::size_t most_bytes_before_serving = 0, const std::function<void()>& meanwhile = [] {}) const {
    std::promise<std::optional<tiers::ModelDigests>> promise;
    Found found;
    const auto before_hashing = [&](const std::stop_token& /*stop*/) { found.was_in_background = true; };
    ModelIdentity identity(StoredModel::open(model_.path()), {}, 2,
                           {most_bytes_before_serving, home_.path(), &clock_, before_hashing});
    meanwhile();
    auto future = promise.get_future();
    identity.find([&](const auto& digests) { promise.set_value(digests); });
    if (const auto digests = future.get()) found.model = digests->model;
    return found;
  }

  /// Of the last byte, in place. The time of modification is put back, and only the time of change shows it.
  void change_weights() const {
    const FileStamp before = MappedFile(weights_).stamp();
    const fs::file_time_type modified = fs::last_write_time(weights_);
    const char last = bytes_in(weights_).back();
    std::fstream(weights_, std::ios::in | std::ios::out).seekp(-1, std::ios::end).put(static_cast<char>(last ^ 1));
    do {
      fs::last_write_time(weights_, modified);
    } while (MappedFile(weights_).stamp() == before);
  }

  std::size_t remembered() const { return files_in(home_.path() / "digests"); }

  const ScratchFolder model_;
  const fs::path weights_ = model_.path() / "model.safetensors";
  const ScratchFolder home_;
  SetClock clock_;
};

TEST_F(Identity, IsTheSameHashedAtOnceInTheBackgroundOrRemembered) {
  const Found at_once = find(SIZE_MAX);
  ASSERT_TRUE(at_once.model);
  EXPECT_FALSE(at_once.was_in_background);
  EXPECT_EQ(remembered(), 0);

  const Found first = find();
  EXPECT_TRUE(first.was_in_background);
  EXPECT_EQ(first.model, at_once.model);

  const Found second = find();
  EXPECT_FALSE(second.was_in_background);
  EXPECT_EQ(second.model, at_once.model);
}

TEST_F(Identity, ChangedWeightsOrAChangedConfigAreHashedAgain) {
  const Found first = find();
  change_weights();
  const Found second = find();
  EXPECT_NE(second.model, first.model);
  EXPECT_EQ(second.model, find(SIZE_MAX).model);

  model_.write("config.json", bytes_in(model_.path() / "config.json").insert(1, R"("note": 1,)"));
  EXPECT_NE(find().model, second.model);
  EXPECT_EQ(remembered(), 3);
}

TEST_F(Identity, AFileThatHasJustBeenWrittenIsNotRemembered) {
  clock_.time =
      tiers::Stamp(std::chrono::nanoseconds(MappedFile(weights_).stamp().changed_ns)) + std::chrono::milliseconds(10);
  EXPECT_TRUE(find().model);
  EXPECT_EQ(remembered(), 0);
}

TEST(FileStamps, AWholeSecondIsNeverTrusted) {
  const tiers::Stamp later(std::chrono::days(1));
  EXPECT_TRUE(stamp_shows_writes_from({.changed_ns = 7'000'000'001}, later));
  EXPECT_FALSE(stamp_shows_writes_from({.changed_ns = 7'000'000'000}, later));
  EXPECT_FALSE(stamp_shows_writes_from({}, later));
}

TEST_F(Identity, AFileOnTmpfsIsNotRemembered) {
  std::string in_memory = "/dev/shm/quire-XXXXXX";
  if (!is_tmpfs("/dev/shm") || ::mkdtemp(in_memory.data()) == nullptr) GTEST_SKIP() << "there is no tmpfs";
  fs::copy(weights_, in_memory);
  fs::remove(weights_);
  fs::create_symlink(in_memory / weights_.filename(), weights_);
  EXPECT_TRUE(find().model);
  EXPECT_EQ(remembered(), 0);
  fs::remove_all(in_memory);
}

TEST_F(Identity, WhereItIsNotNeededItIsOnlyRecalled) {
  const auto is_found = [&] {
    const auto before_hashing = [](const std::stop_token& /*stop*/) { ADD_FAILURE() << "the weights are hashed"; };
    ModelIdentity identity(StoredModel::open(model_.path()), {}, 1, {0, home_.path(), &clock_, before_hashing});
    identity.find([](const auto& /*digests*/) {}, /*needed=*/false);
    return !identity.related_digests().empty();
  };
  EXPECT_FALSE(is_found());
  find();
  EXPECT_TRUE(is_found());
}

TEST_F(Identity, AFileThatChangesAfterItWasOpenedHasNoneEvenIfItWasRemembered) {
  ASSERT_TRUE(find().model);
  EXPECT_EQ(find(0, [&] { change_weights(); }).model, std::nullopt);
  EXPECT_EQ(find(SIZE_MAX, [&] { fs::resize_file(weights_, 100); }).model, std::nullopt);
  EXPECT_EQ(remembered(), 1);
}

TEST_F(Identity, ClosesTheFilesOnceItIsKnown) {
  const auto is_mapped = [&] {
    std::ifstream maps("/proc/self/maps");
    return std::string(std::istreambuf_iterator<char>(maps), {}).find(fs::canonical(weights_)) != std::string::npos;
  };
  ModelIdentity identity(StoredModel::open(model_.path()), {}, 1);
  EXPECT_TRUE(is_mapped());
  identity.find([](const auto& /*digests*/) {});
  EXPECT_FALSE(is_mapped());
}

/// An engine with a disk, which serves before its weights are hashed.
class BeforeTheDigest : public ::testing::Test {
 protected:
  BeforeTheDigest() {
    options_.tiers.cache_dir = folder_.path() / "cache";
    ::setenv("XDG_STATE_HOME", folder_.path().c_str(), 1);  // For the journal of deletions.
  }

  Engine start_held() { return {model_, options_, hashing_.options()}; }

  /// Runs the request, checks its bits, and gives the tokens that were not from a cache.
  std::size_t computed_by(Engine& engine) const {
    const StreamUpdate reply = run(engine, request_);
    EngineOptions plain = options_;
    plain.tiers = {};
    EXPECT_EQ(reply.tokens, run_cold(model_, plain, {request_}).front().tokens);
    return request_.prompt.size() - reply.cached_tokens;
  }

  /// By a new engine, which hashes before it serves.
  std::size_t computed_after_restart() const {
    Engine engine(model_, options_);
    return computed_by(engine);
  }

  fs::path model_ = tiny_model("llama");
  EngineRequest request_ = request_for(random_tokens(70, 1), 3);
  const ScratchFolder folder_;
  EngineOptions options_{.threads = 1, .max_context = 200};
  HeldHashing hashing_;
};

TEST_F(BeforeTheDigest, TheDiskMissesAndAfterwardsItHits) {
  computed_after_restart();
  const EngineRequest stored = std::exchange(request_, request_for(random_tokens(70, 2), 3));
  computed_after_restart();

  Engine engine = start_held();
  EXPECT_EQ(computed_by(engine), 70);
  hashing_.release();
  await_writes(engine);
  request_ = stored;
  EXPECT_EQ(computed_by(engine), 1);
}

TEST_F(BeforeTheDigest, WhatRequestsLeaveIsWrittenAfterwards) {
  for (const char* model : {"llama", "gemma3", "qwen3_next"}) {
    model_ = tiny_model(model);
    hashing_.hold();
    Engine engine = start_held();
    computed_by(engine);
    EXPECT_GT(engine.stats().pending_writes, 0) << model;
    EXPECT_EQ(tier_stats(engine, "disk").written_bytes, 0) << model;
    hashing_.release();
    await_writes(engine);
    EXPECT_EQ(computed_after_restart(), 1) << model;
  }
}

TEST_F(BeforeTheDigest, ARequestThatBeganEarlierIsWrittenWhole) {
  options_.tiers.peer_key = "secret";
  std::optional<Engine> engine(std::in_place, model_, options_, hashing_.options());
  const auto is_known = [&] {
    return error_of([&] { engine->answer_peer(HandoverQuery::find, "", ""); }).find("not hashed") == std::string::npos;
  };
  const auto at_first_token = [&] {
    for (hashing_.release(); !is_known();) std::this_thread::yield();
  };
  engine->submit(std::vector{request_}, at_first_token).front().drain();
  engine.reset();
  EXPECT_EQ(computed_after_restart(), 1);
}

TEST_F(BeforeTheDigest, ImagesHitInMemoryThroughoutAndAreStoredUnderTheirEncodersDigest) {
  model_ = fixture("gguf/gemma3_siglip.gguf");
  options_.mmproj = fixture("gguf/mmproj-gemma3_siglip.gguf");
  Engine engine = start_held();
  const Vision& vision = *engine.info().vision;
  request_ = PromptParts(vision).text(9, 1).image(random_image(vision, {64, 48}, 1)).text(40, 2).ask(3);
  EXPECT_EQ(computed_by(engine), request_.prompt.size());
  EXPECT_EQ(computed_by(engine), 1);
  hashing_.release();
  await_writes(engine);
  EXPECT_EQ(computed_by(engine), 1);
  EXPECT_EQ(tier_stats(engine, "disk").read_bytes, 0);
  EXPECT_EQ(computed_after_restart(), 1);
}

TEST_F(BeforeTheDigest, ADeletionEmptiesTheDiskAndNothingEarlierIsWrittenAfterwards) {
  computed_after_restart();
  Engine engine = start_held();
  computed_by(engine);
  EXPECT_TRUE(engine.clear_cache("").tiers_cleared);
  EXPECT_EQ(engine.stats().pending_writes, 0);
  hashing_.release();
  EXPECT_EQ(computed_after_restart(), 70);
}

TEST_F(BeforeTheDigest, NothingIsHandedOverAndPeersAreToldWhy) {
  options_.tiers.peer_key = "secret";
  request_.hands_over = true;
  Engine engine = start_held();
  engine.limit_shutdown();
  computed_by(engine);
  EXPECT_EQ(engine.stats().handovers, 0);
  EXPECT_THAT(error_of([&] { engine.answer_peer(HandoverQuery::find, "", ""); }), HasSubstr("not hashed"));
}

TEST_F(BeforeTheDigest, AShortRunWaitsForItAtItsEndAndLeavesItsPages) {
  {
    Engine engine = start_held();
    computed_by(engine);
    hashing_.release();
  }
  EXPECT_EQ(computed_after_restart(), 1);
}

TEST_F(BeforeTheDigest, AShutdownThatIsLimitedOrHasNothingToWriteCancelsTheHashing) {
  start_held();
  {
    Engine engine = start_held();
    engine.limit_shutdown();
    computed_by(engine);
  }
  EXPECT_EQ(computed_after_restart(), 70);
}

TEST_F(BeforeTheDigest, AFileThatIsCutLeavesTheDiskUnused) {
  const ScratchFolder copy;
  fs::copy(std::exchange(model_, copy.path()), copy.path());
  Engine engine = start_held();
  computed_by(engine);
  fs::resize_file(model_ / "model.safetensors", 100);
  hashing_.release();
  await_writes(engine);
  EXPECT_EQ(tier_stats(engine, "disk").written_bytes, 0);
}

}  // namespace
}  // namespace quire::testing
