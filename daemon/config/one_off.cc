#include "config/one_off.h"

#include <fcntl.h>

#include <algorithm>

#include "base/path.h"
#include "base/text.h"
#include "common/control/paths.h"
#include "config/keys.h"

namespace penstock::config {
namespace {

link::Settings link_of(const OneOff& settings) {
  link::Settings link;
  link.workers = link::default_workers();
  link.encrypt = settings.encrypt;
  return link;
}

Config config_of(const OneOff& settings) { return {.keys = {{"default", settings.key_file}}}; }

Result<> set(const Fields& fields, std::string_view key, const std::string& value) {
  return std::ranges::find(fields, key, &Field::key)->read({.values = {value}});
}

}  // namespace

Result<Config> for_serving(const OneOff& settings, const std::string& listen, const std::string& directory) {
  const std::string path = TRY(protocol::resolve_fully(directory));
  TRY(open_path(directory, O_RDONLY | O_DIRECTORY));
  std::string_view name = name_of(protocol::without_trailing_slashes(directory));
  if (name == "." || name == "..") name = name_of(path);
  if (name.empty())
    return fail(EINVAL, "{} has no name to be exported under. Serve a directory in it.",
                printable(directory));

  Config config = config_of(settings);
  config.receive = {.link = link_of(settings),
                    .exports = {{.name = std::string(name), .path = path, .allow_browse = true}}};
  if (const Result<> taken = set(receive_fields(*config.receive), "listen", listen); !taken)
    return fail(EINVAL, "--listen: {}", taken.error().message);
  put_rdma_first(config);
  return config;
}

Result<Config> for_sending(const OneOff& settings, const std::string& to) {
  Config config = config_of(settings);
  Mount& mount = config.mounts.emplace_back(Mount{.send = {.link = link_of(settings)}});
  TRY(set(mount_fields(mount, "/"), "to", to));
  put_rdma_first(config);
  return config;
}

}  // namespace penstock::config
