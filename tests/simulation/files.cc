#include "files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/result.h"
#include "base/sparse.h"
#include "base/units.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::simulation {
namespace {

std::filesystem::path scratch_parent() {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space("/dev/shm", error);
  return !error && space.available >= kGiB ? "/dev/shm" : std::filesystem::temp_directory_path();
}

void add_below(const Fd& directory, const std::string& path, std::map<std::string, struct stat>& tree) {
  testing::must(list_directory(directory.get(), [&](const std::string& name) {
    const std::string below = join_path(path, name);
    struct stat& status = tree[below];
    CHECK(::fstatat(directory.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0);
    if (S_ISDIR(status.st_mode))
      add_below(testing::must(open_at(directory.get(), name, O_RDONLY)), below, tree);
    return true;
  }));
}

}  // namespace

Scratch::Scratch() : path_(scratch_parent() / "penstock-simulation-XXXXXX") {
  CHECK(::mkdtemp(path_.data()) != nullptr);
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string Scratch::operator/(std::string_view name) const { return join_path(path_, name); }

std::map<std::string, struct stat> list_tree(const std::string& root) {
  std::map<std::string, struct stat> tree;
  add_below(testing::must(open_path(root, O_RDONLY)), "", tree);
  return tree;
}

Digest digest_at(const std::string& path, mode_t mode) {
  Hash hash;
  if (S_ISREG(mode)) hash.update(bytes_of(testing::read_file(path)));
  if (S_ISLNK(mode)) hash.update(bytes_of(std::filesystem::read_symlink(path).string()));
  return hash.digest();
}

bool is_same_content(const struct stat& one, const struct stat& other) {
  if (one.st_ino != other.st_ino || (one.st_mode & S_IFMT) != (other.st_mode & S_IFMT)) return false;
  return S_ISDIR(one.st_mode) || (one.st_size == other.st_size && to_ns(one.st_mtim) == to_ns(other.st_mtim));
}

void copy_tree(const std::string& from, const std::string& to) {
  std::filesystem::create_directory(to, from);
  for (const auto& [path, status] : list_tree(from)) {
    if (S_ISDIR(status.st_mode)) {
      std::filesystem::create_directory(join_path(to, path), join_path(from, path));
      continue;
    }
    const Fd source = testing::must(open_path(join_path(from, path), O_RDONLY));
    const Fd copy =
        testing::must(open_path(join_path(to, path), O_WRONLY | O_CREAT, status.st_mode & ALLPERMS));
    CHECK(::ftruncate(copy.get(), status.st_size) == 0);
    for (const Extent& data : data_in(source.get(), {0, static_cast<uint64_t>(status.st_size)}))
      testing::must(copy_range(source.get(), copy.get(), data));
  }
}

bool is_kept(std::string_view path) { return path.starts_with(".penstock-tmp.kept-"); }

bool is_penstocks(std::string_view path) { return name_of(path).starts_with(kTemporaryPrefix); }

bool is_hidden(std::string_view path) { return path.find(".penstock-tmp.") != std::string_view::npos; }

}  // namespace penstock::simulation
