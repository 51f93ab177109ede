#include "link/key.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock::link {
namespace {

// A key file is one line: the prefix, the version of the format, a colon, and the secret in hexadecimal.
constexpr std::string_view kKeyPrefix = "penstock-key-";
constexpr std::string_view kKeyVersion = "1:";
constexpr size_t kMaxKeyFileBytes = 4096;

Failure not_a_key(const std::string& path) {
  return fail(EINVAL, "{} is not a Penstock key. Make one with `penstock keygen FILE`.", printable(path));
}

Result<std::string> parse_secret(std::string_view text, const std::string& path) {
  // Editors and copying by hand add these.
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr std::string_view kSpace = " \t\r\n";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));

  if (!text.starts_with(kKeyPrefix)) return not_a_key(path);
  text.remove_prefix(kKeyPrefix.size());
  if (!text.starts_with(kKeyVersion)) {
    return fail(EINVAL, "the key in {} has a newer format than this version reads. Upgrade Penstock.",
                printable(path));
  }
  text.remove_prefix(kKeyVersion.size());
  if (text.size() != 2 * kKeyBytes) return not_a_key(path);
  std::string secret;
  for (const char* pair = text.data(); secret.size() < kKeyBytes; pair += 2) {
    uint8_t byte = 0;
    if (std::from_chars(pair, pair + 2, byte, 16).ptr != pair + 2) return not_a_key(path);
    secret.push_back(static_cast<char>(byte));
  }
  return secret;
}

Result<> write_key(const Fd& file, const std::string& path) {
  const std::string line = fmt::format("{}{}{}\n", kKeyPrefix, kKeyVersion, to_hex(random_bytes(kKeyBytes)));
  TRY(write_at(file.get(), bytes_of(line), 0));
  TRY(sync_fd(file.get()));
  const std::string directory = path.substr(0, path.size() - name_of(path).size()) + ".";
  return sync_fd(TRY(open_path(directory, O_RDONLY | O_DIRECTORY)).get());
}

}  // namespace

Result<> generate_key_file(const std::string& path) {
  const Result<Fd> file = open_path(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
  if (!file && file.error().code == EEXIST) {
    return fail(EEXIST,
                "{} exists already, and a key is never overwritten. Remove it or choose another name.",
                printable(path));
  }
  if (!file) return fail(file.error());
  if (const Result<> written = write_key(*file, path); !written) {
    ::unlink(path.c_str());
    return fail(written.error().code, "cannot write {}: {}", printable(path), written.error().message);
  }
  return {};
}

Result<Key> load_key_file(const std::string& path, std::string name) {
  const Result<Fd> file = open_path(path, O_RDONLY | O_NONBLOCK);  // A FIFO must not hang the daemon.
  if (!file && file.error().code == ENOENT) {
    return fail(ENOENT,
                "the key file {} does not exist. Copy the peer's, or make one with `penstock keygen`.",
                printable(path));
  }
  if (!file) return fail(file.error());
  struct stat status{};
  if (::fstat(file->get(), &status) != 0) return fail_errno("cannot examine {}", printable(path));
  if (!S_ISREG(status.st_mode) || static_cast<size_t>(status.st_size) > kMaxKeyFileBytes) {
    return not_a_key(path);
  }
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return fail(EACCES, "the key file {0} is open to other users (mode {1:04o}). Run `chmod 600 {0}`.",
                printable(path), status.st_mode & ALLPERMS);
  }
  std::string text(status.st_size, '\0');
  if (const Result<> read = read_at(file->get(), std::as_writable_bytes(std::span(text)), 0); !read) {
    return fail(read.error().code, "{}: {}", printable(path), read.error().message);
  }
  std::string secret = TRY(parse_secret(text, path));
  return Key{std::move(name), std::move(secret)};
}

}  // namespace penstock::link
