#include "spool/content/loader.h"

#include <string>

#include "base/file_hasher.h"
#include "base/log.h"
#include "base/memory_file.h"
#include "base/text.h"
#include "spool/names/hidden_names.h"

namespace penstock::spool {

Result<> Loader::load(Call& call, const LockedContent& locked) {
  FileContent& content = *locked;
  if (content.data) {
    call.bookmark.fetch.reset();
    return {};
  }
  std::string path;
  const Version version = TRY(ledger_.transact([&](Transaction& tx) {
    const Node node = tx.nodes.get(locked.file().node);
    path = shown_path(tx, tree_.any_path_of(tx, node.id).value_or("a removed file"));
    return tx.versions.get(node.shown());
  }));
  Result<Data> data = fail(EIO, "{}", version.cause);
  if (version.status != VersionStatus::lost && version.blob != 0) data = open_local(call, version);
  if (version.status != VersionStatus::lost && version.blob == 0) data = fetch_back(call, content, version);
  if (must_wait(data)) return fail(data.error());
  call.bookmark.fetch.reset();
  if (!data) {
    if (data.error().code != EINTR) log::warning("cannot read {}: {}", printable(path), data.error().message);
    return fail(data.error());
  }
  // The copy in memory was only for the checks. A slot is not freed while its file is open.
  content.data = version.slot ? TRY(packs_.open(version.slot.pack)) : std::move(*data);
  content.borrowed_at.reset();
  if (version.blob != 0 && (version.slot || version.size_bytes == 0))
    content.borrowed_at = version.slot.offset;
  content.data_bytes = version.size_bytes;
  return {};
}

Result<Fd> Loader::open_blob(const Version& version) {
  if (version.size_bytes == 0) return copy_to_memory(-1, {});
  if (!version.slot) return blobs_.open(version.blob, O_RDWR);
  return copy_to_memory(TRY(packs_.open(version.slot.pack))->get(),
                        {version.slot.offset, version.size_bytes});
}

Result<Loader::Data> Loader::open_local(Call& call, const Version& version) {
  Result<Fd> data = open_blob(version);
  Result<> intact = data ? Result<>() : fail(data.error());
  if (!data && data.error().code != ENOENT && data.error().code != ENODATA) return fail(data.error());
  if (data && version.digest && ledger_.ids().is_from_earlier_run(version.id)) {
    call.step_aside();
    const Result<Checksum> found = checksum_file(data->get(), version.size_bytes);
    if (!found && is_shortage(found.error().code)) return fail(found.error());
    if (!found || found->digest() != version.digest)
      intact = found ? fail(EBADMSG, "it differs from its digest") : fail(found.error());
  }
  if (intact) return std::make_shared<const Fd>(std::move(*data));
  TRY(ledger_.transact([&](Transaction& tx) {
    if (tx.versions.has(version.id)) disposal_.declare_lost(tx, version.id, intact.error().message);
  }));
  return fail(EIO, "{}", intact.error().message);
}

Result<Loader::Data> Loader::fetch_back(Call& call, FileContent& content, const Version& version) {
  std::shared_ptr<Fetch>& joined = call.bookmark.fetch;
  joined = content.fetch.lock();
  if (!joined || !joined->is_bringing(version.id)) {
    joined.reset();
    joined = TRY(Fetch::start(fetch_parts_, call, version));
    content.fetch = joined;
  }
  return joined->finish(call);
}

}  // namespace penstock::spool
