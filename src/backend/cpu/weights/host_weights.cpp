#include "backend/cpu/weights/host_weights.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"

namespace quire::cpu {
namespace {

constexpr std::size_t kStreamBufferBytes = std::size_t{64} << 20;

/// From the page cache, a piece should stay in a core's own cache. A disk needs large reads, and several at once.
constexpr std::size_t kCachedPieceBytes = std::size_t{96} << 10;
constexpr std::size_t kDiskPieceBytes = std::size_t{1} << 20;
constexpr int kDiskReaders = 16;

/// What one `load_more` takes on, while a new request may be waiting.
constexpr std::size_t kSliceBytes = std::size_t{16} << 20;

/// How a program uses its matrices.
struct MatrixUses {
  enum class Kind { multiplied, expert, looked_up, blended, of_encoder };

  MatrixUses(const Program& program, std::size_t matrices) : kinds(matrices, Kind::multiplied) {
    if (program.encoder) {
      for (const std::vector<Operation>& stage : program.encoder->stages) note(stage, Kind::of_encoder);
    }
    for (const std::span<const Operation> pass : program.passes()) note(pass, Kind::multiplied);
  }

  /// A tied embedding is multiplied after it has been looked up, and that use counts.
  void note(std::span<const Operation> operations, Kind of_products) {
    for (const Operation& operation : operations) {
      if (const auto* embed = std::get_if<op::Embed>(&operation)) kinds[embed->table.value()] = Kind::looked_up;
      if (const auto* plain = std::get_if<op::MatMul>(&operation)) kinds[plain->weight.value()] = of_products;
      if (const auto* gated = std::get_if<op::GatedMatMul>(&operation)) {
        kinds[gated->gate.value()] = kinds[gated->up.value()] = of_products;
      }
      if (const auto* blend = std::get_if<op::AddBlend>(&operation)) kinds[blend->table.value()] = Kind::blended;
      const auto* layer = std::get_if<op::Experts>(&operation);
      if (layer == nullptr) continue;
      expert_layers.push_back(layer);
      for (const op::Experts::Expert& expert : layer->experts) {
        for (const MatrixId id : {expert.gate, expert.up, expert.down}) kinds[id.value()] = Kind::expert;
      }
    }
  }

  std::vector<Kind> kinds;
  std::vector<const op::Experts*> expert_layers;
};

}  // namespace

MatrixId HostWeights::add_matrix(const MatrixSource& source) {
  PackedMatrix& packed = where_.matrices.emplace_back(PackedMatrix::shaped_for(source));
  where_.homes.push_back(nullptr);
  bytes_ += cpu_matrix_bytes(source);
  if (!source.bias.empty()) packed.bias = arena_.keep(source.bias);
  if (in_files_.emplace_back(FileMatrix::of(source))) {
    files_.insert(source.files->begin(), source.files->end());
  } else {
    packed.data = arena_.allocate(packed.bytes());
    require_room_at_once();
    threads_.for_each(packed.panels(), 1, [&](int panel) { pack_panel(source, packed.panel(panel)); });
  }
  return MatrixId(static_cast<int>(where_.matrices.size()) - 1);
}

VectorId HostWeights::add_vector(const std::vector<float>& values) {
  const std::size_t before = arena_.bytes();
  vectors_.emplace_back(arena_.keep(values), values.size());
  bytes_ += arena_.bytes() - before;
  require_room_at_once();
  return VectorId(static_cast<int>(vectors_.size()) - 1);
}

void HostWeights::require_room_at_once() const {
  if (arena_.bytes() - std::min(arena_.bytes(), kUnstreamableExcessBytes) <= limits_.bytes) return;
  fail(ErrorKind::bad_setting,
       "at least {} of the weights cannot be read from their files on demand (norms, biases, and large GPTQ, AWQ or "
       "transposed matrices), and only {} of memory is for weights; raise --weight-memory, or use a GGUF file",
       format_size(arena_.bytes()), format_size(limits_.bytes));
}

void HostWeights::give_home(MatrixId id) {
  where_.homes[id.value()] = arena_.allocate(matrix(id).bytes());
  unloaded_.push_back(id);
}

void HostWeights::prepare(const Program& program) {
  if (files_.empty()) return publish();
  using Kind = MatrixUses::Kind;
  const MatrixUses uses(program, in_files_.size());
  const auto room = [&] { return limits_.bytes - std::min(limits_.bytes, arena_.bytes()); };
  const auto allot = [&](Kind kind) {
    for (int id = 0; id < std::ssize(in_files_); ++id) {
      if (!in_files_[id] || uses.kinds[id] != kind) continue;
      const std::size_t bytes = WeightArena::room_for(matrix(MatrixId(id)).bytes());
      if (kind == Kind::blended || bytes <= room()) give_home(MatrixId(id));
    }
  };
  // An image takes rows of its small tables thousands of times. A step reads only a few rows of an embedding, and most
  // steps do not run the encoder.
  allot(Kind::blended);
  const std::vector<MatrixId> blended(unloaded_.begin(), unloaded_.end());
  allot(Kind::multiplied);
  slots_.emplace(where_, uses.expert_layers);
  slots_->allocate(room(), arena_);
  allot(Kind::looked_up);
  allot(Kind::of_encoder);
  open_stream(/*has_room_for_all=*/arena_.bytes() == bytes_);

  const bool converts = std::ranges::any_of(in_files_, [](const auto& one) { return one && one->converts(); });
  const bool loads_all = converts || loading_bytes() <= limits_.load_at_once_bytes;
  while (loads_all ? loading_bytes() > 0 : !blended.empty() && !is_in_memory(blended.back())) load_slice();
  keeps_reads_ = loads_all;
  publish();
}

// A file that memory cannot hold would only push other things out of the page cache, and be copied once more.
void HostWeights::open_stream(bool has_room_for_all) {
  const std::size_t piece_bytes = has_room_for_all ? kCachedPieceBytes : kDiskPieceBytes;
  std::size_t largest = piece_bytes;
  for (const auto& matrix : in_files_) largest = std::max(largest, matrix ? matrix->piece_bytes(piece_bytes) : 0);
  // For a gate and its `up`, whose tensors start and end within pages.
  const std::size_t buffer_bytes = round_up(2 * largest + largest / 8, MappedFile::kAlignment);
  const auto buffers = static_cast<int>(std::max<std::size_t>(kStreamBufferBytes * 3 / 4 / buffer_bytes, 2));
  stream_.emplace(threads_,
                  MatrixStream::Shape{has_room_for_all ? 0 : kDiskReaders, piece_bytes, buffers, buffer_bytes});
  if (has_room_for_all) return;
  for (const auto& file : files_) file->bypass_page_cache();
}

MatrixStream::Request HostWeights::request(MatrixId first, std::optional<MatrixId> second, int tag) const {
  MatrixStream::Request request{.panels = matrix(first).panels(), .tag = tag};
  const auto set = [&](int at, MatrixId id) {
    request.matrices[at] = in_files_[id.value()].get();
    request.kept_at[at] = keeps_reads_ ? where_.homes[id.value()] : nullptr;
  };
  set(0, first);
  if (second) set(1, *second);
  return request;
}

void HostWeights::note_read(MatrixId id) {
  if (keeps_reads_) where_.matrices[id.value()].data = where_.homes[id.value()];
  counts_.read_bytes += stream_->take_read_bytes();
  const std::lock_guard lock(mutex_);
  published_.read_bytes = counts_.read_bytes;
}

void HostWeights::read_rows(MatrixId id, std::span<const int> rows, const Rows& out) {
  // No step reads a whole table, so a server that is never idle would otherwise never load it.
  if (keeps_reads_ && !is_in_memory(id) && where_.homes[id.value()] != nullptr) load_slice();
  if (!is_in_memory(id)) return stream_rows(id, rows, out);
  threads_.for_each(out.count, out.grain(), [&](int at) { unpack_row(matrix(id), rows[at], out[at]); });
}

void HostWeights::stream_rows(MatrixId id, std::span<const int> rows, const Rows& out) {
  const PackedMatrix& table = matrix(id);
  std::vector<int> places(out.count);
  std::iota(places.begin(), places.end(), 0);
  std::ranges::sort(places, {}, [&](int place) { return rows[place]; });

  // A request's tag is the first of `places` that its panel serves.
  std::vector<MatrixStream::Request> requests;
  for (int at = 0; at < out.count; ++at) {
    const int row = rows[places[at]];
    const auto band = std::ranges::upper_bound(table.bands, row, {}, &PackedMatrix::Band::first_row) - 1;
    const int panel = band->first_panel + (row - band->first_row) / kPanelRows;
    if (!requests.empty() && requests.back().first_panel == panel) continue;
    requests.push_back({.matrices = {in_files_[id.value()].get()}, .first_panel = panel, .panels = 1, .tag = at});
  }
  stream_->announce(requests);
  stream_->run(
      [&](int first, int /*matrix*/, int index, std::byte* packed) {
        const Panel panel = table.panel_at(index, packed);
        const PackedMatrix alone{panel.rows, table.columns, {{panel.form, 0, panel.rows}}, packed};
        for (const int place : std::span(places).subspan(first)) {
          if (rows[place] >= panel.first_row + panel.rows) break;
          unpack_row(alone, rows[place] - panel.first_row, out[place]);
        }
      },
      {});
}

void HostWeights::copy_panels(std::span<const MatrixId> ids, std::byte* to) {
  std::vector<MatrixStream::Request> requests;
  std::vector<std::pair<std::span<const std::byte>, std::byte*>> copies;
  for (const MatrixId id : ids) {
    const std::span<const std::byte> bytes(matrix(id).data, is_in_memory(id) ? matrix(id).bytes() : 0);
    for (std::size_t done = 0; done < bytes.size(); done += kDiskPieceBytes) {
      copies.emplace_back(bytes.subspan(done, std::min(kDiskPieceBytes, bytes.size() - done)), to + done);
    }
    if (bytes.empty()) requests.emplace_back(request(id, {}, 0)).kept_at = {to};
    to += matrix(id).bytes();
  }
  const auto copy = [&](int at) { std::ranges::copy(copies[at].first, copies[at].second); };
  if (requests.empty()) return threads_.for_each(static_cast<int>(copies.size()), 1, copy);
  stream_->announce(requests);
  stream_->run({}, {static_cast<int>(copies.size()), copy});
}

void HostWeights::with_experts(const op::Experts& layer, std::span<const ExpertVisits> visits,
                               const std::function<void()>& products) {
  for (const ExpertVisits& some : visits) {
    const op::Experts::Expert& expert = layer.experts[some.expert];
    ++(is_in_memory(expert.up) && is_in_memory(expert.down) ? counts_.host_experts : counts_.file_experts);
    if (slots_) slots_->use(expert, some.count);
  }
  if (!slots_) return products();
  if (keeps_reads_) {
    for (const ExpertVisits& some : visits) slots_->admit(layer.experts[some.expert]);
  }
  try {
    products();
  } catch (const Error&) {
    stream_->cancel();
    slots_->settle();
    throw;
  }
  slots_->settle();
}

// The first step keeps nothing that it reads. Touching new memory would take longer than all the rest, and its reply is
// what a user who has just started the program waits for.
void HostWeights::end_step() {
  keeps_reads_ = true;
  publish();
}

std::size_t HostWeights::loading_bytes() const {
  std::size_t bytes = slots_ ? slots_->free_bytes() : 0;
  for (const MatrixId id : unloaded_) bytes += is_in_memory(id) ? 0 : WeightArena::room_for(matrix(id).bytes());
  return bytes;
}

void HostWeights::load_slice() {
  std::vector<MatrixStream::Request> requests;
  std::vector<MatrixId> completed;
  const auto add = [&](MatrixId id, int first_panel, int panels) {
    requests.push_back({{in_files_[id.value()].get()}, {where_.homes[id.value()]}, first_panel, panels});
    if (first_panel + panels == matrix(id).panels()) completed.push_back(id);
  };

  for (; !unloaded_.empty() && is_in_memory(unloaded_.front()); loaded_panels_ = 0) unloaded_.pop_front();
  std::size_t bytes = 0;
  int panels = 0;
  for (auto id = unloaded_.begin(); id != unloaded_.end() && bytes < kSliceBytes; ++id) {
    const PackedMatrix& shape = matrix(*id);
    const bool is_first = id == unloaded_.begin();
    if (shape.data != nullptr) continue;
    if (!is_first && shape.bytes() > kSliceBytes) break;
    const int first = is_first ? loaded_panels_ : 0;
    const int count =
        is_first ? std::min(in_files_[id->value()]->piece_panels(kSliceBytes), shape.panels() - first) : shape.panels();
    add(*id, first, count);
    if (is_first) panels = count;
    bytes += shape.bytes();
  }
  if (requests.empty()) {
    for (const MatrixId id : slots_->fill(kSliceBytes)) add(id, 0, matrix(id).panels());
  }

  stream_->announce(requests);
  try {
    stream_->run({}, {});
  } catch (const Error&) {
    slots_->settle();
    throw;
  }
  loaded_panels_ += panels;
  for (const MatrixId id : completed) where_.matrices[id.value()].data = where_.homes[id.value()];
  slots_->settle();
}

bool HostWeights::load_more() {
  if (loading_bytes() == 0) return false;
  bool goes_on = true;
  try {
    load_slice();
  } catch (const Error& error) {
    if (!std::exchange(has_warned_, true)) log::error("{}", error.what());
    goes_on = false;
  }
  publish();
  return goes_on && counts_.loading_bytes > 0;
}

void HostWeights::publish() {
  counts_.loading_bytes = loading_bytes();
  counts_.host_bytes = arena_.bytes() - counts_.loading_bytes;
  if (counts_.loading_bytes == 0) unloaded_.clear();
  if (stream_) counts_.read_bytes += stream_->take_read_bytes();
  if (!files_.empty() && counts_.host_bytes == bytes_) {
    stream_.reset();
    slots_.reset();
    in_files_ = decltype(in_files_)();
    files_.clear();
  }
  counts_.file_has_changed = std::ranges::any_of(files_, &MappedFile::has_changed);
  const std::lock_guard lock(mutex_);
  published_ = counts_;
}

WeightUsage HostWeights::usage() const {
  const std::lock_guard lock(mutex_);
  return published_;
}

}  // namespace quire::cpu
