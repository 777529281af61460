#include "base/mapped_file.h"

#include <atomic>
#include <fstream>
#include <thread>

#include <gmock/gmock.h>

#include "support/support.h"

namespace quire::testing {
namespace {

namespace fs = std::filesystem;

using ::testing::AllOf;
using ::testing::HasSubstr;

class MappedFileTest : public ::testing::Test {
 protected:
  static std::string numbered_text() {
    std::string text;
    for (int number = 0; text.size() < 20'000; ++number) text += std::to_string(number) + ' ';
    return text;
  }

  std::string read(std::size_t first, std::size_t count) const {
    const std::span<const std::byte> range(file_.mapping().data() + first, count);
    const Mapping buffer = Mapping::anonymous(MappedFile::room_for(range));
    return {reinterpret_cast<const char*>(file_.read(range, buffer.data())), count};
  }

  /// A file system's clock may not have moved since the file was made.
  void overwrite_a_byte() const {
    while (MappedFile(path_).stamp().changed_ns == file_.stamp().changed_ns) {
      std::fstream(path_, std::ios::in | std::ios::out | std::ios::binary).put('x');
    }
  }

  const ScratchFolder folder_;
  const std::string text_ = numbered_text();
  const fs::path path_ = folder_.write("weights", text_);
  const MappedFile file_{path_};
};

TEST_F(MappedFileTest, ReadsAnyRangeThroughThePageCacheAndPastIt) {
  for (int turn = 0; turn < 2; ++turn, file_.bypass_page_cache()) {
    for (const std::size_t first : {0, 1, 4095, 4096, 9000}) {
      for (const std::size_t count : {std::size_t{1}, std::size_t{4096}, std::size_t{4098}, text_.size() - first}) {
        EXPECT_EQ(read(first, count), text_.substr(first, count));
      }
    }
  }
}

TEST_F(MappedFileTest, GoesBackToThePageCacheIfADirectReadIsRefused) {
  file_.bypass_page_cache();
  const std::span<const std::byte> range(file_.mapping().data(), 100);
  const Mapping buffer = Mapping::anonymous(2 * MappedFile::kAlignment);
  const std::byte* bytes = file_.read(range, buffer.data() + 1);  // No disk takes such an address.
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(bytes), range.size()), text_.substr(0, range.size()));
}

TEST_F(MappedFileTest, HoldsOnlyItsOwnBytes) {
  const std::byte* start = file_.mapping().data();
  EXPECT_TRUE(file_.holds({start, text_.size()}));
  EXPECT_FALSE(file_.holds({start + 1, text_.size()}));
  EXPECT_FALSE(file_.holds(std::as_bytes(std::span(text_))));
}

TEST_F(MappedFileTest, ACutFileFailsEveryRead) {
  fs::resize_file(path_, 5000);
  for (const std::size_t first : {10'000, 4990, 0}) {
    EXPECT_THAT(error_of([&] { read(first, 20); }), AllOf(HasSubstr(path_.string()), HasSubstr("has been cut")));
  }
  EXPECT_TRUE(file_.has_changed());
}

TEST_F(MappedFileTest, AWriteIsNoticedEvenIfItsTimeIsPutBack) {
  const auto modified = fs::last_write_time(path_);
  overwrite_a_byte();
  fs::last_write_time(path_, modified);
  EXPECT_THAT(error_of([&] { read(10'000, 20); }), HasSubstr("has been changed"));
}

TEST_F(MappedFileTest, MayBeLinkedRenamedProtectedAndReplaced) {
  const fs::path other = folder_.path() / "other";
  for (const std::function<void()>& action : std::initializer_list<std::function<void()>>{
           [&] { fs::create_hard_link(path_, other); }, [&] { fs::remove(other); }, [&] { fs::rename(path_, other); },
           [&] { fs::permissions(other, fs::perms::owner_read); },
           [&] { fs::rename(folder_.write("new", "something else"), other); }}) {
    action();
    EXPECT_EQ(read(5000, 20), text_.substr(5000, 20));
  }
  EXPECT_FALSE(file_.has_changed());
}

TEST_F(MappedFileTest, MayBeRenamedInTheMiddleOfARead) {
  std::atomic<int> reads = 0;
  const std::jthread reader([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++reads) error_of([&] { read(0, 20); });
  });
  fs::path name = path_;
  for (int turn = 0; turn < 30; ++turn) {
    const fs::path before = std::exchange(name, folder_.path() / std::to_string(turn));
    fs::rename(before, name);
    for (const int seen = reads; reads < seen + 2;) std::this_thread::yield();
  }
  EXPECT_FALSE(file_.has_changed());
}

}  // namespace
}  // namespace quire::testing
