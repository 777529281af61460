#pragma once

#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "server/generation.h"

namespace quire {

/// The generations that can be cancelled by id. Any thread may use it.
class OpenGenerations {
 public:
  struct Key {
    std::string tenant;
    std::string id;

    auto operator<=>(const Key&) const = default;
  };

  /// Lists a generation for as long as it lives itself.
  class Entry {
   public:
    Entry(OpenGenerations& list, Key key, const Generation& generation) : list_(list), key_(std::move(key)) {
      const std::lock_guard lock(list_.mutex_);
      list_.generations_.emplace(key_, &generation);
    }

    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

    ~Entry() {
      const std::lock_guard lock(list_.mutex_);
      list_.generations_.erase(key_);
    }

   private:
    OpenGenerations& list_;
    Key key_;
  };

  /// False if there is no such generation.
  bool cancel(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = generations_.find(key);
    if (found == generations_.end()) return false;
    found->second->cancel();
    return true;
  }

 private:
  std::mutex mutex_;
  std::map<Key, const Generation*> generations_;
};

}  // namespace quire
