#include "library/copy_plan.h"

#include <sys/stat.h>

#include <map>

#include "base/path.h"
#include "base/text.h"
#include "common/control/paths.h"

namespace penstock::client {
namespace {

bool is_directory(const std::string& path) { return require_directory(path).has_value(); }

}  // namespace

Result<> require_directory(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT) return fail_errno("cannot use {}", printable(path));
    return fail(ENOENT, "the directory {} does not exist. Add --parents to create it.", printable(path));
  }
  if (!S_ISDIR(status.st_mode)) return fail(ENOTDIR, "{} is not a directory", printable(path));
  return {};
}

Result<CopyPlan> plan_copy(const std::vector<std::string>& sources, const std::string& destination,
                           const std::string& place, bool make_parents) {
  // `cp -r dir new/` makes the directory `new`, but `cp file new/` needs it.
  const bool names_directory = destination.ends_with('/') || destination.ends_with("/.");
  const bool into = sources.size() > 1 || is_directory(place) ||
                    (names_directory && (make_parents || !is_directory(sources.front())));

  std::vector<CopyItem> items;
  std::map<std::string, std::string_view> source_of;
  for (const std::string& source : sources) {
    const std::string_view name = name_of(protocol::without_trailing_slashes(source));
    const bool merges = !into || name == "." || name == "..";
    items.push_back({source, merges ? place : join_path(place, name), merges});
    const auto [first, fresh] = source_of.emplace(items.back().target, source);
    if (!fresh) {
      return fail(EEXIST, "{} and {} would both become {}. Copy them under different names.",
                  printable(first->second), printable(source), printable(first->first));
    }
  }

  return CopyPlan{std::move(items),
                  into ? place : std::string(parent_of(place).empty() ? "/" : parent_of(place))};
}

}  // namespace penstock::client
