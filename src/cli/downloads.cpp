#include "formats/hub/downloads.h"

#include <algorithm>

#include "base/json_writer.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/load.h"
#include "engine/setup/preflight.h"
#include "formats/hub/removal.h"
#include "formats/hub/settings.h"

namespace quire::cli {
namespace {

struct ListedModel {
  hub::Download download;
  ModelSummary summary;
};

void print_list_as_json(const std::vector<ListedModel>& models) {
  JsonWriter json;
  json.key("models").array([&] {
    for (const ListedModel& model : models) {
      const hub::Download& download = model.download;
      json.object([&] {
        json.member("name", download.name.text()).member("repository", download.name.repository);
        json.member("revision", download.name.ref()).member("commit", download.commit);
        json.member("family", model.summary.family).member("weights", model.summary.weight_format);
        json.member("size_bytes", download.bytes).member("path", download.path.string());
      });
    }
  });
  fmt::print("{{{}}}\n", json.text());
}

void print_list_as_table(const std::vector<ListedModel>& models) {
  std::size_t width = 0;
  for (const ListedModel& model : models) width = std::max(width, model.download.name.text().size());
  const auto print_row = [&](auto... cells) { fmt::print("{1:<{0}}  {2:>10}  {3:<10}  {4}\n", width, cells...); };
  print_row("model", "size", "weights", "family");
  for (const auto& [download, summary] : models) {
    print_row(download.name.text(), format_size(download.bytes), summary.weight_format, summary.family);
  }
}

}  // namespace

void list(const ListSettings& settings) {
  const std::filesystem::path cache = hub::Settings::from_environment().cache;
  std::vector<ListedModel> models;
  int others = 0;
  for (const hub::Download& download : hub::list_downloads(cache)) {
    try {
      models.push_back({download, inspect_model(download.path)});
    } catch (const Error&) {
      ++others;
    }
  }
  if (settings.json) {
    print_list_as_json(models);
  } else if (models.empty()) {
    log::info("{} holds no model that Quire can run; `quire pull MODEL` downloads one", cache.string());
  } else {
    print_list_as_table(models);
  }
  if (others > 0) log::info("downloaded models that Quire cannot run, and does not list: {}", others);
}

void remove_download(const RemoveSettings& settings) {
  if (hub::is_local(settings.name)) {
    fail(ErrorKind::bad_setting,
         "{} is a path, and rm deletes only downloads; name one as `quire list` does, or as "
         "hf.co/owner/name",
         settings.name);
  }
  const hub::Settings environment = hub::Settings::from_environment();
  const hub::Name name = hub::Name::parse(full_name(settings), environment.endpoint);
  if (settings.all && name.text() != name.repository) {
    fail(ErrorKind::bad_setting, "--all deletes the whole of {}, so leave out the tag or revision", name.repository);
  }
  const hub::RepositoryCache cache(environment.cache, name.repository);
  const std::uint64_t freed = settings.all ? hub::remove_repository(cache) : hub::remove_model(cache, name);
  fmt::print("deleted {}, which freed {}\n", name.text(), format_size(freed));
  for (const hub::Download& rest : hub::list_downloads(cache)) log::info("{} is still downloaded", rest.name.text());
}

}  // namespace quire::cli
