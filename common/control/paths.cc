#include "common/control/paths.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <utility>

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
  if (is_address(path))
    return fail(EINVAL, "{} is an address. Only the DEST of `put` and the SRC of `get` can be one.",
                printable(path));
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

std::string daemon_program() {
  const std::string beside = join_path(parent_of(resolve_fully("/proc/self/exe").value_or("")), "penstockd");
  return ::access(beside.c_str(), F_OK) == 0 ? beside : "penstockd";
}

bool leads_into(const std::string& path, std::string_view directory) {
  constexpr int kMostLinks = 40;
  std::array<char, PATH_MAX + 1> text{};
  if (!path.starts_with('/') && ::getcwd(text.data(), PATH_MAX) == nullptr) return false;
  std::string at = path.starts_with('/') ? "/" : text.data();
  std::string rest = path;
  for (int links = 0; !is_within(at, directory);) {
    if (rest.empty() || links > kMostLinks) return false;
    std::string_view after = rest;
    const std::string name(pop_component(after));
    rest = std::string(after);
    if (name.empty() || name == ".") continue;
    std::string next = name == ".." ? directory_of(at) : join_path(at, name);
    const ssize_t length = is_within(next, directory) ? -1 : ::readlink(next.c_str(), text.data(), PATH_MAX);
    if (length <= 0) {
      at = std::move(next);
      continue;
    }
    ++links;
    rest = fmt::format("{}/{}", std::string_view(text.data(), length), rest);
    if (text[0] == '/') at = "/";
  }
  return true;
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
