#pragma once

// From received bytes to a durable file. These calls block.

#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/result.h"
#include "receive/export/export_binding.h"
#include "receive/export/group_sync.h"
#include "receive/export/temporary.h"
#include "wire/messages.h"

namespace penstock::receive {

/// A file on its way to being published.
struct PendingCommit {
  wire::Request request;  ///< With its digest and, once it is verified, its sums.
  Instant received_at;    ///< When its last byte was known to be here.
  std::optional<Temporary> temporary;
  Result<> result;
  bool maybe_done = false;  ///< In spite of an error.
  bool mismatch = false;    ///< Why `result` is an error: the content does not have its digest.
};

/// Small files of one user, which one thread takes through each step together. They share their directory
/// walks and syncs.
struct FileBatch {
  std::vector<PendingCommit> files;
  std::optional<GroupSync> group_sync;  ///< If one can stand in for the syncs of these files.
  bool is_synced = false;  ///< Those that have not failed have their attributes, and are durable.
};

/// Compares what was received with the request's size and with `digest`.
Result<> verify(PendingCommit& file, const Checksum& received, const Digest& digest);

/// Syncs the temporary `fd` and compares what the disk then holds, as verify() does. Returns what it found.
Result<Checksum> read_back(const ExportBinding& binding, PendingCommit& file, int fd);

/// Verifies files whose content is in `payload` and writes them to temporaries. Waits for no sync.
void write_temporaries(const ExportBinding& binding, FileBatch& batch, Bytes payload);

/// Gives the written files their attributes and makes them durable, all with one group sync. Each batch must
/// have one, for the same device. If it fails, so does every file. Then commit() each batch, in either case.
Result<> sync_together(const ExportBinding& binding, std::span<FileBatch> batches);

/// Publishes the written files that have not failed. Afterwards each is durable under its name, or has an
/// error and the destination is unchanged or holds the whole file. No temporary is left.
void commit(const ExportBinding& binding, FileBatch& batch);

/// The same for a file that is verified, and has been read back if the export asks for that.
void commit_verified(const ExportBinding& binding, PendingCommit& file);

}  // namespace penstock::receive
