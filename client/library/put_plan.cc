#include "library/put_plan.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <string_view>

#include "base/path.h"
#include "base/patterns.h"
#include "base/text.h"
#include "common/control/paths.h"

namespace penstock::client {
namespace {

/// Unlike make_directories() it syncs nothing: the receipts of what goes inside make these durable.
Result<> make_below(std::string path, std::string_view rest) {
  while (!rest.empty()) {
    path = join_path(path, pop_component(rest));
    if (::mkdir(path.c_str(), 0777) != 0 && errno != EEXIST)
      return fail_errno("cannot create {}", printable(path));
  }
  return {};
}

Result<> require_directory(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT) return fail_errno("cannot use {}", printable(path));
    return fail(ENOENT, "the directory {} does not exist. Add --parents to create it.", printable(path));
  }
  if (!S_ISDIR(status.st_mode)) return fail(ENOTDIR, "{} is not a directory", printable(path));
  return {};
}

bool is_directory(const std::string& path) { return require_directory(path).has_value(); }

}  // namespace

Result<> check_not_withheld(const std::string& target, const std::vector<Mount>& mounts) {
  for (const Mount& mount : mounts) {
    if (target == mount.path || !is_within(target, mount.path)) continue;
    if (!any_component_matches(std::string_view(target).substr(mount.path.size() + 1), mount.hold)) continue;
    return fail(EPERM,
                "{} matches a `hold` pattern of the mount, so it would not be published. Use another name.",
                printable(target));
  }
  return {};
}

Result<std::vector<PutItem>> plan_put(const std::vector<std::string>& sources, const std::string& destination,
                                      bool make_parents, const std::vector<Mount>& mounts) {
  if (sources.empty()) return fail(EINVAL, "there is nothing to put");
  const std::string place = TRY(protocol::resolve_fully(destination));
  const auto mount = std::ranges::find_if(mounts, [&](const Mount& at) { return is_within(place, at.path); });
  if (mount == mounts.end()) {
    return fail(ENOENT, "{} is not in a mount of this daemon. `penstock status` lists the mounts.",
                printable(destination));
  }
  // `cp -r dir new/` makes the directory `new`, but `cp file new/` needs it.
  const bool names_directory = destination.ends_with('/') || destination.ends_with("/.");
  const bool into = sources.size() > 1 || is_directory(place) ||
                    (names_directory && (make_parents || !is_directory(sources.front())));

  std::vector<PutItem> items;
  std::map<std::string, std::string_view> source_of;
  for (const std::string& source : sources) {
    const std::string_view name = name_of(protocol::without_trailing_slashes(source));
    const bool merges = !into || name == "." || name == "..";
    items.push_back({source, merges ? place : join_path(place, name), merges});
    const auto [first, fresh] = source_of.emplace(items.back().target, source);
    if (!fresh) {
      return fail(EEXIST, "{} and {} would both become {}. Put them under different names.",
                  printable(first->second), printable(source), printable(first->first));
    }
  }

  const std::string directory(into || place == mount->path ? place : parent_of(place));
  if (make_parents && directory != mount->path) {
    TRY(make_below(mount->path, std::string_view(directory).substr(mount->path.size() + 1)));
  }
  TRY(require_directory(directory));
  return items;
}

}  // namespace penstock::client
