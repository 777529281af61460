#include <gmock/gmock.h>

#include "base/files.h"
#include "base/index.h"
#include "base/system.h"
#include "base/units.h"
#include "base/utf8.h"
#include "support/support.h"

namespace quire {
namespace {

using testing::error_of;
using ::testing::HasSubstr;
using testing::ScratchFolder;

static_assert(!std::is_convertible_v<TokenIndex, Position> && !std::is_constructible_v<Slot, TokenIndex> &&
              !std::is_convertible_v<int, TokenIndex>);

TEST(Sizes, TakeUnits) {
  EXPECT_EQ(parse_size("4096"), 4096);
  EXPECT_EQ(parse_size("512MiB"), 512 << 20);
  EXPECT_EQ(parse_size("2G"), std::size_t{2} << 30);
  EXPECT_EQ(parse_size("1.5 gb"), 1'500'000'000);
  for (const char* bad : {"", "MiB", "-1G", "1X", "1GiBs", "nan", "inf", "1e3", "9999999999T"}) {
    EXPECT_EQ(parse_size(bad), std::nullopt) << bad;
  }
  EXPECT_EQ(format_size(3 << 19), "1.5 MiB");
}

TEST(Utf8, RepairReplacesEachMaximalSubpart) {
  EXPECT_EQ(utf8::repair("aé€😀"), "aé€😀");
  EXPECT_EQ(utf8::repair("\xF0\x9F\x98"), "\uFFFD");
  EXPECT_EQ(utf8::repair("\xE2\x82z"), "\uFFFDz");
  EXPECT_EQ(utf8::repair("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_FALSE(utf8::is_valid("\xC0\x80"));
}

TEST(TextFiles, ReadTheSameWithBomAndCrlf) {
  const ScratchFolder folder;
  EXPECT_EQ(read_text_file(folder.write("saved", "\xEF\xBB\xBFone\r\n\r\ntwo\r\n"), 100), "one\n\ntwo\n");
}

TEST(TextFiles, ErrorsNameTheCause) {
  const ScratchFolder folder;
  const auto error_for = [&](std::string_view content) {
    return error_of([&] { read_text_file(folder.write("file", content), 100); });
  };
  EXPECT_THAT(error_for("\xFF\xFEx"), HasSubstr("UTF-16"));
  EXPECT_THAT(error_for("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("git lfs pull"));
  EXPECT_THAT(error_for(std::string(101, 'x')), HasSubstr("limit of 100 B"));
  EXPECT_THAT(error_of([&] { read_text_file(folder.path(), 100); }), HasSubstr("directory"));
}

TEST(System, AnAncestorCgroupLimitsCoresAndMemory) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "0::/pod/app\n");
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  root.write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  EXPECT_EQ(available_memory(root.path()), 8000 * 1024);

  root.write("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
  root.write("sys/fs/cgroup/pod/memory.max", "5000\n");
  root.write("sys/fs/cgroup/pod/memory.stat", "anon 1000\nfile 3000\n");
  EXPECT_EQ(usable_cores(root.path()), 1);
  EXPECT_EQ(available_memory(root.path()), 4000);

  root.write("sys/fs/cgroup/pod/memory.stat", "anon 1000\nfile 3000\nshmem 2500\n");
  EXPECT_EQ(available_memory(root.path()), 1500);
}

TEST(System, CgroupVersionOneLimitsToo) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "4:memory:/box\n3:cpu,cpuacct:/box\n");
  root.write("sys/fs/cgroup/cpu/box/cpu.cfs_quota_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/box/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/box/memory.limit_in_bytes", "7000\n");
  EXPECT_EQ(usable_cores(root.path()), 1);
  EXPECT_EQ(available_memory(root.path()), 7000);

  root.write("sys/fs/cgroup/memory/box/memory.stat", "shmem 1\ntotal_rss 1000\ntotal_shmem 2000\n");
  EXPECT_EQ(available_memory(root.path()), 4000);
}

TEST(System, TheSpareCacheOfZfsIsAvailableAndSwapIsNot) {
  const ScratchFolder root;
  root.write("proc/meminfo", "MemAvailable: 8 kB\nSwapFree: 2 kB\n");
  root.write("proc/spl/kstat/zfs/arcstats", "name type data\nc_min 4 1000\nc_max 4 9000\nsize 4 2024\n");
  EXPECT_EQ(available_memory(root.path()), 9 * 1024);

  root.write("proc/self/cgroup", "0::/box\n");
  root.write("sys/fs/cgroup/box/memory.high", "5000\n");
  EXPECT_EQ(available_memory(root.path()), 5000);
}

}  // namespace
}  // namespace quire
