#pragma once

// The spool as the mount sees it. Thread-safe. The kernel has checked permissions and holds the usual locks;
// a node that it remembers but the spool no longer has gives ESTALE, which makes it look the path up again.

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/fd.h"
#include "spool/api/call.h"
#include "spool/api/types.h"

namespace penstock::spool {

struct Handle;

struct NodeStat {
  Id node = 0;
  Attributes attributes;
  int64_t ctime_ns = 0;
  uint32_t links = 0;
  uint64_t size_bytes = 0;
  uint64_t allocated_bytes = 0;
  uint64_t inode = 0;  ///< As programs see it.
};

struct AttributeChange {
  std::optional<uint32_t> permissions;
  std::optional<uint32_t> uid;
  std::optional<uint32_t> gid;
  std::optional<int64_t> atime_ns;
  std::optional<int64_t> mtime_ns;
};

struct DirectoryEntry {
  Id position = 0;  ///< Grows along the listing, and stays valid while entries come and go.
  std::string name;
  uint64_t inode = 0;
  uint32_t mode = 0;
};

/// One opendir(3). Use it from one thread at a time, and destroy it before the spool.
class Listing {
 public:
  virtual ~Listing() = default;
  /// Up to `most` entries after `position`, "." and ".." included; 0 is the start.
  virtual Result<std::vector<DirectoryEntry>> read(Call& call, Id position, size_t most) = 0;
};

struct Usage {
  uint64_t used_bytes = 0;
  uint64_t free_bytes = 0;
};

/// What a close(2) tells about the process that made it.
struct Closer {
  /// If it ended without closing the file itself, and not in success: how.
  std::string ended_badly;
  /// It opened or wrote through this handle, as opposed to merely inheriting it.
  bool involved = false;
  bool opener = false;
};

/// What the spool may ask of the kernel that has it mounted. Thread-safe. Either call can wait for requests
/// to be served, so the caller must hold no lock.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// What processes are seen to have open or to work in. Some processes cannot be seen.
  virtual std::set<std::string> paths_in_use() = 0;

  /// Takes a name out of the kernel's cache. Unless the node is in use, FileSystem::forget() follows.
  virtual void drop_name(Id parent, const std::string& text) = 0;
};

/// Reading and writing regular files.
class Files {
 public:
  virtual ~Files() = default;

  /// `flags` are those of open(2). Each handle must be released.
  virtual Result<Handle*> open(Call& call, Id node, int flags) = 0;
  virtual Result<std::pair<Handle*, NodeStat>> create(Call& call, Id parent, std::string_view text,
                                                      uint32_t permissions, int flags) = 0;

  virtual Result<size_t> read(Call& call, Handle& handle, uint64_t offset, MutableBytes out) = 0;

  /// Calls `accepted` once nothing but the disk can make the write fail, and then writes, so that the program
  /// can go on meanwhile. A failure after that shows at the handle's next call, and holds the file.
  virtual Result<> write(Call& call, Handle& handle, uint64_t offset, Bytes data,
                         const std::function<void()>& accepted) = 0;

  /// For lseek(2): the first stretch from `offset` on that may hold data. If there is none, it is empty and
  /// at the end.
  virtual Result<Extent> find_data(Call& call, Handle& handle, uint64_t offset) = 0;
  /// Without a handle it is a write of its own, sealed at once.
  virtual Result<> truncate(Call& call, Id node, Handle* handle, uint64_t size_bytes) = 0;

  /// fallocate(2). It sets the size and checks that the range could fit, but sets no space aside.
  virtual Result<> allocate(Call& call, Handle& handle, int mode, Extent range) = 0;

  /// One of possibly many close(2) calls on a handle.
  virtual Result<> flush(Call& call, Handle& handle, const Closer& closer) = 0;
  virtual Result<> sync(Call& call, Handle& handle) = 0;

  /// The end of a handle. The last writer's seals the file, unless it is in doubt.
  virtual void release(Call& call, Handle* released) = 0;

  /// The end of a handle that its program has not closed: what it changed is held.
  virtual void abandon(Call& call, Handle* handle, const std::string& reason) = 0;

  /// Lets go of what a call that was parked still has.
  virtual void end_call(Call& call) = 0;
};

/// The tree of names, and attributes.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual Files& files() = 0;
  virtual bool holds_on_failed_exit() const = 0;

  /// `listener` hears of nodes that change other than through the mount. It is called under the spool's lock.
  virtual void on_outside_change(std::function<void(Id)> listener) = 0;

  /// `listener` hears when a parked call may be able to go on. It must not call the spool.
  virtual void on_progress(std::function<void()> listener) = 0;

  /// While there is a kernel, the nodes that it is told of are counted until it forgets them.
  virtual void set_kernel(std::shared_ptr<Kernel> kernel) = 0;
  virtual void forget(Id node, uint64_t lookups) = 0;

  /// For file handles, "." is `parent` itself, whatever its type, and ".." the directory above.
  virtual Result<NodeStat> lookup(Call& call, Id parent, std::string_view name) = 0;
  virtual Result<NodeStat> stat(Call& call, Id node) = 0;
  virtual Result<NodeStat> set_attributes(Call& call, Id id, const AttributeChange& change) = 0;
  virtual Result<std::string> read_link(Call& call, Id node) = 0;
  virtual std::unique_ptr<Listing> list(Id directory) = 0;

  /// A directory, FIFO or socket, or with `target` a symbolic link.
  virtual Result<NodeStat> make(Call& call, Id parent, std::string_view text, uint32_t mode,
                                std::string_view target) = 0;
  virtual Result<NodeStat> link(Call& call, Id id, Id parent, std::string_view text) = 0;
  virtual Result<> remove(Call& call, Id parent, std::string_view text) = 0;
  virtual Result<> rename(Call& call, Id parent, std::string_view text, Id new_parent,
                          std::string_view new_text, bool replace) = 0;

  /// Makes all names and attributes survive a power cut.
  virtual Result<> sync(Call& call) = 0;
  virtual Usage usage() = 0;
};

}  // namespace penstock::spool
