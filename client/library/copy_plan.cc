#include "library/copy_plan.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <map>

#include "base/path.h"
#include "base/text.h"
#include "common/control/paths.h"

namespace penstock::client {

Failure missing_directory(const std::string& path) {
  return fail(ENOENT, "the directory {} does not exist. Add --parents to create it.", printable(path));
}

Result<> require_directory(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT) return fail_errno("cannot use {}", printable(path));
    return missing_directory(path);
  }
  if (!S_ISDIR(status.st_mode)) return fail(ENOTDIR, "{} is not a directory", printable(path));
  return {};
}

Result<CopyPlan> plan_copy(const std::vector<std::string>& sources, bool is_first_a_directory,
                           const CopyDestination& destination) {
  const std::string& place = destination.canonical;
  // `cp -r dir new/` makes the directory `new`, but `cp file new/` needs it.
  const bool names_directory = destination.typed.ends_with('/') || destination.typed.ends_with("/.");
  const bool into = sources.size() > 1 || destination.is_directory ||
                    (names_directory && (destination.makes_parents || !is_first_a_directory));

  std::vector<CopyItem> items;
  std::map<std::string, std::string_view> source_of;
  for (const std::string& source : sources) {
    const std::string_view name = name_of(protocol::without_trailing_slashes(source));
    const bool is_nameless = name == "." || name == "..";
    const bool merges = !into || is_nameless;
    items.push_back({source, merges ? place : join_path(place, name), merges,
                     std::string(is_nameless || source.ends_with('/') ? "" : name)});
    const auto [first, fresh] = source_of.emplace(items.back().target, source);
    if (!fresh) {
      return fail(EEXIST, "{} and {} would both become {}. Copy them under different names.",
                  printable(first->second), printable(source), printable(first->first));
    }
  }

  return CopyPlan{std::move(items),
                  into ? place : std::string(parent_of(place).empty() ? "/" : parent_of(place))};
}

Result<> copy_times(const struct stat& status, const std::string& target, int flags) {
  const std::array times = {status.st_atim, status.st_mtim};
  if (::utimensat(AT_FDCWD, target.c_str(), times.data(), flags) != 0)
    return fail_errno("cannot set the times of {}", printable(target));
  return {};
}

}  // namespace penstock::client
