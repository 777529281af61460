#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/event.h"
#include "text/reply/input.h"

namespace quire::reply {

/// A call is announced once it is whole, or has more bytes of arguments than this. Until then it can be taken back.
inline constexpr std::size_t kUnannouncedBytes = 128;

/// Text whose meaning depends on what follows: a value that may not be a string, or arguments before their call's name.
inline constexpr std::size_t kMaxUndecidedBytes = std::size_t{4} << 20;

/// Gathers a parser's events. It marks the input wherever all that has been passed is accounted for.
class Output {
 public:
  explicit Output(Input& input) : input_(input) {}

  /// The events since the last time.
  ReplyEvents take();

  /// Adds content or reasoning.
  void write(ReplyEvent::Kind kind, std::string_view text);

  /// These describe one call, in any order, and `end_call` confirms it. `add_arguments` throws Malformed at the limit.
  void name_call(std::string name) { name_ = std::move(name); }
  void label_call(std::string id) { id_ = std::move(id); }
  void add_arguments(std::string_view text);
  void end_call();

  /// Gives up the open call. What has not been reported of its text becomes content; but if the reply was `cut` inside
  /// the call, it is reported as far as it got.
  void abandon_call(bool cut);

  /// Takes back the open call, which has not been announced, so that its text can be read anew.
  void forget_call();

  /// Nothing more is reported.
  void stop() { stopped_ = true; }

  const std::string& call_name() const { return name_; }
  bool has_content() const { return has_content_; }
  bool stopped() const { return stopped_; }
  int calls_begun() const { return calls_begun_; }
  int calls_ended() const { return calls_ended_; }

 private:
  void announce();

  Input& input_;
  ReplyEvents events_;
  bool has_content_ = false;
  bool stopped_ = false;
  int calls_begun_ = 0;
  int calls_ended_ = 0;

  std::string name_;
  std::string id_;
  bool announced_ = false;
  std::string held_;                     ///< The arguments of a call that has not been announced.
  std::vector<std::size_t> piece_ends_;  ///< Where they were each time that events were taken.
};

}  // namespace quire::reply
