#include "spool/ledger/power_cut_marker.h"

#include <unistd.h>

#include "base/digest.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock::spool {

PowerCutMarker::PowerCutMarker(const Options& options, const Meta& meta) {
  if (options.runtime_directory.empty()) return;
  // Copies of a spool have one id, and may run side by side.
  Hash place;
  place.update(bytes_of(options.directory));
  const std::string stem = join_path(options.runtime_directory, "spool-" + to_hex(meta.spool_id));
  // The suffix is as released: an upgrade must find the marker of a daemon that was killed.
  const std::string path = fmt::format("{}-{}.witness", stem, place.digest().hex().substr(0, 8));
  // Release 1 stored no home, and named the marker by the id alone.
  if (meta.home.empty()) std::ignore = ::rename((stem + ".witness").c_str(), path.c_str());
  if (Result<Fd> file = open_path(path, O_RDWR | O_CREAT | O_NOFOLLOW, 0600)) file_ = std::move(*file);
}

std::optional<uint64_t> PowerCutMarker::recall() const {
  uint64_t changes = 0;
  if (!read_at(file_.get(), std::as_writable_bytes(std::span(&changes, 1)), 0)) return std::nullopt;
  return changes;
}

void PowerCutMarker::record(uint64_t changes) const {
  // Without a marker a restart of the machine is still noticed, by its boot id.
  [[maybe_unused]] const Result<> written = write_at(file_.get(), std::as_bytes(std::span(&changes, 1)), 0);
}

}  // namespace penstock::spool
