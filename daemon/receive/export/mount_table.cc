#include "receive/export/mount_table.h"

#include <fmt/format.h>

#include <map>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "base/fd.h"
#include "base/result.h"
#include "base/units.h"

namespace penstock::receive {
namespace {

constexpr size_t kMaxMountTableBytes = 64 * kMiB;

struct MountLine {
  std::string parent_id;
  std::string device;
  MountPlace place;
};

std::map<std::string, MountLine> parse_mount_table(std::string_view table) {
  std::map<std::string, MountLine> mounts;
  std::istringstream lines{std::string(table)};
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string id;
    MountLine mount;
    words >> id >> mount.parent_id >> mount.device >> mount.place.root >> mount.place.point;
    for (std::string option; option != "-" && words;) words >> option;
    if (words >> mount.place.type) mounts[id] = std::move(mount);
  }
  return mounts;
}

/// Whether `upper` shows just what `lower` would show there without it.
bool is_bound_onto_itself(const MountLine& upper, const MountLine& lower) {
  const auto bare = [](const std::string& path) { return path == "/" ? "" : path; };
  const std::string point = bare(upper.place.point);
  const std::string beneath = bare(lower.place.point);
  return upper.device == lower.device && point.starts_with(beneath) &&
         bare(upper.place.root) == bare(lower.place.root) + point.substr(beneath.size());
}

}  // namespace

MountPlace mount_place_in(std::string_view table, const std::string& mount_id) {
  std::map<std::string, MountLine> mounts = parse_mount_table(table);
  auto mount = mounts.extract(mount_id);
  // After `chroot`, the table leaves out the mount that holds the new root.
  if (!mount) return {"/", "/", "unknown"};
  for (auto parent = mounts.extract(mount.mapped().parent_id);
       parent && is_bound_onto_itself(mount.mapped(), parent.mapped());
       parent = mounts.extract(mount.mapped().parent_id)) {
    mount = std::move(parent);
  }
  return mount.mapped().place;
}

Result<MountPlace> find_mount_place(int fd) {
  const auto read = [](const std::string& path) -> Result<std::string> {
    Result<std::string> text = read_small_file(path, kMaxMountTableBytes);
    if (text) return text;
    return fail(text.error().code, "cannot tell where the export is mounted: {}", text.error().message);
  };
  std::istringstream words(TRY(read(fmt::format("/proc/self/fdinfo/{}", fd))));
  for (std::string word; word != "mnt_id:" && words;) words >> word;
  std::string mount_id;
  words >> mount_id;
  return mount_place_in(TRY(read("/proc/self/mountinfo")), mount_id);
}

}  // namespace penstock::receive
