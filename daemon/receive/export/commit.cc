#include "receive/export/commit.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "base/attributes.h"
#include "base/crash_point.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/file_hasher.h"
#include "base/log.h"
#include "base/name_sync.h"
#include "base/path.h"
#include "base/result.h"
#include "base/summer.h"
#include "base/text.h"
#include "disk/reread.h"
#include "receive/export/commit_log.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/export_binding.h"
#include "receive/export/group_sync.h"
#include "receive/export/inode_lock.h"
#include "receive/export/lenders.h"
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

/// A directory with the rights by which a request may use it.
using DirectoryUse = std::tuple<FileId, const std::string&, const std::vector<DirectoryOwner>&>;

/// The same for a step that is needed once for each directory.
template <class Step>
void each_directory(std::span<PendingCommit> files, const Step& step) {
  std::map<DirectoryUse, Result<>> results;
  each(files, [&](const PendingCommit& file) {
    const Directory& directory = *file.temporary->directory();
    const auto [known, is_new] = results.try_emplace(
        DirectoryUse(directory.id(), directory.path(), file.request.provenance.directory_owners));
    if (is_new) known->second = step(directory);
    return known->second;
  });
}

void fail_all(std::span<PendingCommit> files, const Error& cause) {
  each(files, [&](const PendingCommit&) -> Result<> { return fail(cause); });
}

/// Calls `work` as the user of the files, or fails them.
template <class Work>
void with_access(const ExportBinding& binding, std::span<PendingCommit> files, const Work& work) {
  const Result<ExportAccess> access = ExportAccess::begin(binding, files.front().request.user);
  if (!access) {
    fail_all(files, access.error());
    return;
  }
  work(*access);
}

Bytes content_of(const PendingCommit& file, Bytes payload) {
  return payload.subspan(file.request.offset, file.request.size_bytes);
}

Result<> verify_bytes(PendingCommit& file, Bytes content) {
  FileHasher hasher;
  hasher.write(0, content);
  std::vector<Summer> summers = TRY(make_summers(file.request.wanted_sums));
  for (Summer& summer : summers) summer.feed(0, content);
  file.request.sums = sums_of(summers);
  return verify(file, TRY(hasher.finish(-1)), *file.request.digest);
}

void create_temporaries(const ExportAccess& access, std::span<PendingCommit> files) {
  std::map<std::pair<std::string_view, std::vector<DirectoryOwner>>, std::shared_ptr<const Directory>>
      directories;
  // The kernel makes the files of one directory in turn, and threads that meet there spin. Here they sleep.
  std::optional<InodeLock> lock;
  const Directory* locked = nullptr;
  each(files, [&](PendingCommit& file) -> Result<> {
    const std::string_view parent = parent_of(file.request.path);
    std::shared_ptr<const Directory>& directory =
        directories[{parent, file.request.provenance.directory_owners}];
    if (!directory || directory.get() != locked) {
      lock.reset();
      locked = nullptr;
      if (!directory) directory = std::make_shared<Directory>(TRY(access.make(parent, file.request)));
      lock.emplace(directory->id());
      locked = directory.get();
    }
    file.temporary = TRY(Temporary::create(access, directory, file.request.version));
    return {};
  });
}

/// Nothing unless one group sync reaches all the temporaries: another file system may be mounted in an
/// export.
std::optional<GroupSync> open_group_sync(std::span<const PendingCommit> files) {
  const Directory* first = nullptr;
  for (const PendingCommit& file : files) {
    if (!file.temporary) continue;
    const Directory& directory = *file.temporary->directory();
    if (first == nullptr) first = &directory;
    if (directory.id().device != first->id().device) return std::nullopt;
  }
  if (first == nullptr) return std::nullopt;
  return GroupSync::open(*first);
}

void set_attributes(const ExportAccess& access, std::span<PendingCommit> files) {
  NewFileAttributes attributes(access);
  each(files, [&](PendingCommit& file) {
    return attributes.set(file.request, *file.temporary->directory(), file.temporary->fd());
  });
  crash_point("receive.verified");
}

void sync_each(const ExportAccess& access, std::span<PendingCommit> files) {
  set_attributes(access, files);
  each(files, [](PendingCommit& file) { return file.temporary->sync(); });  // Never retried.
}

/// Gives durable files their names, durably.
void publish(const ExportAccess& access, std::span<PendingCommit> files) {
  crash_point("receive.synced");
  each_directory(files, [&](const Directory& directory) { return access.sync_ancestors(directory); });
  each(files, [&](PendingCommit& file) {
    Result<> published = file.temporary->publish(access, file.request);
    file.maybe_done = access.take_effect();
    return published;
  });
  crash_point("receive.renamed");
  each_directory(files, [&](const Directory& directory) { return access.binding().syncs.join(directory); });
  std::map<FileId, bool> needs_file_sync;
  each(files, [&](PendingCommit& file) -> Result<> {
    const Directory& directory = *file.temporary->directory();
    const auto [known, is_new] = needs_file_sync.try_emplace(directory.id());
    if (is_new) known->second = names_need_file_sync(directory.fd());
    if (known->second) TRY(file.temporary->sync_name());
    return file.temporary->close();
  });
  crash_point("receive.committed");
}

void release_temporaries(std::span<PendingCommit> files) {
  for (PendingCommit& file : files) {
    if (file.temporary && !file.result) file.temporary->discard();
    file.temporary.reset();
  }
}

void commit_files(const ExportBinding& binding, std::span<PendingCommit> files, bool are_synced) {
  with_access(binding, files, [&](const ExportAccess& access) {
    if (!are_synced) sync_each(access, files);
    publish(access, files);
    release_temporaries(files);  // As their user: a file server may let nobody else remove them.
  });
  release_temporaries(files);

  std::vector<const wire::Request*> published;
  for (const PendingCommit& file : files) {
    if (file.result) published.push_back(&file.request);
  }
  if (const Result<> logged = log_commits(binding, published); !logged) fail_all(files, logged.error());
}

}  // namespace

Result<> verify(PendingCommit& file, const Checksum& received, const Digest& digest) {
  file.mismatch = received.size_bytes != file.request.size_bytes || received.digest() != digest;
  if (!file.mismatch) return {};
  return fail(EBADMSG,
              "what arrived does not match its digest. Check the memory and the network of both nodes.");
}

Result<Checksum> read_back(const ExportBinding& binding, PendingCommit& file, int fd) {
  // One byte too many shows that it has grown.
  const uint64_t size_bytes = std::min<uint64_t>(TRY(examine(fd)).st_size, file.request.size_bytes + 1);
  Checksum stored = TRY(disk::reread_from_disk(fd, size_bytes, binding.cancelled));
  if (verify(file, stored, *file.request.digest)) return stored;
  file.result = fail(EBADMSG,
                     "it arrived whole, but was read back with other content. Check the receiver's disk, and "
                     "that no other program writes to its temporaries.");
  log::warning("{}: {}", printable(join_path(binding.options.path, file.request.path)),
               file.result.error().message);
  return stored;
}

void write_temporaries(const ExportBinding& binding, FileBatch& batch, Bytes payload) {
  with_access(binding, batch.files, [&](const ExportAccess& access) {
    each(batch.files, [&](PendingCommit& file) { return verify_bytes(file, content_of(file, payload)); });
    create_temporaries(access, batch.files);
    // Reading a file back syncs it anyway.
    if (!binding.options.read_back) batch.group_sync = open_group_sync(batch.files);
    each(batch.files, [&](const PendingCommit& file) -> Result<> {
      TRY(write_at(file.temporary->fd(), content_of(file, payload), 0));
      crash_point("receive.written");
      return {};
    });
  });
}

Result<> sync_together(const ExportBinding& binding, std::span<FileBatch> batches) {
  GroupSync* oldest = &*batches.front().group_sync;
  for (FileBatch& batch : batches) {
    if (batch.group_sync->is_older_than(*oldest)) oldest = &*batch.group_sync;
    with_access(binding, batch.files,
                [&](const ExportAccess& access) { set_attributes(access, batch.files); });
  }
  Result<> synced = std::move(*oldest).sync();  // Never retried.
  for (FileBatch& batch : batches) {
    if (!synced) fail_all(batch.files, synced.error());
    batch.group_sync.reset();
    batch.is_synced = true;
  }
  return synced;
}

void commit(const ExportBinding& binding, FileBatch& batch) {
  // With the data of all on its way, the first sync takes the others along.
  if (!batch.is_synced && batch.files.size() > 1) {
    each(batch.files, [](const PendingCommit& file) -> Result<> {
      ::sync_file_range(file.temporary->fd(), 0, 0, SYNC_FILE_RANGE_WRITE);
      return {};
    });
  }
  if (binding.options.read_back) {
    each(batch.files, [&](PendingCommit& file) -> Result<> {
      TRY(read_back(binding, file, file.temporary->fd()));
      return file.result;
    });
  }
  commit_files(binding, batch.files, batch.is_synced);
}

void commit_verified(const ExportBinding& binding, PendingCommit& file) {
  commit_files(binding, {&file, 1}, false);
}

}  // namespace penstock::receive
