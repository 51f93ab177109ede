#include "spool/content/fetch_back.h"

#include <unistd.h>

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "spool/content/space.h"
#include "spool/dispatch/outcomes.h"

namespace penstock::spool {

/// One version on its way back from the destination, shared by the calls that wait for it. When the last lets
/// go, which it must do without the spool's lock, all that was not kept is given up.
class Fetch {
 public:
  /// Takes over a reservation.
  Fetch(Core& core, Version version, uint64_t reserved_bytes)
      : core_(core), version_(std::move(version)), reserved_bytes_(reserved_bytes) {}
  Fetch(const Fetch&) = delete;
  Fetch& operator=(const Fetch&) = delete;

  ~Fetch() {
    if (kept_) return;
    // If this cannot be recorded, the step runs to its end and fills a file that has no name.
    std::ignore = core_.transact([&] { abandon_errand(core_, errand_->step); });
    core_.store.unlink_blob(blob_);
    settle_space(core_, reserved_bytes_, 0);
  }

  bool is_bringing(Id version) const { return version == version_.id && !kept_; }

  Result<> start() {
    errand_->content.data = std::make_shared<const Fd>(TRY(core_.store.create_blob(blob_)));
    if (::ftruncate(errand_->content.data->get(), static_cast<off_t>(version_.size_bytes)) != 0) {
      return fail_errno("cannot make a file in the spool");
    }
    retry_ = ++core_.traffic.retries;
    core_.notify_sender();
    return core_.transact([&]() -> Result<> {
      const std::vector<Name> names = core_.rows.names_of(version_.node);
      const auto name =
          std::ranges::find_if(names, [](const Name& n) { return n.announced && !n.needs_content; });
      if (name == names.end()) return fail(ESTALE, "it has been removed");
      Step step = core_.planner.step_for(OperationKind::fetch, *name, core_.rows.get<Node>(version_.node));
      step.lane = Lane::fetch;
      start_errand(core_, step, errand_);
      return {};
    });
  }

  /// Waits for the data, checks it, and makes it the version's blob.
  Result<std::shared_ptr<const Fd>> finish(Call& call) {
    if (const Result<> waited = core_.await(call, [this] { return is_answered(); }); !waited) {
      const int code = waited.error().code;
      return fail(code == EINTR || code == kNotYet ? code : EIO, "{}", waited.error().message);
    }
    TRY(check_answer());
    std::shared_ptr<const Fd> data = errand_->content.data;
    const uint64_t taken_bytes = BlobStore::measure(data->get());
    TRY(core_.transact([&] {
      auto version = core_.rows.get<Version>(version_.id);
      version.blob = blob_;
      version.blob_bytes = taken_bytes;
      core_.rows.update(version);
      core_.store.keep_copy(version);
    }));
    kept_ = true;
    settle_space(core_, reserved_bytes_, taken_bytes);
    return data;
  }

 private:
  Result<bool> is_answered() {
    const std::optional<Step> step = core_.rows.find<Step>(errand_->step);
    if (!step) return errand_->outcome.has_value();
    if (core_.traffic.refused_since(retry_)) return fail(EIO, "{}", core_.traffic.peer_cause);
    if (step->gate != 0 && core_.traffic.paused) {
      return fail(EIO, "a change to its path is waiting while sending is paused. Run `penstock resume`.");
    }
    if (const std::optional<Step> blocker = lasting_blocker(core_, *step)) {
      return fail(EIO, "a change to its path is blocked: {}", blocker->error.message);
    }
    return false;
  }

  Result<> check_answer() const {
    const Outcome& outcome = *errand_->outcome;
    if (outcome.kind != Outcome::Kind::done) {
      const int code = outcome.error.code;
      return fail(code == ESTALE || code == EACCES || code == EPERM || code == ENOSPC ? code : EIO, "{}",
                  outcome.error.message);
    }
    if (!outcome.checksum || outcome.checksum->digest() != version_.digest) {
      return fail(ESTALE, "the destination no longer has what was delivered");
    }
    return {};
  }

  Core& core_;
  const Version version_;
  const uint64_t reserved_bytes_;
  const Id blob_ = core_.ledger->next_id();
  const std::shared_ptr<RemoteCall> errand_ = std::make_shared<RemoteCall>();
  uint64_t retry_ = 0;
  bool kept_ = false;
};

namespace {

Result<std::shared_ptr<const Fd>> fetch(Core& core, Call& call, OpenFile& file, const Version& version) {
  std::shared_ptr<Fetch>& joined = call.bookmark.fetch;
  joined = file.fetch.lock();
  if (!joined || !joined->is_bringing(version.id)) {
    joined.reset();
    // The destination may have filled holes in.
    const uint64_t reserved_bytes = TRY(core.transact(
        [&]() -> Result<uint64_t> { return BlobStore::most_bytes_for(core.rows.checksum_of(version)); }));
    TRY(reserve_space(core, call, reserved_bytes));
    joined = std::make_shared<Fetch>(core, version, reserved_bytes);
    TRY(joined->start());
    file.fetch = joined;
  }
  return joined->finish(call);
}

Result<std::shared_ptr<const Fd>> open_local(Core& core, Call& call, const Version& version) {
  Result<Fd> data = core.store.open_blob(version.blob, O_RDWR);
  Result<> intact = data ? Result<>() : fail(data.error());
  if (!data && data.error().code != ENOENT) return fail(data.error());
  if (data && version.digest && core.ledger->is_from_earlier_run(version.id)) {
    call.step_aside();
    const Result<Checksum> found = checksum_file(data->get(), version.size_bytes);
    if (!found && is_shortage(found.error().code)) return fail(found.error());
    if (!found || found->digest() != version.digest)
      intact = found ? fail(EBADMSG, "it differs from its digest") : fail(found.error());
  }
  if (intact) return std::make_shared<const Fd>(std::move(*data));
  TRY(core.transact([&] {
    if (core.rows.find<Version>(version.id)) declare_lost(core, version.id, intact.error().message);
  }));
  return fail(EIO, "{}", intact.error().message);
}

}  // namespace

Result<> load_content(Core& core, Call& call, OpenFile& file) {
  if (file.data) {
    call.bookmark.fetch.reset();
    return {};
  }
  std::string path;
  const Version version = TRY(core.transact([&]() -> Result<Version> {
    const auto node = core.rows.get<Node>(file.node);
    path = core.tree.any_path_of(node.id).value_or("a removed file");
    return core.rows.get<Version>(node.draft != 0 ? node.draft : node.sealed);
  }));
  Result<std::shared_ptr<const Fd>> data = version.status == VersionStatus::lost
                                               ? fail(EIO, "{}", version.cause)
                                           : version.blob != 0 ? open_local(core, call, version)
                                                               : fetch(core, call, file, version);
  if (must_wait(data)) return fail(data.error());
  call.bookmark.fetch.reset();
  if (!data) {
    if (data.error().code != EINTR) log::warning("cannot read {}: {}", printable(path), data.error().message);
    return fail(data.error());
  }
  file.data = std::move(*data);
  file.data_bytes = version.size_bytes;
  return {};
}

}  // namespace penstock::spool
