#include "receive/export/commit.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/attributes.h"
#include "base/crash_point.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/file_hasher.h"
#include "base/log.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "disk/reread.h"
#include "receive/export/commit_log.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/export_binding.h"
#include "receive/export/permissions.h"
#include "receive/export/temporary.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

/// Takes every file that has not failed through one step, so that the disk sees each kind of work together.
template <class Step>
void each(std::span<PendingCommit> files, const Step& step) {
  for (PendingCommit& file : files) {
    if (file.result) file.result = step(file);
  }
}

/// The same for a step that is needed once for each directory.
template <class Step>
void each_directory(std::span<PendingCommit> files, const Step& step) {
  std::map<const Directory*, Result<>> results;
  each(files, [&](const PendingCommit& file) {
    const auto [known, is_new] = results.try_emplace(file.temporary->directory().get());
    if (is_new) known->second = step(*known->first);
    return known->second;
  });
}

Result<> verify_bytes(PendingCommit& file, Bytes content) {
  FileHasher hasher;
  hasher.write(0, content);
  return verify(file, TRY(hasher.finish(-1)));
}

void publish(const ExportBinding& binding, std::span<PendingCommit> files) {
  const Result<ExportAccess> access = ExportAccess::begin(binding, files.front().request.user);
  if (!access) each(files, [&](const PendingCommit&) -> Result<> { return fail(access.error()); });

  each(files, [&](PendingCommit& file) {
    return set_up_file(*access, file.request, *file.temporary->directory(), file.temporary->fd());
  });
  crash_point("receive.verified");
  each(files, [](PendingCommit& file) { return file.temporary->sync(); });  // Never retried.
  crash_point("receive.synced");
  each_directory(files, [&](const Directory& directory) { return access->sync_ancestors(directory); });
  each(files, [&](PendingCommit& file) {
    Result<> published = file.temporary->publish(*access, file.request);
    file.maybe_done = access->take_effect();
    return published;
  });
  crash_point("receive.renamed");
  each_directory(files, [&](const Directory& directory) { return binding.syncs.join(directory); });
  crash_point("receive.committed");

  for (PendingCommit& file : files) {
    if (file.temporary && !file.result) file.temporary->discard();
    file.temporary.reset();
  }
}

}  // namespace

Result<> verify(PendingCommit& file, const Checksum& received) {
  file.mismatch = received.size_bytes != file.request.size_bytes || received.digest() != file.request.digest;
  if (!file.mismatch) return {};
  return fail(EBADMSG,
              "what arrived does not match its digest. Check the memory and the network of both nodes.");
}

Result<Checksum> read_back(const ExportBinding& binding, PendingCommit& file, int fd) {
  // One byte too many shows that it has grown.
  const uint64_t size_bytes = std::min<uint64_t>(TRY(examine(fd)).st_size, file.request.size_bytes + 1);
  Checksum stored = TRY(disk::reread_from_disk(fd, size_bytes, binding.cancelled));
  if (verify(file, stored)) return stored;
  file.result = fail(EBADMSG,
                     "it arrived whole, but was read back with other content. Check the receiver's disk, and "
                     "that no other program writes to its temporaries.");
  log::warning("{}: {}", printable(join_path(binding.options.path, file.request.path)),
               file.result.error().message);
  return stored;
}

void write_temporaries(const ExportBinding& binding, std::span<PendingCommit> files, Bytes payload) {
  const Result<ExportAccess> access = ExportAccess::begin(binding, files.front().request.user);
  std::map<std::pair<std::string_view, std::vector<DirectoryOwner>>, std::shared_ptr<const Directory>>
      directories;
  each(files, [&](PendingCommit& file) -> Result<> {
    if (!access) return fail(access.error());
    const Bytes content = payload.subspan(file.request.offset, file.request.size_bytes);
    TRY(verify_bytes(file, content));
    const std::string_view parent = parent_of(file.request.path);
    std::shared_ptr<const Directory>& directory =
        directories[{parent, file.request.provenance.directory_owners}];
    if (!directory) directory = std::make_shared<Directory>(TRY(access->make(parent, file.request)));
    file.temporary = TRY(Temporary::create(*access, directory, file.request.version));
    TRY(write_at(file.temporary->fd(), content, 0));
    crash_point("receive.written");
    return {};
  });
}

void commit(const ExportBinding& binding, std::span<PendingCommit> files) {
  // With the data of all on its way, the first sync takes the others along.
  if (files.size() > 1) {
    each(files, [](const PendingCommit& file) -> Result<> {
      ::sync_file_range(file.temporary->fd(), 0, 0, SYNC_FILE_RANGE_WRITE);
      return {};
    });
  }
  if (binding.options.read_back) {
    each(files, [&](PendingCommit& file) -> Result<> {
      TRY(read_back(binding, file, file.temporary->fd()));
      return file.result;
    });
  }
  commit_verified(binding, files);
}

void commit_verified(const ExportBinding& binding, std::span<PendingCommit> files) {
  publish(binding, files);

  std::vector<const wire::Request*> published;
  for (const PendingCommit& file : files) {
    if (file.result) published.push_back(&file.request);
  }
  const Result<> logged = log_commits(binding, published);
  each(files, [&](const PendingCommit&) -> const Result<>& { return logged; });
}

}  // namespace penstock::receive
