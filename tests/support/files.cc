#include "support/files.h"

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <random>

#include "base/fd.h"
#include "base/path.h"
#include "support/expect.h"

namespace penstock::testing {

TempDir::TempDir() : path_(std::filesystem::temp_directory_path() / "penstock-test-XXXXXX") {
  CHECK(::mkdtemp(path_.data()) != nullptr);
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::operator/(std::string_view name) const { return join_path(path_, name); }

FileSizeLimit::FileSizeLimit(uint64_t bytes) {
  CHECK(::getrlimit(RLIMIT_FSIZE, &before_) == 0);
  const rlimit tight{bytes, before_.rlim_max};
  CHECK(::setrlimit(RLIMIT_FSIZE, &tight) == 0);
}

FileSizeLimit::~FileSizeLimit() {
  CHECK(::setrlimit(RLIMIT_FSIZE, &before_) == 0);
  std::ignore = std::signal(SIGXFSZ, handler_);
}

std::string noise(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::string bytes(size + sizeof(uint64_t), '\0');
  for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

std::string read_file(const std::string& path) { return must(read_small_file(path, SIZE_MAX)); }

void write_file(const std::string& path, std::string_view content) {
  must(write_at(must(open_path(path, O_WRONLY | O_CREAT | O_TRUNC, 0644)).get(), bytes_of(content), 0));
}

}  // namespace penstock::testing
