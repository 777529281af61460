#pragma once

#include <map>
#include <stop_token>
#include <string>
#include <utility>

namespace quire {

/// The requests that can be cancelled by id. Only the I/O thread may use it.
class OpenRequests {
 public:
  struct Key {
    std::string tenant;
    std::string id;

    auto operator<=>(const Key&) const = default;
  };

  /// Lists a request for as long as it lives itself.
  class Entry {
   public:
    Entry(OpenRequests& list, Key key, const std::stop_source& stop)
        : list_(list), place_(list.requests_.emplace(std::move(key), stop)) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() { list_.requests_.erase(place_); }

   private:
    OpenRequests& list_;
    std::multimap<Key, std::stop_source>::iterator place_;
  };

  /// Clients may give one id to several. False if there is none.
  bool cancel(const Key& key) {
    const auto [first, last] = requests_.equal_range(key);
    for (auto found = first; found != last; ++found) found->second.request_stop();
    return first != last;
  }

 private:
  std::multimap<Key, std::stop_source> requests_;
};

}  // namespace quire
