#pragma once

#include <unistd.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/result.h"
#include "cluster.h"
#include "spool/api/admin.h"
#include "spool/api/file_system.h"
#include "spool/api/types.h"

namespace penstock::simulation {

/// Runs a call that may need the destination until it succeeds.
using Insist = std::function<void(const std::function<Result<>()>&)>;

/// The spool by path, driven as the kernel would drive it. While a call is parked, the cluster runs.
class Mount {
 public:
  explicit Mount(Cluster& cluster) : cluster_(cluster) {}

  Result<spool::NodeStat> stat(std::string_view path);
  /// `flags` are those of open(2).
  Result<spool::Handle*> open(std::string_view path, int flags);
  Result<spool::Handle*> open(spool::Id node, int flags);
  Result<> write(spool::Handle& handle, uint64_t offset, std::string_view data, bool appends);
  Result<> truncate(spool::Id node, spool::Handle* handle, uint64_t size_bytes);
  Result<> sync(spool::Handle& handle);
  Result<> close(spool::Handle* handle, const spool::Closer& closer = {});
  /// As when the daemon stops under the handle.
  void abandon(spool::Handle* handle);
  /// Less than `range` only at the end of the file.
  Result<std::string> read(spool::Handle& handle, Extent range);
  /// As `penstock ls` shows it.
  spool::FileState state_of(const std::string& path);

  /// A directory, or with `target` a symbolic link.
  Result<> make(std::string_view path, uint32_t mode, std::string_view target = {});
  Result<> link(std::string_view from, std::string_view to);
  Result<> rename(std::string_view from, std::string_view to);
  Result<> remove(std::string_view path);
  Result<> chmod(std::string_view path, uint32_t permissions);

  spool::Admin& admin() { return cluster_.sender().spool().admin(); }
  /// Who makes all calls.
  static spool::Caller caller() { return {.user = {::geteuid(), ::getegid()}}; }

  /// Called while a call is parked, each time before the cluster runs.
  std::function<void()> while_parked;

 private:
  spool::FileSystem& names() { return cluster_.sender().spool().file_system(); }
  spool::Files& files() { return names().files(); }
  Result<spool::Id> parent(std::string_view path);
  /// Repeats `request` until it no longer asks to wait.
  template <class Request>
  auto serve(const Request& request);

  Cluster& cluster_;
};

}  // namespace penstock::simulation
