#pragma once

#include <atomic>
#include <csignal>

namespace quire::cli {

/// Set by each signal that `note_signal` has named.
inline std::atomic<bool>& interrupted() {
  static constinit std::atomic<bool> flag = false;
  return flag;
}

/// `flags` are those of `sigaction`. Without SA_RESTART, the signal also ends a wait for input.
inline void note_signal(int signal, int flags = 0) {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interrupted() = true; };
  action.sa_flags = flags;
  ::sigaction(signal, &action, nullptr);
}

}  // namespace quire::cli
