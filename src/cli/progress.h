#pragma once

#include <string>

#include "base/clock.h"
#include "formats/hub.h"

namespace quire::cli {

/// Shows downloads on standard error: as a bar on a terminal, and as a line now and then anywhere else.
class ProgressBar {
 public:
  ProgressBar();
  ~ProgressBar();

  void update(const DownloadProgress& progress);

 private:
  void end_line();

  bool on_terminal_;
  bool line_open_ = false;
  bool file_done_ = false;
  std::string file_;
  std::uint64_t first_bytes_ = 0;  ///< What an earlier run left of this file.
  Duration started_{};
  Duration shown_{};
};

}  // namespace quire::cli
