#include "fuse/paths_in_use.h"

#include <sys/sysmacros.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <climits>
#include <functional>
#include <map>
#include <sstream>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/path.h"
#include "base/result.h"

namespace penstock::fuse {
namespace {

/// Processes end and forbid access at any time, so a failure only means that there is nothing to see.
void each_name_in(const std::string& directory, const std::function<void(const std::string&)>& visit) {
  const Result<Fd> opened = open_path(directory, O_RDONLY | O_DIRECTORY);
  if (!opened) return;
  std::ignore = list_directory(opened->get(), [&](const std::string& name) {
    visit(name);
    return true;
  });
}

std::string target_of(const std::string& link) {
  std::array<char, PATH_MAX> text{};
  const ssize_t size = ::readlink(link.c_str(), text.data(), text.size());
  return {text.data(), size > 0 ? static_cast<size_t>(size) : 0};
}

/// "/a\040b" in a mount table is "a b".
std::string path_from_mount_table(std::string_view field) {
  std::string path;
  for (size_t at = 1; at < field.size(); ++at) {
    unsigned code = static_cast<unsigned char>(field[at]);
    if (code == '\\' && at + 3 < field.size()) {
      std::from_chars(field.data() + at + 1, field.data() + at + 4, code, 8);
      at += 3;
    }
    path += static_cast<char>(code);
  }
  return path;
}

class PathSearch {
 public:
  explicit PathSearch(dev_t device) : device_(fmt::format("{}:{}", major(device), minor(device))) {}

  void inspect(const std::string& process) {
    const std::string space = target_of(process + "/ns/mnt");
    if (space.empty()) return;
    if (!views_.contains(space)) views_[space] = read_views(process);
    const Views& views = views_[space];
    if (views.empty()) return;
    const auto note_link = [&](const std::string& link) {
      const std::string target = target_of(link);
      if (target.starts_with('/')) note(views, std::string_view(target).substr(1));
    };
    note_link(process + "/cwd");
    note_link(process + "/root");
    each_name_in(process + "/fd", [&](const std::string& fd) { note_link(process + "/fd/" + fd); });
  }

  std::set<std::string> take() { return std::move(found_); }

 private:
  /// After `mount --bind $M/run /work`, the directory "run" shows at "work".
  struct View {
    std::string directory;
    std::string shown_at;
  };
  using Views = std::vector<View>;

  Views read_views(const std::string& process) {
    Views views;
    std::vector<std::string> mount_points;
    std::istringstream table(read_small_file(process + "/mountinfo", SIZE_MAX).value_or(""));
    for (std::string line; std::getline(table, line);) {
      std::string skipped;
      std::string device;
      std::string root;
      std::string point;
      std::istringstream(line) >> skipped >> skipped >> device >> root >> point;
      mount_points.push_back(path_from_mount_table(point));
      if (device == device_) views.push_back({path_from_mount_table(root), mount_points.back()});
    }
    for (const std::string& point : mount_points) note(views, point);
    return views;
  }

  void note(const Views& views, std::string_view path) {
    for (const View& view : views) {
      if (!is_within(path, view.shown_at)) continue;
      std::string_view below = path.substr(view.shown_at.size());
      if (below.starts_with('/')) below.remove_prefix(1);
      found_.insert(below.empty() ? view.directory : join_path(view.directory, below));
    }
  }

  const std::string device_;
  std::map<std::string, Views> views_;  ///< By mount namespace.
  std::set<std::string> found_;
};

}  // namespace

std::set<std::string> find_paths_in_use(dev_t device) {
  PathSearch search(device);
  // First, because the table of a process in a chroot shows only a part of its namespace.
  search.inspect("/proc/self");
  each_name_in("/proc", [&](const std::string& name) {
    if (name.find_first_not_of("0123456789") == std::string::npos) search.inspect("/proc/" + name);
  });
  return search.take();
}

}  // namespace penstock::fuse
