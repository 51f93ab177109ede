#include "protocol/paths.h"

#include <sys/stat.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "base/path.h"
#include "base/text.h"

namespace penstock::protocol {
namespace {

std::string directory_of(std::string_view path) {
  if (path.find('/') == std::string_view::npos) return ".";
  return parent_of(path).empty() ? "/" : std::string(parent_of(path));
}

}  // namespace

std::string_view without_trailing_slashes(std::string_view path) {
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return path;
}

Result<std::string> resolve_fully(const std::string& path) {
  if (path.empty()) return fail(ENOENT, "an empty path names nothing");
  if (path.find('\0') != std::string::npos) return fail(EINVAL, "{} holds a NUL byte", printable(path));
  std::string known(without_trailing_slashes(path));
  std::string rest;
  std::array<char, PATH_MAX> real;
  while (::realpath(known.c_str(), real.data()) == nullptr) {
    const std::string_view name = name_of(known);
    if (name == ".." || known == "." || known == "/") return fail_errno("cannot resolve {}", printable(path));
    if (name != ".") rest = join_path(name, rest);
    known = std::string(without_trailing_slashes(directory_of(known)));
  }
  return join_path(real.data(), rest);
}

Result<std::string> resolve(const std::string& path,
                            const std::function<bool(const std::string&)>& in_mount) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) == 0 && S_ISLNK(status.st_mode)) {
    std::string link = join_path(TRY(resolve_fully(directory_of(path))), name_of(path));
    if (in_mount(link)) return link;
  }
  return resolve_fully(path);
}

}  // namespace penstock::protocol
