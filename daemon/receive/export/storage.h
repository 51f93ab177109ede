#pragma once

// Tells whether two receivers would put a sender's files in the same place. These calls block.

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_binding.h"
#include "receive/export/guard.h"
#include "wire/messages.h"

namespace penstock::receive {

/// The directory that decides where the files below a subdirectory go: the export's root, or else the last
/// mount point on the way. Unlike the subdirectory itself, no sender makes or removes it.
struct Anchor {
  static Anchor find(Directory root, std::string_view subdirectory);

  Directory directory;
  uint64_t depth = 0;  ///< Below the root.
};

/// See wire::Welcome. Across nodes nothing that a copy would lack can be relied on, so it differs there.
Result<std::string> derive_storage_id(const Anchor& anchor, const std::string& export_path);

/// A witness is a guard in the anchor, under a visitor's writer id.
Result<Guard> keep_witness(const ExportBinding& binding, std::atomic<bool>& complained);

/// Fails with EXDEV unless the witness that the request names is here.
Result<> find_witness(const ExportBinding& binding, const wire::Request& request);

}  // namespace penstock::receive
