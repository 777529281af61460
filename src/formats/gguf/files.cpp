#include "formats/gguf/files.h"

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "formats/gguf/names.h"

namespace quire::gguf {
namespace {

namespace fs = std::filesystem;

void check_place(const Metadata& part, int index, int count) {
  const int own_count = std::max(part.get("split.count", 1), 1);
  const std::int64_t own_index = part.get("split.no", 0);
  if (own_count == count && own_index == index) return;
  fail(ErrorKind::bad_file,
       "{} holds part {} of {} of a model, but is not named so; each part must keep its name, which ends in "
       "-{:05}-of-{:05}.gguf for this one",
       part.source(), own_index + 1, own_count, own_index + 1, own_count);
}

std::shared_ptr<const MappedFile> open_part(const std::string& name) {
  std::error_code ignored;
  if (fs::status(name, ignored).type() != fs::file_type::not_found) return std::make_shared<const MappedFile>(name);
  if (fs::is_symlink(name, ignored)) {
    fail(ErrorKind::bad_file, "{} is a link to a file that is missing; download it again", name);
  }
  const std::size_t parts = parts_of(name).size();
  if (parts == 1) fail(ErrorKind::bad_file, "there is no file {}", name);
  fail(ErrorKind::bad_file, "{} is missing; the model needs all its {} parts in one folder", name, parts);
}

}  // namespace

Files::Files(const fs::path& file, Extent extent, const Open& open) : extent_(extent) {
  const std::vector<std::string> parts = parts_of(file.string());
  for (const std::string& name : parts) {
    const Mapping& content = open ? opened_.emplace_back(open(name)) : files_.emplace_back(open_part(name))->mapping();
    reject_lfs_stub(name, {content.as<const char>(), content.size()});
    Header header = parse_header({content.data(), content.size()}, name);
    check_place(header.metadata, static_cast<int>(metadata_.size()), static_cast<int>(parts.size()));
    add_tensors(header, content);
    metadata_.push_back(std::move(header.metadata));
  }
  const std::optional<int> expected = metadata().find<int>("split.tensors.count");
  if (parts.size() > 1 && expected && *expected != std::ssize(tensors_)) {
    fail(ErrorKind::bad_file, "{} and its other parts hold {} tensors, not {}; download all from the same revision",
         parts.front(), tensors_.size(), *expected);
  }
}

void Files::add_tensors(const Header& header, const Mapping& content) {
  const std::string& file = header.metadata.source();
  const std::uint64_t end = header.end_of_tensors();
  if (extent_ == Extent::whole && end > content.size()) {
    fail(ErrorKind::bad_file, "{} is cut: it has {} of its {} bytes; download it again", file, content.size(), end);
  }
  if (tensors_.size() + header.tensors.size() > kMaxTensors) {
    fail(ErrorKind::bad_file, "{} and the parts before it hold more than {} tensors", file, kMaxTensors);
  }
  for (const TensorPlace& place : header.tensors) {
    StoredTensor tensor{std::string(place.type), place.shape};
    if (extent_ == Extent::whole) tensor.bytes = {content.data() + place.offset, place.bytes};
    if (!tensors_.emplace(place.name, FileTensor{std::move(tensor), file}).second) {
      fail(ErrorKind::bad_file, "{}: tensor {} is listed twice", file, shown(place.name));
    }
  }
}

void Files::drop_resident() const {
  for (const auto& file : files_) file->mapping().drop_resident();
}

}  // namespace quire::gguf
