#pragma once

#include <cstddef>
#include <string>

#include "chat/generation.h"
#include "dialects/failure.h"

namespace quire {

struct ReplySetup {
  std::string id;
  std::string model;
  const Tokenizer& tokenizer;
  std::string handover;  ///< The member that tells a router of a handover, as JSON; or empty.
};

/// Writes a generation's events in one dialect. Each member appends to `out` what can be sent now, which for a reply
/// that is not streamed is nothing until `end`.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  virtual bool streams() const = 0;

  /// `generation` outlives the calls that follow.
  virtual void begin(const Generation& generation, std::string& out) = 0;
  virtual void add(const Delta& delta, std::string& out) = 0;
  virtual void end(std::string& out) = 0;

  /// For streams only: something that says nothing, and an end that says what went wrong.
  virtual void heartbeat(std::string& out) = 0;
  virtual void fail(const Failure& failure, std::string& out) = 0;

  /// The bytes kept back for `end`.
  virtual std::size_t held_bytes() const = 0;
};

}  // namespace quire
