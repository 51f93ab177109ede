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

Result<std::vector<CopyItem>> plan_put(const std::vector<std::string>& sources,
                                       const std::string& destination, bool make_parents,
                                       const std::vector<Mount>& mounts) {
  if (sources.empty()) return fail(EINVAL, "there is nothing to put");
  const std::string place = TRY(protocol::resolve_fully(destination));
  const auto mount = std::ranges::find_if(mounts, [&](const Mount& at) { return is_within(place, at.path); });
  if (mount == mounts.end()) {
    return fail(ENOENT, "{} is not in a mount of this daemon. `penstock status` lists the mounts.",
                printable(destination));
  }
  CopyPlan plan = TRY(plan_copy(sources, destination, place, make_parents));
  const std::string& directory = plan.directory;
  if (make_parents && directory != mount->path) {
    TRY(make_below(mount->path, std::string_view(directory).substr(mount->path.size() + 1)));
  }
  TRY(require_directory(directory));
  return std::move(plan.items);
}

}  // namespace penstock::client
