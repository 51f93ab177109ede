#include "spool/content/loader.h"

#include <string>
#include <vector>

#include "base/file_hasher.h"
#include "base/log.h"
#include "base/memory_file.h"
#include "base/text.h"
#include "spool/names/hidden_names.h"
#include "spool/store/versions.h"

namespace penstock::spool {

Result<> Loader::load(Call& call, const LockedContent& locked) {
  FileContent& content = *locked;
  if (content.data || content.delivered) return {};
  std::string path;
  std::optional<Checksum> delivered;
  uint64_t away_until = 0;
  const Version version = TRY(ledger_.transact([&](Transaction& tx) {
    const Node node = tx.nodes.get(locked.file().node);
    path = shown_path(tx, tree_.any_path_of(tx, node.id).value_or("a removed file"));
    Version shown = tx.versions.get(node.shown());
    if (shown.blob == 0) delivered = tx.versions.checksum_of(shown);
    if (shown.is_partial) away_until = tx.away.end_of(shown.id);
    return shown;
  }));
  Result<Fd> data;
  if (version.status == VersionStatus::lost) {
    data = fail(EIO, "{}", version.cause);
  } else if (!delivered) {
    data = open_checked(call, version);
  } else if (version.is_unread()) {
    data = fail(EIO, "it was found at the destination, and can be read only with view = \"destination\"");
  } else if (delivered->digest() != version.digest) {
    data = fail(EIO, "its block digests in the ledger are damaged");
  }
  if (!data) {
    log::warning("cannot read {}: {}", printable(path), data.error().message);
    return fail(data.error());
  }
  // The copy in memory was only for the checks. A slot is not freed while its file is loaded.
  if (!delivered)
    content.data =
        version.slot ? TRY(packs_.open(version.slot.pack)) : std::make_shared<const Fd>(std::move(*data));
  content.borrowed_at.reset();
  if (!delivered && (version.slot || version.size_bytes == 0)) content.borrowed_at = version.slot.offset;
  content.delivered = std::move(delivered);
  content.data_bytes = version.size_bytes;
  content.away_until = away_until;
  return {};
}

Result<Checksum> Loader::checksum_of(int fd, Id version, uint64_t size_bytes) {
  Checksum content = TRY(checksum_file(fd, size_bytes));
  content.replace(TRY(ledger_.transact([&](Transaction& tx) {
    const Version stored = tx.versions.get(version);
    std::vector<Block> away = blocks_of(Versions::away_of(tx, stored));
    std::erase_if(away, [&](const Block& block) { return stored.has_joint_in(block); });
    return away;
  })));
  return content;
}

Result<> Loader::empty_joint(int fd, const Version& version) {
  return write_at(fd, std::vector<std::byte>(version.before_joint().length), version.before_joint().offset);
}

Result<Fd> Loader::open_blob(const Version& version) {
  if (version.size_bytes == 0) return copy_to_memory(-1, {});
  if (!version.slot) return blobs_.open(version.blob, O_RDWR);
  return copy_to_memory(TRY(packs_.open(version.slot.pack))->get(),
                        {version.slot.offset, version.size_bytes});
}

Result<Fd> Loader::open_checked(Call& call, const Version& version) {
  Result<Fd> data = open_blob(version);
  Result<> intact = data ? Result<>() : fail(data.error());
  if (!data && data.error().code != ENOENT && data.error().code != ENODATA) return fail(data.error());
  const bool is_old = data && ledger_.ids().is_from_earlier_run(version.id);
  // The daemon may have died while it filled the joint.
  if (is_old) TRY(empty_joint(data->get(), version));
  if (is_old && version.digest) {
    call.step_aside();
    const Result<Checksum> found = checksum_of(data->get(), version.id, version.size_bytes);
    if (!found && is_shortage(found.error().code)) return fail(found.error());
    if (!found || found->digest() != version.digest)
      intact = found ? fail(EBADMSG, "it differs from its digest") : fail(found.error());
  }
  if (intact) return data;
  TRY(ledger_.transact([&](Transaction& tx) {
    if (tx.versions.has(version.id)) disposal_.declare_lost(tx, version.id, intact.error());
  }));
  return fail(EIO, "{}", intact.error().message);
}

}  // namespace penstock::spool
