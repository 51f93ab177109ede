#include "library/own_writers.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <fstream>
#include <functional>
#include <map>
#include <string_view>
#include <tuple>
#include <utility>

#include "base/fd.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"

namespace penstock::client {
namespace {

using PathVisitor = std::function<void(const std::string& path)>;

void each_written_descriptor(const std::string& process, const PathVisitor& visit) {
  const Result<Fd> descriptors = open_path(process + "/fd", O_RDONLY | O_DIRECTORY);
  if (!descriptors) return;
  // A process that ends meanwhile has nothing open.
  std::ignore = list_directory(descriptors->get(), [&](const std::string& number) {
    const std::string octal = proc_field(process + "/fdinfo/" + number, "flags");
    int flags = O_RDONLY;
    std::from_chars(octal.data(), octal.data() + octal.size(), flags, 8);
    std::array<char, PATH_MAX + 1> target{};
    if ((flags & O_ACCMODE) != O_RDONLY &&
        ::readlinkat(descriptors->get(), number.c_str(), target.data(), PATH_MAX) > 0)
      visit(target.data());
    return true;
  });
}

/// A line is "7f00-7f10 rw-s 00000000 00:2f 12    /path".
void each_written_mapping(const std::string& process, const PathVisitor& visit) {
  std::ifstream lines(process + "/maps");
  for (std::string line; std::getline(lines, line);) {
    const size_t path_at = line.find('/');
    if (path_at == std::string::npos) continue;
    const std::string_view access = std::string_view(line).substr(line.find(' ') + 1, 4);
    if (access[1] == 'w' && access[3] == 's') visit(line.substr(path_at));
  }
}

}  // namespace

std::string proc_field(const std::string& file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(key) || !std::string_view(line).substr(key.size()).starts_with(':')) continue;
    return line.substr(std::min(line.find_first_not_of(" \t", key.size() + 1), line.size()));
  }
  return "";
}

std::vector<File> own_writers(std::span<const std::string> paths) {
  // The furthest ancestor is named, since the others have most likely inherited the file from it.
  std::map<std::string, std::string> causes;
  for (std::string process = "/proc/self"; !process.empty();) {
    const std::string status = process + "/status";
    const PathVisitor note = [&](const std::string& path) {
      if (path.ends_with(" (deleted)")) return;
      if (std::ranges::none_of(paths, [&](const std::string& scope) { return is_within(path, scope); }))
        return;
      causes[path] = fmt::format(
          "process {} ({}) has it open for writing, and cannot close it while it waits for this command. "
          "Close it "
          "first, or keep it outside the paths that are awaited.",
          proc_field(status, "Pid"), printable(proc_field(status, "Name")));
    };
    each_written_descriptor(process, note);
    each_written_mapping(process, note);
    const std::string parent = proc_field(status, "PPid");
    process = parent.empty() || parent == "0" ? "" : "/proc/" + parent;
  }
  std::vector<File> files;
  files.reserve(causes.size());
  for (auto& [path, cause] : causes)
    files.push_back({.path = path, .state = State::writing, .mode = S_IFREG, .cause = std::move(cause)});
  return files;
}

}  // namespace penstock::client
