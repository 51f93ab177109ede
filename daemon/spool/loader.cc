#include "spool/loader.h"

#include <unistd.h>

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "spool/outcomes.h"
#include "spool/space.h"

namespace penstock::spool {
namespace {

Result<> ask_destination(Core& core, Call& call, const Version& version,
                         const std::shared_ptr<Errand>& errand) {
  const uint64_t retry = ++core.traffic.retries;
  core.notify_sender();
  TRY(core.transact([&]() -> Result<> {
    const std::vector<Name> names = core.rows.names_of(version.node);
    const auto name =
        std::ranges::find_if(names, [](const Name& n) { return n.announced && !n.needs_content; });
    if (name == names.end()) return fail(ESTALE, "it has been removed");
    Step step = core.planner.step_for(OperationKind::fetch, *name, core.rows.get<Node>(version.node));
    step.lane = Lane::fetch;
    start_errand(core, step, errand);
    return {};
  }));
  const Result<> waited = core.await(call, [&]() -> Result<bool> {
    const std::optional<Step> step = core.rows.find<Step>(errand->step);
    if (!step) return errand->outcome.has_value();
    if (core.traffic.refused_since(retry)) return fail(EIO, "{}", core.traffic.peer_cause);
    if (step->gate != 0 && core.traffic.paused) {
      return fail(EIO, "a change to its path is waiting while sending is paused. Run `penstock resume`.");
    }
    if (const std::optional<Step> blocker = lasting_blocker(core, *step)) {
      return fail(EIO, "a change to its path is blocked: {}", blocker->error.message);
    }
    return false;
  });
  if (!waited) {
    TRY(core.transact([&] { abandon_errand(core, errand->step); }));
    return fail(waited.error().code == EINTR ? EINTR : EIO, "{}", waited.error().message);
  }
  const Outcome& outcome = *errand->outcome;
  if (outcome.kind != Outcome::Kind::done) {
    const int code = outcome.error.code;
    return fail(code == ESTALE || code == EACCES || code == EPERM || code == ENOSPC ? code : EIO, "{}",
                outcome.error.message);
  }
  if (!outcome.checksum || outcome.checksum->digest() != version.digest) {
    return fail(ESTALE, "the destination no longer has what was delivered");
  }
  return {};
}

Result<std::shared_ptr<const Fd>> fetch_into(Core& core, Call& call, Version version, Id blob,
                                             uint64_t& taken_bytes) {
  const auto errand = std::make_shared<Errand>();
  auto data = errand->content.data = std::make_shared<const Fd>(TRY(core.store.create_blob(blob)));
  if (::ftruncate(data->get(), static_cast<off_t>(version.size_bytes)) != 0) {
    return fail_errno("cannot make a file in the spool");
  }
  TRY(ask_destination(core, call, version, errand));
  taken_bytes = Store::measure(data->get());
  TRY(core.transact([&] {
    version = core.rows.get<Version>(version.id);
    version.blob = blob;
    version.blob_bytes = taken_bytes;
    core.rows.update(version);
    core.store.keep_copy(version);
  }));
  return data;
}

Result<std::shared_ptr<const Fd>> fetch(Core& core, Call& call, const Version& version) {
  // The destination may have filled holes in.
  const uint64_t reserved_bytes = TRY(core.transact(
      [&]() -> Result<uint64_t> { return Store::most_bytes_for(core.rows.checksum_of(version)); }));
  TRY(reserve_space(core, call, reserved_bytes));
  const Id blob = core.ledger->next_id();
  uint64_t taken_bytes = 0;
  Result<std::shared_ptr<const Fd>> data = fetch_into(core, call, version, blob, taken_bytes);
  if (!data) core.store.unlink_blob(blob);
  settle_space(core, reserved_bytes, data ? taken_bytes : 0);
  return data;
}

Result<std::shared_ptr<const Fd>> open_local(Core& core, Call& call, const Version& version) {
  Result<Fd> data = core.store.open_blob(version.blob, O_RDWR);
  Result<> intact = data ? Result<>() : fail(data.error());
  if (!data && data.error().code != ENOENT) return fail(data.error());
  if (data && version.digest && core.ledger->is_from_earlier_run(version.id)) {
    call.step_aside();
    const Result<Checksum> found = checksum_file(data->get(), version.size_bytes);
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
  if (file.data) return {};
  std::string path;
  const Version version = TRY(core.transact([&]() -> Result<Version> {
    const auto node = core.rows.get<Node>(file.node);
    path = core.tree.any_path_of(node.id).value_or("a removed file");
    return core.rows.get<Version>(node.draft != 0 ? node.draft : node.sealed);
  }));
  Result<std::shared_ptr<const Fd>> data = version.status == VersionStatus::lost
                                               ? fail(EIO, "{}", version.cause)
                                           : version.blob != 0 ? open_local(core, call, version)
                                                               : fetch(core, call, version);
  if (!data) {
    log::warning("cannot read {}: {}", printable(path), data.error().message);
    return fail(data.error());
  }
  file.data = std::move(*data);
  file.data_bytes = version.size_bytes;
  return {};
}

}  // namespace penstock::spool
