#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "kv_transfer/tiers/addresses.h"
#include "kv_transfer/tiers/idle_connections.h"
#include "kv_transfer/tiers/tier.h"

namespace quire::tiers {

/// Another worker, from which this one may pull the state that it has prefilled. Any thread may use it.
class Peer {
 public:
  struct HandoverName {
    Digest model{};   ///< Of this worker's weights and numeric settings.
    Digest prompt{};  ///< Of all but its last token.
  };

  Peer(Address address, const std::string& secret);

  const Address& address() const { return address_; }

  /// What it holds of a prompt. The peer must outlive the source. If `expected`, it is a fault to hold nothing.
  std::unique_ptr<Source> handover(const HandoverName& name, bool expected);

  /// Tells it that a handover is no longer needed. Throws Error(io).
  void release(const HandoverName& name);

 private:
  class Handover;

  using Handle = std::shared_ptr<void>;  ///< libcurl's.

  /// Gets the answer in pieces, and says whether to go on. It must not throw.
  using Receive = std::function<bool(std::string_view piece)>;

  /// Gives false if it has no such handover.
  bool post(const HandoverName& name, std::string_view verb, std::string_view keys, const Receive& receive);

  Address address_;
  std::string authorization_;
  IdleConnections<Handle> idle_;
};

}  // namespace quire::tiers
