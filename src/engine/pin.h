#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <utility>

#include "engine/stream.h"

namespace quire {

struct Request;

/// What a pin and its engine share.
struct PinOrder {
  std::function<std::unique_ptr<Request>()> make_request;  ///< For each time that the prefix is computed.
  std::atomic<bool> is_held = false;
};

/// Keeps a prefix in an engine's pool for as long as it lives. It may outlive the engine.
///
/// The prefix gives way only to a request that runs alone and cannot end otherwise, or to a deletion of its tenant's
/// cache. It is then computed again, or restored from a tier, as soon as that is over.
class Pin {
 public:
  Pin(std::shared_ptr<const PinOrder> order, Stream stream, std::function<void()> remove)
      : order_(std::move(order)), stream_(std::move(stream)), remove_(std::move(remove)) {}
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin() { remove_(); }

  /// It ends when the prefix has first been computed.
  Stream& stream() { return stream_; }

  /// Any thread may ask.
  bool is_held() const { return order_->is_held; }

 private:
  std::shared_ptr<const PinOrder> order_;
  Stream stream_;
  std::function<void()> remove_;
};

}  // namespace quire
