#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "chat/media/picture_loader.h"
#include "engine/engine.h"

namespace quire {

struct ServerStats {
  media::PictureStats pictures;
  std::size_t buffered_bytes = 0;
  std::size_t waiting_for_workers = 0;
};

/// What /metrics reports. Any thread may use it.
class Metrics {
 public:
  explicit Metrics(const std::string& model_name);
  ~Metrics();

  /// `route` is a pattern, never a client's text, so that the set of labels stays small.
  void count_request(std::string_view route, int status);
  void count_first_token(Duration wait);
  void count_finish(std::string_view reason);

  /// In Prometheus's text format.
  std::string render(const EngineStats& stats, const ServerStats& server) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace quire
