#include "spool/recovery/orphans.h"

#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock::spool {
namespace {

Result<bool> is_known_blob(Core& core, Id blob) {
  return core.transact([&]() -> Result<bool> { return core.rows.has_blob(blob); });
}

Result<> move_blob(const BlobStore& store, Id blob, const std::string& directory) {
  TRY(make_directories(directory, 0700));
  const std::string name = BlobStore::name_of_blob(blob);
  // The ids of a spool that was restored from a copy can repeat.
  std::string target = join_path(directory, name);
  for (int number = 2; ::access(target.c_str(), F_OK) == 0; ++number)
    target = join_path(directory, fmt::format("{}.{}", name, number));
  if (::renameat(store.directory(), name.c_str(), AT_FDCWD, target.c_str()) != 0)
    return fail_errno("cannot move a file to {}", printable(directory));
  return {};
}

Result<> rescue_if_orphan(Core& core, Id blob, const std::string& directory, Orphans& orphans) {
  if (TRY(is_known_blob(core, blob))) return {};
  struct stat status{};
  if (::fstatat(core.store.directory(), BlobStore::name_of_blob(blob).c_str(), &status, 0) != 0)
    return fail_errno("cannot examine a file in the spool");
  if (status.st_size == 0) {
    core.store.unlink_blob(blob);
    return {};
  }
  const int64_t written_ns = to_ns(status.st_mtim);
  orphans.oldest_ns = orphans.with_data == 0 ? written_ns : std::min(orphans.oldest_ns, written_ns);
  ++orphans.with_data;
  return move_blob(core.store, blob, directory);
}

Result<> sync_moves(const BlobStore& store, const std::string& directory) {
  TRY(sync_fd(TRY(open_path(directory, O_RDONLY | O_DIRECTORY)).get()));
  return sync_fd(store.directory());
}

}  // namespace

Orphans rescue_orphans(Core& core) {
  const std::string directory = join_path(core.options.directory, kLostAndFound);
  Orphans orphans;
  const Result<> listed = core.store.each_blob_on_disk([&](Id blob) {
    orphans.highest = std::max(orphans.highest, blob);
    if (Result<> done = rescue_if_orphan(core, blob, directory, orphans); !done) orphans.rescued = done;
    return true;
  });
  if (!listed) orphans.rescued = listed;
  if (orphans.rescued && orphans.with_data > 0) orphans.rescued = sync_moves(core.store, directory);
  return orphans;
}

void sweep_orphans(Core& core, const std::stop_token& stop) {
  const Result<> listed = core.store.each_blob_on_disk([&](Id blob) {
    if (!core.ledger->is_from_earlier_run(blob)) return true;
    const Result<bool> known = is_known_blob(core, blob);
    // It may have become garbage in this run, so the usual rule holds.
    if (known && !*known && core.ledger->sync()) core.store.unlink_blob(blob);
    return known && !stop.stop_requested();
  });
  if (!listed)
    log::warning("the spool {} was not swept: {}", printable(core.options.directory), listed.error().message);
}

}  // namespace penstock::spool
