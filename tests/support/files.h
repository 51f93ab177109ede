#pragma once

#include <sys/resource.h>

#include <csignal>
#include <cstdint>
#include <string>
#include <string_view>

namespace penstock::testing {

/// A new directory under $TMPDIR, removed with all it holds.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const;

 private:
  std::string path_;
};

/// While it lives, this process's writes beyond `bytes` of any file fail with EFBIG.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(uint64_t bytes);
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit();

 private:
  const sighandler_t handler_ = std::signal(SIGXFSZ, SIG_IGN);
  rlimit before_{};
};

/// Pseudo-random bytes; the same for the same seed.
std::string noise(size_t size, uint64_t seed = 1);

std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view content);

}  // namespace penstock::testing
