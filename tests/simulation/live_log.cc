#include "live_log.h"

#include <fcntl.h>

#include <tuple>

#include "base/path.h"
#include "base/result.h"
#include "files.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::simulation {

void LiveLog::append(std::string_view text) {
  const size_t offset = content_.size();
  story_.note("the log gets {} at {}", text.size(), offset);
  content_ += text;
  insist_([&]() -> Result<> {
    if (!is_open()) handle_ = TRY(mount_.open(kLivePath, O_WRONLY | O_APPEND | O_CREAT));
    Result<> written = mount_.write(*handle_, offset, text, true);
    if (!written) std::ignore = mount_.close(std::exchange(handle_, nullptr));
    return written;
  });
}

void LiveLog::close(bool is_killed) {
  story_.note("the writer of the log {}", is_killed ? "is killed" : "closes");
  const spool::Closer closer{is_killed ? "was killed by signal 9" : "", true, true};
  testing::must(mount_.close(std::exchange(handle_, nullptr), closer));
}

void LiveLog::drop() {
  if (is_open()) mount_.abandon(std::exchange(handle_, nullptr));
}

void LiveLog::look() {
  if (!exists()) return;
  const std::string path = join_path(cluster_.export_root(), kLivePath);
  struct stat status{};
  const bool is_there = ::lstat(path.c_str(), &status) == 0;
  if (is_same_content(status, seen_)) return;
  const std::string found = is_there ? testing::read_file(path) : "";
  story_.note("        export: the log has {} bytes", found.size());
  if (!content_.starts_with(found)) violation("the log at the destination is no prefix of what was written");
  if (found.size() < arrived_bytes_) violation("the log at the destination has shrunk");
  if (is_open() && found.size() > arrived_bytes_ && status.st_ino == seen_.st_ino)
    story_.meet("an open log grows in place");
  arrived_bytes_ = found.size();
  seen_ = status;
}

}  // namespace penstock::simulation
