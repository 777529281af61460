#include "formats/sentence_modules.h"

#include <nlohmann/json.hpp>

#include "formats/json.h"

namespace quire {

std::vector<SentenceModule> read_sentence_modules(const std::filesystem::path& folder) {
  constexpr std::size_t kMostModules = 16;
  const std::filesystem::path file = folder / kModulesFile;
  if (std::error_code ignored; !std::filesystem::exists(file, ignored)) return {};
  const Json list = read_json_file(file);
  if (!list.is_array() || list.size() > kMostModules) {
    fail(ErrorKind::bad_file, "{} must be a list of at most {} modules", file.string(), kMostModules);
  }
  std::vector<SentenceModule> modules;
  for (const Json& entry : list) {
    const std::string_view type = string_of(member_of(&entry, "type"));
    const std::string_view path = string_of(member_of(&entry, "path"));
    if (type.empty() || path.starts_with('.') || path.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      fail(ErrorKind::bad_file, "{}: module {} needs a 'type', and a 'path' that names a folder beside the file",
           file.string(), modules.size());
    }
    modules.push_back({std::string(type.substr(type.rfind('.') + 1)), std::string(path)});
  }
  return modules;
}

}  // namespace quire
