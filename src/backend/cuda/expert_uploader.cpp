#include "backend/cuda/expert_uploader.h"

#include <algorithm>

#include "backend/cuda/kernels/experts.h"
#include "backend/cuda/tile_form.h"
#include "base/error.h"

namespace quire::cuda {

ExpertUploader::ExpertUploader(Device& device, const Weights& weights, cpu::HostExperts& host,
                               const ExpertLayout& layout, std::byte* slots)
    : device_(device), weights_(weights), host_(host), slots_(slots) {
  for (Buffer& buffer : buffers_) {
    buffer = {device.allocate_pinned(layout.load_bytes), device.allocate(layout.load_bytes), device.create_event(),
              device.create_event()};
  }
}

void ExpertUploader::send(std::span<const Transfer> load) {
  check(load_.empty(), "a load is delivered before the next is sent");
  std::vector<MatrixId> matrices;
  biases_at_ = 0;
  for (const Transfer& transfer : load) {
    for (const MatrixId id : matrices_of(*transfer.expert)) {
      matrices.push_back(*weights_.matrix(id).on_host);
      biases_at_ += weights_.matrix(id).shape.bytes();
    }
  }

  const Buffer& buffer = buffers_[turn_ % buffers_.size()];
  device_.wait(buffer.emptied);
  host_.copy_panels(matrices, buffer.pinned.data());
  std::byte* end = buffer.pinned.data() + biases_at_;
  for (const MatrixId id : matrices) {
    const PackedMatrix& shape = host_.shape(id);
    if (shape.bias != nullptr) end = std::ranges::copy(std::as_bytes(std::span(shape.bias, shape.rows)), end).out;
  }
  const std::size_t bytes = end - buffer.pinned.data();
  device_.upload(buffer.on_device.data(), buffer.pinned.data(), bytes, device_.copies(), Traffic::other);
  device_.record(buffer.arrived, device_.copies());
  load_.assign(load.begin(), load.end());
  sent_bytes_ += bytes;
}

void ExpertUploader::deliver() {
  const Buffer& buffer = buffers_[turn_++ % buffers_.size()];
  device_.follow(device_.steps(), buffer.arrived);
  const std::byte* panels = buffer.on_device.data();
  const auto* biases = reinterpret_cast<const float*>(panels + biases_at_);
  for (const Transfer& transfer : load_) {
    for (const MatrixId id : matrices_of(*transfer.expert)) {
      const Matrix& matrix = weights_.matrix(id);
      retile(matrix, panels, biases, transfer.place);
      panels += matrix.shape.bytes();
      biases += matrix.has_bias ? matrix.shape.rows : 0;
    }
    launch_set_place(device_.steps(), {transfer.entry, transfer.place});
  }
  load_.clear();
  device_.record(buffer.emptied, device_.steps());
}

void ExpertUploader::retile(const Matrix& matrix, const std::byte* panels, const float* bias, ExpertPlace place) const {
  const auto moved = [&](const void* in_first_slot) {
    return slots_ + place + (static_cast<const std::byte*>(in_first_slot) - slots_);
  };
  for (std::size_t index = 0; index < matrix.bands.size(); ++index) {
    const Band& band = matrix.bands[index];
    Retiling retiling = retiling_of(matrix.shape.bands[index], matrix.shape.columns, panels, moved(band.strips));
    if (matrix.has_bias) {
      retiling.from_bias = bias + band.first_row;
      retiling.to_bias = reinterpret_cast<float*>(moved(band.bias));
    }
    launch_retile(device_.steps(), retiling);
  }
}

}  // namespace quire::cuda
