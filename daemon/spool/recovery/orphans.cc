#include "spool/recovery/orphans.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock::spool {
namespace {

Result<bool> is_known_blob(Ledger& ledger, Id blob) {
  return ledger.transact([&](Transaction& tx) { return tx.versions.has_blob(blob); });
}

Result<> move_blob(const Blobs& blobs, Id blob, const std::string& directory) {
  TRY(make_directories(directory, 0700));
  const std::string name = Blobs::name_of(blob);
  // The ids of a spool that was restored from a copy can repeat.
  std::string target = join_path(directory, name);
  for (int number = 2; ::access(target.c_str(), F_OK) == 0; ++number)
    target = join_path(directory, fmt::format("{}.{}", name, number));
  if (::renameat(blobs.directory(), name.c_str(), AT_FDCWD, target.c_str()) != 0)
    return fail_errno("cannot move a file to {}", printable(directory));
  return {};
}

Result<> rescue_if_orphan(Ledger& ledger, const Blobs& blobs, Id blob, const std::string& directory,
                          Orphans& orphans) {
  if (TRY(is_known_blob(ledger, blob))) return {};
  struct stat status{};
  if (::fstatat(blobs.directory(), Blobs::name_of(blob).c_str(), &status, 0) != 0)
    return fail_errno("cannot examine a file in the spool");
  if (status.st_size == 0) {
    blobs.unlink(blob);
    return {};
  }
  const int64_t written_ns = to_ns(status.st_mtim);
  orphans.oldest_ns = orphans.with_data == 0 ? written_ns : std::min(orphans.oldest_ns, written_ns);
  ++orphans.with_data;
  return move_blob(blobs, blob, directory);
}

Result<> sync_moves(const Blobs& blobs, const std::string& directory) {
  TRY(sync_fd(TRY(open_path(directory, O_RDONLY | O_DIRECTORY)).get()));
  return sync_fd(blobs.directory());
}

}  // namespace

Orphans rescue_orphans(const Options& options, Ledger& ledger, const Blobs& blobs) {
  const std::string directory = join_path(options.directory, Blobs::kLostAndFound);
  Orphans orphans;
  const Result<> listed = blobs.each_on_disk([&](Id blob) {
    orphans.highest = std::max(orphans.highest, blob);
    if (Result<> done = rescue_if_orphan(ledger, blobs, blob, directory, orphans); !done)
      orphans.rescued = done;
    return true;
  });
  if (!listed) orphans.rescued = listed;
  if (orphans.rescued && orphans.with_data > 0) orphans.rescued = sync_moves(blobs, directory);
  return orphans;
}

OrphanSweeper::OrphanSweeper(const Options& options, Ledger& ledger, const Blobs& blobs)
    : executor_(ledger.runtime().make_executor("spool-sweep", 1)) {
  executor_->submit([&] {
    const Result<> listed = blobs.each_on_disk([&](Id blob) {
      if (!ledger.ids().is_from_earlier_run(blob)) return true;
      const Result<bool> known = is_known_blob(ledger, blob);
      // It may have become garbage in this run, so the usual rule holds.
      if (known && !*known && ledger.sync()) blobs.unlink(blob);
      return known && !is_stopping_;
    });
    if (!listed)
      log::warning("the spool {} was not swept: {}", printable(options.directory), listed.error().message);
  });
}

}  // namespace penstock::spool
