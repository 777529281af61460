#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/json_writer.h"
#include "chat/generation.h"
#include "dialects/failure.h"

namespace quire {

/// `fill` writes the members.
std::string json_object(const auto& fill) {
  JsonWriter json;
  json.object([&] { fill(json); });
  return json.take();
}

/// What a reply says that its request did not.
struct ReplySetup {
  std::string id;
  std::string model;
  std::string handover;  ///< The member that tells a router of a handover, as JSON; or empty.
  Duration received{};   ///< On the system's clock.
  Duration waited_for_model{};
  std::optional<std::string> fingerprint;
};

/// For the dialects that tell how long a reply took. It starts when it is made.
class ReplyTiming {
 public:
  void note_delta() {
    last_ = system_clock().elapsed();
    first_ = first_.value_or(last_);
  }

  /// Until the first delta, and from that to the last. Clients divide by them, so neither is zero.
  Duration prompting() const { return std::max(first_.value_or(last_) - start_, kLeast); }
  Duration generating() const { return std::max(last_ - first_.value_or(last_), kLeast); }

 private:
  static constexpr Duration kLeast = std::chrono::microseconds(1);

  Duration start_ = system_clock().elapsed();
  std::optional<Duration> first_;
  Duration last_ = start_;
};

/// Writes a generation's events in one dialect. Each member appends to `out` what can be sent now, which for a reply
/// that is not streamed is nothing until `end`.
class ReplyWriter {
 public:
  explicit ReplyWriter(bool streams) : streams_(streams) {}
  virtual ~ReplyWriter() = default;

  bool streams() const { return streams_; }

  /// `generation` outlives the calls that follow.
  void begin(const Generation& generation, ReplySetup setup, std::string& out) {
    generation_ = &generation;
    setup_ = std::move(setup);
    write_opening(out);
  }
  virtual void add(const Delta& delta, std::string& out) = 0;
  virtual void end(std::string& out) = 0;

  /// For streams only: something that says nothing, and an end that says what went wrong.
  virtual void heartbeat(std::string& out) = 0;
  virtual void fail(const Failure& failure, std::string& out) = 0;

  /// The bytes kept back for `end`.
  virtual std::size_t held_bytes() const = 0;

 protected:
  virtual void write_opening(std::string& /*out*/) {}

  const Generation& generation() const { return *generation_; }
  const ReplySetup& setup() const { return setup_; }

 private:
  bool streams_;
  const Generation* generation_ = nullptr;
  ReplySetup setup_;
};

}  // namespace quire
