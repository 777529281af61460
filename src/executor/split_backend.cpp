#include "executor/split_backend.h"

#include <algorithm>
#include <map>
#include <ranges>

#include <fmt/format.h>

#include "base/error.h"
#include "base/memory.h"

namespace quire {
namespace {

void add_to(StepTiming& sum, const StepTiming& part) {
  sum.total += part.total;
  sum.attention += part.attention;
  sum.encoder += part.encoder;
  sum.sampler += part.sampler;
}

void add_to(DeviceUsage& sum, const DeviceUsage& part) {
  sum.bytes += part.bytes;
  sum.objects += part.objects;
  sum.created_objects += part.created_objects;
  sum.token_weight_bytes += part.token_weight_bytes;
  sum.step_upload_bytes += part.step_upload_bytes;
  sum.rotary_upload_bytes += part.rotary_upload_bytes;
  sum.step_readback_bytes += part.step_readback_bytes;
  if (part.busy_seconds) sum.busy_seconds = sum.busy_seconds.value_or(0) + *part.busy_seconds;
}

class SplitBackend final : public Backend {
 public:
  SplitBackend(std::vector<std::unique_ptr<Backend>> devices, const Program& program, std::vector<int> cuts)
      : devices_(std::move(devices)), cuts_(std::move(cuts)), parts_(split_program(program, cuts_)) {
    check(devices_.size() == parts_.size(), "each part of a program has a device");
  }

  std::string describe() const override { return fmt::to_string(fmt::join(each(&Backend::describe), ", then ")); }

  std::string numerics() const override {
    const std::vector<std::string> texts = each(&Backend::numerics);
    if (std::ranges::count(texts, texts.front()) == std::ssize(texts)) return texts.front();
    return fmt::format("{} cut at {}", fmt::join(texts, " | "), fmt::join(cuts_, " "));
  }

  std::optional<std::size_t> free_device_bytes() const override {
    std::optional<std::size_t> sum;
    for (const std::optional<std::size_t> bytes : each(&Backend::free_device_bytes)) {
      if (bytes) sum = sum.value_or(0) + *bytes;
    }
    return sum;
  }

  std::optional<DeviceUsage> device_usage() const override {
    std::optional<DeviceUsage> sum;
    for (const std::optional<DeviceUsage>& usage : each(&Backend::device_usage)) {
      if (usage) add_to(sum ? *sum : sum.emplace(), *usage);
    }
    return sum;
  }

  WeightUsage weight_usage() const override { return total(&Backend::weight_usage); }
  std::size_t weight_bytes() const override { return total(&Backend::weight_bytes); }

  MatrixId add_matrix(const MatrixSource& source) override {
    for (std::size_t device = 0; device < devices_.size(); ++device) {
      if (std::ranges::binary_search(parts_[device].matrices, next_matrix_)) devices_[device]->add_matrix(source);
    }
    return std::exchange(next_matrix_, next_matrix_ + 1);
  }

  VectorId add_vector(const std::vector<float>& values) override {
    for (std::size_t device = 0; device < devices_.size(); ++device) {
      if (std::ranges::binary_search(parts_[device].vectors, next_vector_)) devices_[device]->add_vector(values);
    }
    return std::exchange(next_vector_, next_vector_ + 1);
  }

  bool load_more() override {
    return std::ranges::any_of(devices_, [](const std::unique_ptr<Backend>& device) { return device->load_more(); });
  }

  int steps_in_flight() const override { return 1; }

  void prepare(Program program, KvLayout layout, const Capacity& capacity, SuppressedTokens suppressed) override {
    check(layout.devices == std::ssize(devices_), "a split backend takes the layout of its cuts");
    layout_ = std::move(layout);
    first_list_ = capacity.page_tables(layout_).first_list;
    std::vector<ProgramPart> loaded = split_program(std::move(program), cuts_);
    for (int device = 0; device < layout_.devices; ++device) {
      ProgramPart& part = parts_[device];
      check(loaded[device].matrices == part.matrices && loaded[device].vectors == part.vectors,
            "a model's weights have the same ids each time that it is loaded");
      part = std::move(loaded[device]);
      for (const BufferId own : part.passed_on) {
        const Buffer& buffer = part.program.buffers[own.value()];
        const std::size_t rows = capacity.most_rows(part.program, buffer);
        carried_[part.buffers[own.value()]] = Mapping::anonymous(sizeof(float) * rows * padded_width(buffer.width));
      }
      rotation_floats_.push_back(capacity.most_rotation_floats(part.program));
      devices_[device]->prepare(part.program, layout_, capacity_of_part(capacity, layout_, device),
                                device == last() ? suppressed : SuppressedTokens());
    }
  }

  void forward(const Step& step) override {
    check(std::ranges::count(step.batch.tokens, kLastSampled) == 0, "no step of a split model is planned ahead");
    earlier_ = {};
    sampling_ = step.batch.is_draft ? 0 : last();
    for (int device = 0; device < sampling_; ++device) {
      start_part(device, step);
      const StepResult result = devices_[device]->finish({});
      add_to(earlier_.timing, result.timing);
      if (!has_failed()) earlier_.failure = result.failure;
    }
    start_part(sampling_, step);
  }

  void load_sampler(SequenceSlot slot, const SamplerState& state) override {
    devices_.back()->load_sampler(slot, state);
  }

  void sample(const SampleBatch& batch) override {
    if (has_failed()) return devices_[sampling_]->sample({});
    devices_[sampling_]->sample(batch);
  }

  std::optional<StepResult> wait(Duration longest) override {
    std::optional<StepResult> result = devices_[sampling_]->wait(longest);
    if (!result) return result;
    if (has_failed()) return earlier_;
    add_to(result->timing, earlier_.timing);
    return result;
  }

  std::vector<float> read_logits() override { return devices_[sampling_]->read_logits(); }

  bool read_blocks(std::span<const BlockBytes> blocks, char* to) override {
    return copy_by_device(blocks, &Backend::read_blocks, to);
  }

  bool write_blocks(std::span<const BlockBytes> blocks, const char* from) override {
    return copy_by_device(blocks, &Backend::write_blocks, from);
  }

 private:
  int last() const { return static_cast<int>(devices_.size()) - 1; }
  bool has_failed() const { return !earlier_.failure.empty(); }

  template <typename Value, typename Owner>
  std::vector<Value> each(Value (Owner::*ask)() const) const {
    std::vector<Value> answers;
    answers.reserve(devices_.size());
    for (const std::unique_ptr<Backend>& device : devices_) answers.push_back((*device.*ask)());
    return answers;
  }

  template <typename Value, typename Owner>
  Value total(Value (Owner::*ask)() const) const {
    Value sum{};
    for (const std::unique_ptr<Backend>& device : devices_) sum += (*device.*ask)();
    return sum;
  }

  /// After an earlier part has failed, a device still makes the step's edits and copies.
  void start_part(int device, const Step& step) {
    const ProgramPart& part = parts_[device];
    if (has_failed()) {
      batch_.clear();
    } else {
      batch_ = step.batch;
    }
    keep_own_blocks(device, step.batch);
    if (device > 0) {
      batch_.piece.reset();
      batch_.saves.clear();
      batch_.features.clear();
    }
    // A device has room for only the rotary tables that it uses.
    const std::vector<std::size_t>& most_floats = rotation_floats_[device];
    rotations_.resize(step.rotations.size());
    for (std::size_t table = 0; table < rotations_.size(); ++table) {
      rotations_[table].clear();
      if (table < most_floats.size() && most_floats[table] > 0) rotations_[table] = step.rotations[table];
    }
    list_rows(part, part.received, received_);
    list_rows(part, batch_.is_draft ? std::span<const BufferId>() : part.passed_on, passed_on_);
    add_own_rows(part, step.received, received_);
    add_own_rows(part, step.passed_on, passed_on_);
    devices_[device]->forward(
        device == 0 ? Step{batch_, rotations_, step.pixels, step.blends, step.windows, received_, passed_on_}
                    : Step{batch_, rotations_, nullptr, {}, {}, received_, passed_on_});
  }

  /// Every device has all the tables, and of each block list the words of its own blocks.
  void keep_own_blocks(int device, const Batch& whole) {
    batch_.edits.clear();
    for (const auto [word, value] : whole.edits) {
      if (word < first_list_) {
        batch_.edits.push_back({word, value});
      } else if (layout_.device_of(BlockId(value)) == device) {
        batch_.edits.push_back({word, layout_.own_id(BlockId(value)).value()});
      }
    }
    batch_.copies.clear();
    for (const auto [from, to] : whole.copies) {
      if (layout_.device_of(from) == device) batch_.copies.push_back({layout_.own_id(from), layout_.own_id(to)});
    }
  }

  void list_rows(const ProgramPart& part, std::span<const BufferId> buffers, std::vector<HostRows>& rows) const {
    rows.clear();
    for (const BufferId own : buffers) {
      const Buffer& buffer = part.program.buffers[own.value()];
      const std::size_t count = step_rows(part.program, buffer, batch_).count;
      float* floats = carried_.at(part.buffers[own.value()]).as<float>();
      if (count > 0) rows.push_back({own, {floats, count * padded_width(buffer.width)}});
    }
  }

  /// Of rows that the caller gives or wants, those whose buffer a part has, under its own id.
  static void add_own_rows(const ProgramPart& part, std::span<const HostRows> all, std::vector<HostRows>& rows) {
    for (const auto& [buffer, floats] : all) {
      const auto own = std::ranges::find(part.buffers, buffer);
      if (own != part.buffers.end()) rows.push_back({BufferId(static_cast<int>(own - part.buffers.begin())), floats});
    }
  }

  /// Gives each run of one device's blocks to that device.
  template <typename Byte>
  bool copy_by_device(std::span<const BlockBytes> blocks, bool (Backend::*copy)(std::span<const BlockBytes>, Byte*),
                      Byte* bytes) const {
    std::vector<BlockBytes> run;
    for (auto next = blocks.begin(); next != blocks.end(); run.clear()) {
      const int device = layout_.device_of(next->block);
      Byte* const start = bytes;
      for (; next != blocks.end() && layout_.device_of(next->block) == device; ++next) {
        run.push_back({layout_.own_id(next->block), next->bytes});
        bytes += next->bytes;
      }
      if (!(*devices_[device].*copy)(run, start)) return false;
    }
    return true;
  }

  std::map<BufferId, Mapping> carried_;  ///< The buffers that cross a cut, by the whole program's ids.
  std::vector<std::unique_ptr<Backend>> devices_;
  std::vector<int> cuts_;
  std::vector<ProgramPart> parts_;                         ///< [devices]
  std::vector<std::vector<std::size_t>> rotation_floats_;  ///< [devices][tables]
  MatrixId next_matrix_;
  VectorId next_vector_;
  KvLayout layout_;
  int first_list_ = 0;

  // The step of the part that is running.
  Batch batch_;
  std::vector<std::vector<float>> rotations_;
  std::vector<HostRows> received_;
  std::vector<HostRows> passed_on_;
  StepResult earlier_;  ///< Of the parts before it.
  int sampling_ = 0;    ///< The step's last part: for a draft, the first.
};

}  // namespace

std::unique_ptr<Backend> make_split_backend(std::vector<std::unique_ptr<Backend>> devices, const Program& program,
                                            std::vector<int> cuts) {
  return std::make_unique<SplitBackend>(std::move(devices), program, std::move(cuts));
}

Capacity capacity_of_part(Capacity capacity, const KvLayout& layout, int device) {
  capacity.part_blocks = layout.blocks_on(device, capacity.pool_blocks);
  return capacity;
}

}  // namespace quire
