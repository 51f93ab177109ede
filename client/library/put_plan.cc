#include "library/put_plan.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <string_view>

#include "base/path.h"
#include "base/patterns.h"
#include "base/text.h"
#include "common/control/paths.h"
#include "library/mounts.h"

namespace penstock::client {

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

Result<std::string> place_of(const Gateway& gateway, const std::string& destination) {
  std::string place = TRY(gateway.resolve(destination));
  if (is_in_mount(gateway.mounts, place)) return place;
  return fail(ENOENT, "{} is not in a mount of this daemon. `penstock status` lists the mounts.",
              printable(destination));
}

Result<> prepare_directory(NameWriter& names, const std::string& directory, const FullPutOptions& options) {
  if (options.parents && options.dry_run) return {};
  if (options.parents) TRY(names.make_parents(directory));
  return names.require_directory(directory);
}

Result<std::vector<CopyItem>> plan_put(const Gateway& gateway, const std::vector<std::string>& sources,
                                       const std::string& destination, const FullPutOptions& options) {
  if (sources.empty()) return fail(EINVAL, "there is nothing to put");
  const std::unique_ptr<NameWriter> names = NameWriter::through(gateway);
  const std::string place = TRY(place_of(gateway, destination));
  const bool is_tree = require_directory(sources.front()).has_value();
  CopyPlan plan = TRY(plan_copy(
      sources, is_tree, {destination, place, names->require_directory(place).has_value(), options.parents}));
  TRY(prepare_directory(*names, plan.directory, options));
  const std::string_view source = protocol::without_trailing_slashes(sources.front());
  if (options.update && is_tree && plan.directory != place && name_of(source) != "." &&
      name_of(source) != "..") {
    tell_warning(options, place,
                 fmt::format("{} is new, so as with cp it becomes the copy itself. To update it later, give "
                             "{}/. as the source.",
                             printable(place), printable(source)));
  }
  return std::move(plan.items);
}

Result<CopyItem> plan_selective_put(const Gateway& gateway, const std::string& source,
                                    const std::string& target, const FullPutOptions& options) {
  TRY(open_path(source, O_RDONLY | O_DIRECTORY));
  const std::unique_ptr<NameWriter> names = NameWriter::through(gateway);
  if (!names->require_directory(target))
    TRY(prepare_directory(*names, std::string(parent_of(target)), options));
  // With a slash it is followed, should it be a symbolic link.
  return CopyItem{source.ends_with('/') ? source : source + '/', target, true};
}

Result<Selection> select(const std::vector<std::string>& listed) {
  Selection selection;
  for (const std::string& path : listed) {
    if (path.empty()) continue;
    if (path.size() > kMaxPathBytes || path.find('\0') != std::string::npos)
      return fail(EINVAL, "the list has a line that is no path. If NULs end its names, add --from0.");
    if (('/' + path + '/').find("/../") != std::string::npos)
      return fail(EINVAL, "the listed path {} has \"..\" in it. List only what is in the source.",
                  printable(path));
    selection.at(path).is_listed = true;
  }
  return selection;
}

}  // namespace penstock::client
