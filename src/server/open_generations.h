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
    Entry(OpenGenerations& list, Key key, const Generation& generation) : list_(list) {
      const std::lock_guard lock(list_.mutex_);
      place_ = list_.generations_.emplace(std::move(key), &generation);
    }

    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

    ~Entry() {
      const std::lock_guard lock(list_.mutex_);
      list_.generations_.erase(place_);
    }

   private:
    OpenGenerations& list_;
    std::multimap<Key, const Generation*>::iterator place_;
  };

  /// Clients may give one id to several. False if there is none.
  bool cancel(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto [first, last] = generations_.equal_range(key);
    for (auto found = first; found != last; ++found) found->second->cancel();
    return first != last;
  }

 private:
  std::mutex mutex_;
  std::multimap<Key, const Generation*> generations_;
};

}  // namespace quire
