#include "base/system.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include <fmt/core.h>
#include <sched.h>

#include "base/index.h"

namespace quire {
namespace {

using Path = std::filesystem::path;

/// The number at the start of a file. "max" and -1, which mean no limit, give nothing.
std::optional<std::int64_t> read_number(const Path& path) {
  std::int64_t number = 0;
  if (std::ifstream file(path); file >> number && number >= 0) return number;
  return std::nullopt;
}

/// The number after the word `key`.
std::optional<std::int64_t> read_field(const Path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (std::int64_t number = 0; word == key && file >> number) return number;
  }
  return std::nullopt;
}

/// This process's cgroup folders for one controller, v1 and v2, with their ancestors: any of them may set a limit.
std::vector<Path> cgroup_folders(const Path& root, const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, group);) {
    const bool named = fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) != std::string::npos;
    if (!controllers.empty() && !named) continue;
    folders.push_back(root / "sys/fs/cgroup" / (named ? controller : ""));
    for (const Path& part : Path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

int physical_cores(const Path& root) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return std::thread::hardware_concurrency();
  std::set<std::int64_t> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const Path siblings = root / fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    cores.insert(read_number(siblings).value_or(cpu));
  }
  return static_cast<int>(cores.size());
}

/// Only anonymous memory and the files of a tmpfs count as taken: the kernel reclaims other files on demand.
std::int64_t within_cgroups(const Path& root, std::int64_t bytes) {
  for (const Path& folder : cgroup_folders(root, "memory")) {
    const auto used = [&](std::string_view kind) { return read_field(folder / "memory.stat", kind).value_or(0); };
    // Beyond `high` a process is not ended, but swapped and stalled.
    for (const char* name : {"memory.max", "memory.high"}) {
      if (const auto limit = read_number(folder / name)) {
        bytes = std::min(bytes, *limit - used("anon") - used("shmem"));
      }
    }
    if (const auto limit = read_number(folder / "memory.limit_in_bytes")) {
      bytes = std::min(bytes, *limit - used("total_rss") - used("total_shmem"));
    }
  }
  return std::max<std::int64_t>(bytes, 0);
}

/// ZFS keeps files in a cache of its own, and on demand gives up all but a minimum, which the kernel does not count as
/// available. Its table's rows are a name, a type and a value.
std::int64_t zfs_cache_bytes(const Path& root) {
  std::ifstream file(root / "proc/spl/kstat/zfs/arcstats");
  std::int64_t spare = 0;
  for (std::string word; file >> word;) {
    if (std::int64_t type = 0, bytes = 0; (word == "size" || word == "c_min") && file >> type >> bytes) {
      spare += word == "size" ? bytes : -bytes;
    }
  }
  return std::max<std::int64_t>(spare, 0);
}

}  // namespace

int usable_cores(const Path& root) {
  std::int64_t cores = physical_cores(root);
  for (const Path& folder : cgroup_folders(root, "cpu")) {
    std::int64_t quota = read_number(folder / "cpu.cfs_quota_us").value_or(0);
    std::int64_t period = read_number(folder / "cpu.cfs_period_us").value_or(0);
    if (quota == 0) std::ifstream(folder / "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, divide_up(quota, period));
  }
  return static_cast<int>(std::max<std::int64_t>(cores, 1));
}

std::size_t available_memory(const Path& root) {
  constexpr std::int64_t kFallbackBytes = std::int64_t{2} << 30;
  const std::optional<std::int64_t> kibibytes = read_field(root / "proc/meminfo", "MemAvailable:");
  return within_cgroups(root, kibibytes ? *kibibytes * 1024 + zfs_cache_bytes(root) : kFallbackBytes);
}

}  // namespace quire
