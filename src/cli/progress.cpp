#include "cli/progress.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include <fmt/core.h>
#include <unistd.h>

#include "base/units.h"

namespace quire::cli {
namespace {

using namespace std::chrono_literals;

/// With the name cut to its width, a line fits in 80 columns. A wrapped one could not be redrawn.
constexpr std::size_t kNameWidth = 24;
constexpr std::size_t kBarWidth = 20;

}  // namespace

ProgressBar::ProgressBar() : on_terminal_(isatty(STDERR_FILENO) == 1) {}

ProgressBar::~ProgressBar() {
  end_line();
}

void ProgressBar::update(const DownloadProgress& progress) {
  const Duration now = system_clock().elapsed();
  const bool done = progress.total_bytes > 0 && progress.done_bytes >= progress.total_bytes;
  if (progress.file != file_ || progress.done_bytes < first_bytes_) {
    end_line();
    file_ = progress.file;
    first_bytes_ = progress.done_bytes;
    started_ = now;
  } else if (done ? file_done_ : now - shown_ < (on_terminal_ ? 100ms : 5000ms)) {
    return;
  }
  shown_ = now;
  file_done_ = done;

  const std::uint64_t percent = done                       ? 100
                                : progress.total_bytes > 0 ? 100 * progress.done_bytes / progress.total_bytes
                                                           : 0;
  std::string figures = format_size(progress.done_bytes);
  if (progress.total_bytes > 0) figures = fmt::format("{:3}% of {}", percent, format_size(progress.total_bytes));
  if (now > started_) {
    const double rate = static_cast<double>(progress.done_bytes - first_bytes_) / to_seconds(now - started_);
    figures += fmt::format(", {}/s", format_size(static_cast<std::size_t>(rate)));
  }

  if (on_terminal_) {
    const std::string bar(percent * kBarWidth / 100, '#');
    const std::string_view name = std::string_view(file_).substr(file_.size() - std::min(file_.size(), kNameWidth));
    fmt::print(stderr, "\r{:{}} [{:{}}] {}\x1b[K", name, kNameWidth, bar, kBarWidth, figures);
    line_open_ = true;
    if (done) end_line();
  } else {
    fmt::print(stderr, "downloading {}: {}\n", file_, figures);
  }
}

void ProgressBar::end_line() {
  if (std::exchange(line_open_, false)) std::fputc('\n', stderr);
}

}  // namespace quire::cli
