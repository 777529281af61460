#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kv_transfer/tiers/deletion.h"
#include "kv_transfer/tiers/keys.h"

namespace quire::tiers {

/// A store or a peer that is silent for this long has failed.
inline constexpr std::chrono::seconds kLongestSilence{2};

struct ReadRequest {
  Key key;
  std::size_t bytes = 0;  ///< Of its record.
};

struct Record {
  Key key;
  std::string bytes;
};

/// Where records can be had by key. Any thread may call any member; each may wait, and throws Error(io) for a fault
/// or a long silence. The keys of one call are those of one sequence.
class Source {
 public:
  /// Gets one record, and says whether to go on. The record is not checked yet; one that is absent is empty.
  using Take = std::function<bool(std::string_view record)>;

  virtual ~Source() = default;

  /// Which of the keys it has. Those count as just used.
  virtual std::vector<bool> find(std::span<const Key> keys) = 0;

  /// In order. Of a record that is larger than wanted, little more than that is read.
  virtual void read(std::span<const ReadRequest> wanted, const Take& take) = 0;

  /// Drops a record that was found damaged.
  virtual void discard(const Key& key) = 0;
};

/// A source that keeps what it is given, as far as it has room.
class Tier : public Source {
 public:
  /// Gets ready, and so shows a fault early. The other members work without it.
  virtual void open() = 0;

  /// Each record appears whole or not at all. Gives false, and stops, if any process has had the tier forget their
  /// tenant since their request arrived.
  virtual bool write(std::span<const Record* const> records) = 0;

  /// Deletes every record that the deletion covers, whichever process wrote it.
  virtual void forget(const Deletion& deletion) = 0;
};

}  // namespace quire::tiers
