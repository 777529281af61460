#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "backend/cpu/weights/file_matrix.h"
#include "base/thread_pool.h"

namespace quire::cpu {

/// Takes matrices from their files through a few buffers, piece by piece, and repacks each panel just before its use.
/// One thread calls it at a time.
class MatrixStream {
 public:
  struct Shape {
    /// Threads that only wait for the disk. With none, the pool's threads read, each into its own cache.
    int readers = 0;
    std::size_t piece_bytes = 0;  ///< Of one matrix.
    int buffers = 0;
    std::size_t buffer_bytes = 0;  ///< Whole pages.
  };

  /// Some panels of a matrix, or the same panels of two.
  struct Request {
    std::array<const FileMatrix*, 2> matrices{};  ///< The second may be null.
    std::array<std::byte*, 2> kept_at{};          ///< Where each matrix starts in memory, or null if it is not kept.
    int first_panel = 0;
    int panels = 0;
    int tag = 0;  ///< The caller's.
  };

  /// Called on any of the pool's threads. A panel of the first matrix comes before the same one of the second.
  using OnPanel = std::function<void(int tag, int matrix, int panel, std::byte* packed)>;

  /// Work that needs no file, for the threads to do while they would wait.
  struct OtherTasks {
    int count = 0;
    std::function<void(int task)> run;
  };

  MatrixStream(ThreadPool& threads, const Shape& shape);
  ~MatrixStream();

  /// Starts to read a batch, behind those that have been announced and not yet run.
  void announce(std::span<const Request> batch);

  /// Takes the oldest batch to its end. If a read fails, it drops all batches and throws Error(io).
  void run(const OnPanel& on_panel, const OtherTasks& others);

  /// Drops all batches.
  void cancel();

  /// Since the last call.
  std::uint64_t take_read_bytes() { return read_bytes_.exchange(0); }

 private:
  /// A request of one piece, once it has been read.
  struct Arrival {
    Request request;
    std::size_t batch = 0;
    Piece* piece = nullptr;
  };

  void serve_as_reader();

  /// Reads the first of `waiting_` into a free buffer, and gives up the lock meanwhile. Nothing after a failure.
  std::optional<Arrival> read_next(std::unique_lock<std::mutex>& lock);

  /// A piece of the oldest batch; or nothing if it has none left, or if there is none at hand and `waits` is false.
  std::optional<Arrival> take(bool waits);
  void repack(const Arrival& arrival, const OnPanel& on_panel, Mapping& scratch);
  void give_back(Piece* piece);
  void stop();

  ThreadPool& threads_;
  Shape shape_;
  Mapping buffers_;  ///< One for all, so that huge pages cover it: a direct read pays for each page that it fills.
  std::vector<Piece> pieces_;
  std::vector<Mapping> scratch_;  ///< [threads]: room for a panel.
  std::atomic<std::uint64_t> read_bytes_ = 0;

  std::mutex mutex_;
  std::condition_variable can_read_;
  std::condition_variable has_news_;  ///< For `take` and `cancel`.
  std::deque<Arrival> waiting_;       ///< Without their pieces.
  std::deque<Arrival> arrived_;
  std::vector<Piece*> free_;
  std::deque<int> untaken_;  ///< Pieces of each batch, from the oldest on.
  std::size_t oldest_batch_ = 0;
  int reading_ = 0;
  std::exception_ptr failure_;
  bool is_stopping_ = false;
  std::vector<std::thread> readers_;
};

}  // namespace quire::cpu
