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

struct Core;
struct Handle;
struct OpenFile;

struct NodeStat {
  Id node = 0;
  Attributes attributes;
  int64_t ctime_ns = 0;
  uint32_t links = 0;
  uint64_t size_bytes = 0;
  uint64_t allocated_bytes = 0;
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
  Id node = 0;
  uint32_t mode = 0;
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
  explicit Files(Core& core) : core_(core) {}

  /// `flags` are those of open(2). Each handle must be released.
  Result<Handle*> open(Call& call, Id node, int flags);
  Result<std::pair<Handle*, NodeStat>> create(Call& call, Id parent, std::string_view text,
                                              uint32_t permissions, int flags);

  Result<size_t> read(Call& call, Handle& handle, uint64_t offset, MutableBytes out);

  /// Calls `accepted` once nothing but the disk can make the write fail, and then writes, so that the program
  /// can go on meanwhile. A failure after that shows at the handle's next call, and holds the file.
  Result<> write(Call& call, Handle& handle, uint64_t offset, Bytes data,
                 const std::function<void()>& accepted);

  /// Without a handle it is a write of its own, sealed at once.
  Result<> truncate(Call& call, Id node, Handle* handle, uint64_t size_bytes);

  /// fallocate(2). It sets the size and checks that the range could fit, but sets no space aside.
  Result<> allocate(Call& call, Handle& handle, int mode, Extent range);

  /// One of possibly many close(2) calls on a handle.
  Result<> flush(Call& call, Handle& handle, const Closer& closer);
  Result<> sync(Call& call, Handle& handle);

  /// The end of a handle. The last writer's seals the file, unless it is in doubt.
  void release(Call& call, Handle* released);

  /// The end of a handle that its program has not closed: what it changed is held.
  void abandon(Call& call, Handle* handle, const std::string& reason);

  /// Lets go of what a call that was parked still has.
  void end_call(Call& call);

  /// Seals a held file as it is.
  Result<> vouch_for(Call& call, Id node);

  /// Runs `action` with the content of a regular file in the spool, fetched back if need be.
  Result<> with_content(Call& call, Id node, const std::function<Result<>()>& action);
  /// Like sync(), for a file that need not be open, and without the ledger.
  Result<> sync_content(Call& call, Id node);

 private:
  enum class Access { read, write, seal };

  Result<std::unique_ptr<Handle>> attach(Call& call, Id id, Access access);
  /// The handle that an earlier run of the call left, or a new one.
  Result<std::unique_ptr<Handle>> reattach(Call& call, Id id, Access access);
  void release_or_bookmark(Call& call, Handle* handle, const Result<>& result);
  void release_bookmarked(Call& call);
  Result<> deliver(Call& call, const std::shared_ptr<OpenFile>& file);

  Core& core_;
};

/// The tree of names, and attributes.
class FileSystem {
 public:
  explicit FileSystem(Core& core) : core_(core), files_(core) {}

  Files& files() { return files_; }
  bool holds_on_failed_exit() const;

  /// `listener` hears of nodes that change other than through the mount. It is called under the spool's lock.
  void on_outside_change(std::function<void(Id)> listener);

  /// `listener` hears when a parked call may be able to go on. It must not call the spool.
  void on_progress(std::function<void()> listener);

  /// While there is a kernel, the directories that lookup() and make() return are counted until it forgets
  /// them.
  void set_kernel(std::shared_ptr<Kernel> kernel);
  void forget(Id node, uint64_t lookups);

  Result<NodeStat> lookup(Id parent, std::string_view name);
  Result<NodeStat> status(Id node);
  Result<NodeStat> set_attributes(Id id, const AttributeChange& change);
  Result<std::string> read_link(Id node);
  /// Up to `most` entries after `position`, "." and ".." included; 0 is the start.
  Result<std::vector<DirectoryEntry>> list(Id directory, Id position, size_t most);

  /// A directory, or with `target` a symbolic link.
  Result<NodeStat> make(Call& call, Id parent, std::string_view text, uint32_t mode,
                        std::string_view target = {});
  Result<NodeStat> link(Call& call, Id id, Id parent, std::string_view text);
  Result<> remove(Call& call, Id parent, std::string_view text);
  Result<> rename(Call& call, Id parent, std::string_view text, Id new_parent, std::string_view new_text,
                  bool replace);

  /// Makes all names and attributes survive a power cut.
  Result<> sync(Call& call);
  Usage usage();

 private:
  Result<> rescue(Call& call, Id node);
  Result<> keeping_content_of(Call& call, Id node, const std::function<Result<>()>& action);

  Core& core_;
  Files files_;
};

}  // namespace penstock::spool
