// The steps before and after the passes over the keys: sharing out segments, and merging what they gave.

#include "backend/cuda/kernels/segments.cuh"
#include "backend/cuda/kernels/warp_head.cuh"

namespace quire::cuda {
namespace {

/// The task that starts at a row, as one piece. It has no rows and no segments if none starts there.
QUIRE_DEVICE Piece task_at(const PlanArguments& a, int row) {
  if (row < 0) return {};
  const RowInfo info = a.batch.rows[row];
  const EntryInfo entry = a.batch.entries[info.entry];
  if ((row - entry.first_row) % a.task_rows != 0) return {};
  const int rows = smaller(a.task_rows, entry.first_row + entry.rows - row);
  const int segments = Segments(a.segmentation, row, info.index, rows).count(a.segmentation.segment_keys);
  return {info.slot, row, info.index, rows, 0, segments, row, 1};
}

/// One warp. It goes from the last row to the first, so that a prompt's longest tasks start first.
__global__ __launch_bounds__(kWarpLanes) void plan_kernel(const __grid_constant__ PlanArguments a) {
  const int rows = a.batch.rows.count;
  std::int64_t work = 0;
  for (int row = lane_index(); row < rows; row += kWarpLanes) work += task_at(a, row).end_segment;
  const auto share =
      static_cast<int>(std::min<std::int64_t>(divide_up<std::int64_t>(WarpSums(work).total, a.wanted_pieces), 1 << 24));

  std::int64_t records = 0;
  int pieces = 0;
  for (int end = rows; end > 0; end -= kWarpLanes) {
    Piece task = task_at(a, end - 1 - lane_index());
    // Partial results cost more for more rows, so such a task is cut only if it would keep the device waiting.
    const bool is_long = task.end_segment > (task.rows == 1 ? share : 2 * share);
    const int wanted = is_long ? task.end_segment - share : 0;
    const WarpSums all_wanted(std::int64_t{wanted} * task.rows);
    const auto taken = static_cast<int>(std::min<std::int64_t>(records + all_wanted.before, a.partial_records));
    const int partials = is_long ? smaller(wanted, (a.partial_records - taken) / task.rows) : 0;
    const WarpSums all_pieces(task.rows == 0 ? 0 : 1 + divide_up(partials, share));

    Piece* next = a.pieces + pieces + all_pieces.before;
    for (int row = 0; row < task.rows; ++row)
      a.trails[task.first_row + row] = {rows + taken + row * partials, partials};
    const int own = task.end_segment -= partials;
    if (task.rows != 0) *next++ = task;
    for (int first = 0; first < partials; first += share) {
      task.first_segment = own + first;
      task.end_segment = own + smaller(first + share, partials);
      task.first_record = rows + taken + first;
      task.row_records = partials;
      *next++ = task;
    }
    records += all_wanted.total;
    pieces += all_pieces.total;
  }
  for (int piece = pieces + lane_index(); piece < a.piece_count; piece += kWarpLanes) a.pieces[piece] = {};
}

template <int kWidth>
struct alignas(sizeof(float) * kWidth) Sums {
  float at[kWidth];
};

/// A block for each head of each row, and a thread for `kWidth` dimensions. Only the merge's last two operations are a
/// chain: a warp reads many partial results at once, and each lane works out the factors of one.
template <int kWidth>
__global__ __launch_bounds__(kMaxHeadDim / kWidth) void finish_kernel(const __grid_constant__ FinishArguments a) {
  constexpr int kAtOnce = kWarpLanes / kWidth;
  const Records& records = a.records;
  const int row = block_index().x / records.heads;
  const int head = block_index().x % records.heads;
  const int dim = smaller(thread_index() * kWidth, records.dims - kWidth);
  const Trail trail = a.trails[row];
  auto total = load<Sums<kWidth>>(records.at(row, head) + dim);
  auto softmax = load<Softmax>(records.at(row, head) + records.dims);

  for (int first = 0; first < trail.count; first += kAtOnce) {
    const int count = smaller(kAtOnce, trail.count - first);
    const auto record = [&](int number) { return records.at(trail.first + first + smaller(number, count - 1), head); };
    const auto own = load<Softmax>(record(lane_index()) + records.dims);
    Sums<kWidth> partials[kAtOnce];
#pragma unroll
    for (int number = 0; number < kAtOnce; ++number) partials[number] = load<Sums<kWidth>>(record(number) + dim);

    float highest = max_number(softmax.highest, own.highest);
#pragma unroll
    for (int apart = 1; apart < kAtOnce; apart *= 2) highest = max_number(highest, shuffle_up(highest, apart));
    const float lower = shuffle_up(highest, 1);
    const MergeFactors own_factors = Softmax{lane_index() == 0 ? softmax.highest : lower}.merge(own);
    softmax.highest = shuffle(highest, count - 1);
#pragma unroll
    for (int number = 0; number < kAtOnce; ++number) {
      if (number >= count) break;
      const MergeFactors factors{shuffle(own_factors.earlier, number), shuffle(own_factors.later, number)};
      softmax.sum = factors.merge_sum(softmax.sum, shuffle(own.sum, number));
#pragma unroll
      for (int at = 0; at < kWidth; ++at) total.at[at] = factors.merge(total.at[at], partials[number].at[at]);
    }
  }

  auto* gathered = shared_memory<float>();
  store(gathered + thread_index() * kWidth, total);
  sync_block();
  if (warp_index() != 0) return;
  WarpHead outputs(records.dims, records.dims, [&](int at) { return gathered[at]; });
  if (a.is_quantized) outputs.spread_outliers();
  const int width = a.out.width / records.heads;
  const float inverse = 1 / softmax.sum;
  outputs.for_each([&](int at, float value) {
    if (at < width) a.out[row][head * width + at] = value * inverse;
  });
}

template <int kWidth>
void launch_finish(Stream stream, const FinishArguments& arguments) {
  const int threads = round_up(arguments.records.dims / kWidth, kWarpLanes);
  const Grid grid{arguments.out.count * arguments.records.heads};
  launch(finish_kernel<kWidth>, {grid, threads, sizeof(Sums<kWidth>) * threads}, stream, arguments);
}

}  // namespace

void plan_attention(Stream stream, const PlanArguments& arguments) {
  launch(plan_kernel, {{1}, kWarpLanes}, stream, arguments);
}

void finish_attention(Stream stream, const FinishArguments& arguments) {
  // Few rows have long trails, which need many threads to hide the time of their reads.
  constexpr int kFewRows = 16;
  (arguments.out.count <= kFewRows ? launch_finish<1> : launch_finish<4>)(stream, arguments);
}

}  // namespace quire::cuda
