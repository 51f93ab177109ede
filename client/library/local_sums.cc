// Digests and checksums of local files.

#include <sys/stat.h>

#include "base/file_hasher.h"
#include "base/summer.h"
#include "base/text.h"
#include "library/call.h"

namespace penstock::client {
namespace {

/// Also feeds it to `summers`.
Checksum read_whole(const std::string& path, std::span<Summer> summers) {
  // O_NONBLOCK, or a FIFO would hang instead of being refused.
  const Fd file = or_throw(open_path(path, O_RDONLY | O_NONBLOCK));
  struct stat status{};
  if (::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode))
    throw Error(EINVAL, fmt::format("{} is not a regular file", printable(path)));
  Result<Checksum> content = read_into(summers, file.get(), 0, status.st_size);
  if (!content) throw Error(content.error().code, printable(path) + ": " + content.error().message);
  return std::move(*content);
}

}  // namespace

std::string digest_of(const std::string& path) { return read_whole(path, {}).digest().hex(); }

std::string checksum_of(const std::string& path, const std::string& kind) {
  Summer summer = or_throw(Summer::of(or_throw(parse_sum_kind(kind))));
  read_whole(path, {&summer, 1});
  return to_hex(summer.value());
}

}  // namespace penstock::client
