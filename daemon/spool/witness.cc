#include "spool/witness.h"

#include <unistd.h>

#include "base/path.h"
#include "base/text.h"

namespace penstock::spool {

Witness::Witness(const std::string& directory, const std::string& spool_id) {
  if (directory.empty()) return;
  path_ = join_path(directory, "spool-" + to_hex(spool_id) + ".witness");
  if (Result<Fd> file = open_path(path_, O_RDWR | O_CREAT | O_NOFOLLOW, 0600)) file_ = std::move(*file);
}

std::optional<uint64_t> Witness::recall() const {
  uint64_t changes = 0;
  if (!read_at(file_.get(), std::as_writable_bytes(std::span(&changes, 1)), 0)) return std::nullopt;
  return changes;
}

void Witness::record(uint64_t changes) const {
  // Without a witness a restart of the machine is still noticed, by its boot id.
  [[maybe_unused]] const Result<> written = write_at(file_.get(), std::as_bytes(std::span(&changes, 1)), 0);
}

void Witness::remove() const { ::unlink(path_.c_str()); }

}  // namespace penstock::spool
