#include <future>
#include <thread>

#include <gmock/gmock.h>

#include "chat/media/image_memo.h"
#include "chat/media/quota.h"
#include "support/support.h"

namespace quire::media {
namespace {

using testing::error_of;
using ::testing::HasSubstr;

void wait_for_line(const Quota& quota, std::size_t length) {
  while (quota.waiting() != length) std::this_thread::yield();
}

TEST(Quota, ASmallShareDoesNotOvertakeALargeOneUnlessThatIsStopped) {
  Quota quota(10);
  Quota::Share held = quota.take(6, {});
  std::stop_source stop;
  auto large = std::async(std::launch::async, [&] { return error_of([&] { quota.take(10, stop.get_token()); }); });
  wait_for_line(quota, 1);
  auto small = std::async(std::launch::async, [&] { return quota.take(1, {}); });
  wait_for_line(quota, 2);
  EXPECT_EQ(quota.used(), 6);

  stop.request_stop();
  EXPECT_THAT(large.get(), HasSubstr("cancelled"));
  const Quota::Share granted = small.get();
  auto rest = std::async(std::launch::async, [&] { return quota.take(7, {}); });
  wait_for_line(quota, 1);
  held.shrink(2);
  const Quota::Share last = rest.get();
  EXPECT_EQ(quota.used(), 10);
}

TEST(ImageMemo, KeepsThoseUsedLastThatFit) {
  const auto image = [](int width) { return std::make_shared<const Image>(Image{.shape = {.tile = {width, 1}}}); };
  const auto key = [](std::uint8_t file) { return ImageMemo::Key{.file_digest = {file}}; };
  ImageMemo memo(90);
  for (const std::uint8_t file : {1, 2, 3}) memo.add(key(file), image(10));
  EXPECT_TRUE(memo.find(key(1)));
  memo.add(key(4), image(10));
  memo.add(key(5), image(31));
  EXPECT_EQ(memo.bytes(), 90);
  for (const std::uint8_t file : {1, 3, 4}) EXPECT_TRUE(memo.find(key(file)));
  for (const std::uint8_t file : {2, 5}) EXPECT_FALSE(memo.find(key(file)));
  EXPECT_FALSE(memo.find({.file_digest = {1}, .detail = Detail::low}));
}

}  // namespace
}  // namespace quire::media
