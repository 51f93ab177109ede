#pragma once

// A program with system_calls.cc defines fsync() and a few more calls itself, so that a test can watch them,
// fail them or hold them up. Without a Tap they go straight to the kernel, as do the syncs in a receiver's
// state directory.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/file_system_kind.h"

namespace penstock::testing {

/// Thread-safe. At most one exists at a time.
class Tap {
 public:
  /// Runs before each sync, on its thread, with the path of the descriptor. Returns 0 or an errno value.
  using OnSync = std::function<int(const std::string& path)>;

  struct Options {
    OnSync on_sync;
    /// The same for syncfs().
    std::function<int()> on_syncfs;
    /// Runs on the thread of each pwrite(), before that.
    std::function<void()> before_write;
    /// Runs on the thread of each rename, before that returns.
    std::function<void()> after_rename;
    /// What fstatfs() says, in place of the truth.
    std::optional<FileSystemKind> file_system;
    /// Like NFS: no flags for rename, and no fallocate.
    bool plain_file_system = false;
    /// Takes O_DIRECT, and then refuses such a pwrite().
    bool refuses_direct_writes = false;
  };

  Tap() : Tap(Options()) {}
  explicit Tap(Options options);
  Tap(const Tap&) = delete;
  Tap& operator=(const Tap&) = delete;
  ~Tap();

  /// "sync PATH" or "syncfs PATH" for each sync that has succeeded and "rename NEW_NAME" for each rename, in
  /// order; on Lustre also "chmod PATH" for each fchmod(); and "refuse" for each direct write that was
  /// refused.
  std::vector<std::string> calls() const;
};

}  // namespace penstock::testing
