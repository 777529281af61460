#include "backend/cpu/weights/matrix_stream.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace quire::cpu {

MatrixStream::MatrixStream(ThreadPool& threads, const Shape& shape)
    : threads_(threads),
      shape_(shape),
      buffers_(Mapping::anonymous(shape.buffers * shape.buffer_bytes)),
      scratch_(threads.size()) {
  for (int at = 0; at < shape.buffers; ++at) {
    pieces_.emplace_back(std::span(buffers_.data() + at * shape.buffer_bytes, shape.buffer_bytes));
  }
  for (Piece& piece : pieces_) free_.push_back(&piece);
  try {
    for (int reader = 0; reader < shape.readers; ++reader) readers_.emplace_back([this] { serve_as_reader(); });
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorKind::bad_setting, "cannot start the threads that read the weights ({}); lower --threads", error.what());
  }
}

MatrixStream::~MatrixStream() {
  stop();
}

void MatrixStream::stop() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  can_read_.notify_all();
  for (std::thread& reader : readers_) reader.join();
}

void MatrixStream::announce(std::span<const Request> batch) {
  {
    const std::lock_guard lock(mutex_);
    const std::size_t before = waiting_.size();
    for (const Request& request : batch) {
      // A matrix that must be read whole takes its partner with it.
      int step = request.matrices[0]->piece_panels(shape_.piece_bytes);
      if (request.matrices[1] != nullptr) step = std::max(step, request.matrices[1]->piece_panels(shape_.piece_bytes));
      for (int done = 0; done < request.panels; done += step) {
        Request& piece = waiting_.emplace_back(Arrival{request, oldest_batch_ + untaken_.size()}).request;
        piece.first_panel += done;
        piece.panels = std::min(step, request.panels - done);
      }
    }
    untaken_.push_back(static_cast<int>(waiting_.size() - before));
  }
  can_read_.notify_all();
}

void MatrixStream::serve_as_reader() {
  std::unique_lock lock(mutex_);
  while (true) {
    can_read_.wait(lock, [&] { return is_stopping_ || (!waiting_.empty() && !free_.empty()); });
    if (is_stopping_) return;
    if (const std::optional<Arrival> arrival = read_next(lock)) arrived_.push_back(*arrival);
    has_news_.notify_all();
  }
}

std::optional<MatrixStream::Arrival> MatrixStream::read_next(std::unique_lock<std::mutex>& lock) {
  Arrival arrival = waiting_.front();
  waiting_.pop_front();
  arrival.piece = free_.back();
  free_.pop_back();
  ++reading_;
  lock.unlock();

  const Request& request = arrival.request;
  std::exception_ptr failure;
  try {
    const std::span matrices(request.matrices.data(), request.matrices[1] == nullptr ? 1 : 2);
    read_bytes_ += arrival.piece->read(matrices, request.first_panel, request.panels);
  } catch (const Error&) {
    failure = std::current_exception();
  }

  lock.lock();
  --reading_;
  if (!failure) return arrival;
  failure_ = std::exchange(failure, nullptr);
  free_.push_back(arrival.piece);
  waiting_.clear();
  has_news_.notify_all();
  return std::nullopt;
}

std::optional<MatrixStream::Arrival> MatrixStream::take(bool waits) {
  std::unique_lock lock(mutex_);
  while (untaken_.front() > 0 && !failure_) {
    if (const auto found = std::ranges::find(arrived_, oldest_batch_, &Arrival::batch); found != arrived_.end()) {
      const Arrival arrival = *found;
      arrived_.erase(found);
      if (--untaken_.front() == 0) has_news_.notify_all();
      return arrival;
    }
    if (readers_.empty() && !free_.empty()) {
      --untaken_.front();
      return read_next(lock);
    }
    if (!waits) break;
    has_news_.wait(lock);
  }
  return std::nullopt;
}

void MatrixStream::give_back(Piece* piece) {
  {
    const std::lock_guard lock(mutex_);
    free_.push_back(piece);
  }
  readers_.empty() ? has_news_.notify_all() : can_read_.notify_one();
}

void MatrixStream::repack(const Arrival& arrival, const OnPanel& on_panel, Mapping& scratch) {
  const Request& request = arrival.request;
  for (int index = request.first_panel; index < request.first_panel + request.panels; ++index) {
    for (int matrix = 0; matrix < 2 && request.matrices[matrix] != nullptr; ++matrix) {
      const PackedMatrix& shape = request.matrices[matrix]->shape();
      const PackedMatrix::Band& band = shape.band_of(index);
      std::byte* memory = request.kept_at[matrix];
      if (memory != nullptr) {
        memory += band.offset + (index - band.first_panel) * band.panel_bytes;
      } else {
        if (scratch.size() < band.panel_bytes) scratch = Mapping::anonymous(band.panel_bytes);
        memory = scratch.data();
      }
      pack_panel(arrival.piece->source(matrix), shape.panel_at(index, memory));
      if (on_panel) on_panel(request.tag, matrix, index, memory);
    }
  }
}

void MatrixStream::run(const OnPanel& on_panel, const OtherTasks& others) {
  std::atomic<int> next_other = 0;
  threads_.run(threads_.size(), [&](int /*task*/, int thread) {
    for (bool has_others = others.count > 0;;) {
      if (const std::optional<Arrival> arrival = take(/*waits=*/!has_others)) {
        repack(*arrival, on_panel, scratch_[thread]);
        give_back(arrival->piece);
      } else if (!has_others) {
        return;
      } else if (const int task = next_other++; task < others.count) {
        others.run(task);
      } else {
        has_others = false;
      }
    }
  });

  std::unique_lock lock(mutex_);
  if (const std::exception_ptr failure = failure_) {
    lock.unlock();
    cancel();
    std::rethrow_exception(failure);
  }
  untaken_.pop_front();
  ++oldest_batch_;
}

void MatrixStream::cancel() {
  std::unique_lock lock(mutex_);
  waiting_.clear();
  has_news_.wait(lock, [&] { return reading_ == 0; });
  for (const Arrival& arrival : arrived_) free_.push_back(arrival.piece);
  arrived_.clear();
  untaken_.clear();
  failure_ = nullptr;
}

}  // namespace quire::cpu
