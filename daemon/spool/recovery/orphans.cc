#include "spool/recovery/orphans.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock::spool {
namespace {

Result<bool> is_known_blob(Ledger& ledger, Id blob) {
  return ledger.transact([&](Transaction& tx) { return tx.versions.has_blob(blob); });
}

/// The records of a pack that no version refers to.
struct UnusedRecords {
  std::vector<Packs::Record> orphans;
  std::vector<Packs::Record> outgrown;  ///< Their blobs have moved to files of their own.
};

Result<UnusedRecords> find_unused(Ledger& ledger, const Packs::Index& index) {
  return ledger.transact([&](Transaction& tx) {
    UnusedRecords unused;
    for (const Packs::Record& record : index.records) {
      const std::vector<Version> versions = tx.versions.with_blob(record.blob);
      if (std::ranges::count(versions, record.slot, &Version::slot) == 0)
        (versions.empty() ? unused.orphans : unused.outgrown).push_back(record);
    }
    return unused;
  });
}

class Rescue {
 public:
  Rescue(const Options& options, Ledger& ledger, const Blobs& blobs, Packs& packs)
      : directory_(join_path(options.directory, Blobs::kLostAndFound)),
        ledger_(ledger),
        blobs_(blobs),
        packs_(packs) {}

  Orphans run() {
    note(blobs_.each_on_disk([this](Id blob) {
      note(rescue_blob(blob));
      return true;
    }));
    note(packs_.each_on_disk([this](Id pack) {
      note(rescue_pack(pack));
      return true;
    }));
    if (orphans_.rescued && orphans_.with_data > 0) note(sync_all());
    return orphans_;
  }

 private:
  void note(Result<> result) {
    if (!result) orphans_.rescued = std::move(result);
  }

  /// Counts an orphan, and finds it a free path.
  Result<std::string> place_for(const std::string& name, int64_t written_ns) {
    orphans_.oldest_ns = orphans_.with_data == 0 ? written_ns : std::min(orphans_.oldest_ns, written_ns);
    ++orphans_.with_data;
    TRY(make_directories(directory_, 0700));
    // The ids of a spool that was restored from a copy can repeat.
    std::string target = join_path(directory_, name);
    for (int number = 2; ::access(target.c_str(), F_OK) == 0; ++number)
      target = join_path(directory_, fmt::format("{}.{}", name, number));
    return target;
  }

  Result<> rescue_file(const std::string& name) {
    struct stat status{};
    if (::fstatat(blobs_.directory(), name.c_str(), &status, 0) != 0)
      return fail_errno("cannot examine a file in the spool");
    if (status.st_size == 0) {
      blobs_.unlink_file(name);
      return {};
    }
    const std::string target = TRY(place_for(name, to_ns(status.st_mtim)));
    if (::renameat(blobs_.directory(), name.c_str(), AT_FDCWD, target.c_str()) != 0)
      return fail_errno("cannot move a file to {}", printable(directory_));
    return {};
  }

  Result<> rescue_blob(Id blob) {
    orphans_.highest = std::max(orphans_.highest, blob);
    if (TRY(is_known_blob(ledger_, blob))) return {};
    return rescue_file(Blobs::name_of(blob));
  }

  Result<> rescue_pack(Id pack) {
    orphans_.highest = std::max(orphans_.highest, pack);
    const Packs::Index index = TRY(packs_.read_index(pack));
    if (!index.is_valid) return rescue_file(Packs::name_of(pack));
    UnusedRecords unused = TRY(find_unused(ledger_, index));
    // Pack by pack, since the disk may have no room for a copy of them all.
    std::vector<Packs::Record> saved = std::move(unused.outgrown);
    Result<> copied;
    for (const Packs::Record& record : unused.orphans) {
      copied = copy_out(record, index.made_ns);
      if (!copied) break;
      saved.push_back(record);
    }
    if (saved.empty() && !index.records.empty()) return copied;
    if (orphans_.with_data > 0) TRY(sync_all());
    packs_.release(pack, std::move(saved));
    return copied;
  }

  /// As much as there is of it.
  Result<> copy_out(const Packs::Record& record, int64_t written_ns) {
    std::vector<std::byte> data(std::min(record.size_bytes, Packs::kMostBlobBytes));
    const ssize_t count =
        ::pread(TRY(packs_.open(record.slot.pack))->get(), data.data(), data.size(), record.slot.offset);
    if (count < 0) return fail_errno("cannot read a pack in the spool");
    if (count == 0) return {};
    const std::string path = TRY(place_for(Blobs::name_of(record.blob), written_ns));
    const Fd copy = TRY(open_path(path, O_WRONLY | O_CREAT | O_EXCL, 0600));
    Result<> done = write_at(copy.get(), Bytes(data).first(count), 0);
    const std::array times = {to_timespec(written_ns), to_timespec(written_ns)};
    ::futimens(copy.get(), times.data());
    if (done) done = sync_fd(copy.get());
    if (!done) ::unlink(path.c_str());
    return done;
  }

  Result<> sync_all() const {
    TRY(sync_fd(TRY(open_path(directory_, O_RDONLY | O_DIRECTORY)).get()));
    return sync_fd(blobs_.directory());
  }

  const std::string directory_;
  Ledger& ledger_;
  const Blobs& blobs_;
  Packs& packs_;
  Orphans orphans_;
};

}  // namespace

Orphans rescue_orphans(const Options& options, Ledger& ledger, const Blobs& blobs, Packs& packs) {
  return Rescue(options, ledger, blobs, packs).run();
}

OrphanSweeper::OrphanSweeper(const Options& options, Ledger& ledger, const Blobs& blobs, Packs& packs)
    : ledger_(ledger),
      blobs_(blobs),
      packs_(packs),
      executor_(ledger.runtime().make_executor("spool-sweep", 1)) {
  executor_->submit([this, &options] {
    Result<> swept;
    const auto visit = [&](auto sweep) {
      return [&, sweep](Id id) {
        Result<> done = ledger_.ids().is_from_earlier_run(id) ? std::invoke(sweep, this, id) : Result<>();
        // A pack that has just gone needs no sweeping.
        if (!done && done.error().code != ENOENT) swept = std::move(done);
        return swept && !is_stopping_;
      };
    };
    Result<> listed = blobs_.each_on_disk(visit(&OrphanSweeper::sweep_blob));
    if (listed) listed = packs_.each_on_disk(visit(&OrphanSweeper::sweep_pack));
    if (const Result<>& failure = listed ? swept : listed; !failure)
      log::warning("the spool {} was not swept: {}", printable(options.directory), failure.error().message);
  });
}

// A blob may have become garbage in this run, so the usual rule holds: the ledger is synced first.

Result<> OrphanSweeper::sweep_blob(Id blob) {
  if (TRY(is_known_blob(ledger_, blob))) return {};
  TRY(ledger_.sync());
  blobs_.unlink(blob);
  return {};
}

Result<> OrphanSweeper::sweep_pack(Id pack) {
  const Packs::Index index = TRY(packs_.read_index(pack));
  auto [unused, outgrown] = TRY(find_unused(ledger_, index));
  unused.insert(unused.end(), outgrown.begin(), outgrown.end());
  if (unused.empty() && !index.records.empty()) return {};
  TRY(ledger_.sync());
  packs_.release(pack, std::move(unused));
  return {};
}

}  // namespace penstock::spool
