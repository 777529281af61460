#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "chat/media/image_loader.h"
#include "dialects/pipeline/pipeline.h"

namespace quire {

/// What /metrics reports. Any thread may use it.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  /// `model` is the registry's name and `route` a pattern, never a client's text, so that the set of labels stays
  /// small.
  void count_request(const std::string& model, std::string_view route, int status);
  void count_first_token(const std::string& model, Duration wait);
  void count_miss(const std::string& model, const CacheMiss& miss);
  void count_finish(const std::string& model, std::string_view reason);

  /// In Prometheus's text format.
  std::string render(Pipeline& pipeline) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace quire
