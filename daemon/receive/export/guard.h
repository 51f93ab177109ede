#pragma once

// A file can be fenced by removing its temporary. A change that has none, such as a rename, leaves a locked,
// empty file in the export's root instead while it is under way. These calls block, and must be made as the
// daemon's own user.

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_binding.h"

namespace penstock::receive {

/// `writer_id` is in hexadecimal.
std::string guard_name(std::string_view writer_id, uint64_t version);
bool is_guard_name(std::string_view name);

/// Tells other receivers that this one may be about to make a change. Destroying it removes the file, and
/// so blocks as well.
class Guard {
 public:
  /// Guards nothing.
  Guard() = default;
  Guard(Guard&& other) noexcept = default;
  Guard& operator=(Guard&& other) = delete;
  ~Guard();

  /// Where the root takes no file or no lock, the result guards nothing, because a removal must work on a
  /// full disk. That is logged unless `complained` is set, and sets it.
  static Result<Guard> take(const ExportBinding& binding, uint64_t version, std::atomic<bool>& complained);
  /// The same in another directory than the root.
  static Result<Guard> take(const ExportBinding& binding, Directory directory, uint64_t version,
                            std::atomic<bool>& complained);

 private:
  Result<> lock();

  const ExportBinding* binding_ = nullptr;
  std::optional<Directory> directory_;
  std::string name_;
  Fd file_;
};

/// Removes a guard unless somebody holds it. Returns whether it is gone.
Result<bool> remove_idle_guard(const Entry& guard);

/// The same for every guard in an export's root.
Result<> remove_idle_guards(const Directory& root, const std::atomic<bool>& cancelled);

}  // namespace penstock::receive
