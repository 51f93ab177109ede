#pragma once

#include <unordered_map>

#include "base/thread_pool.h"
#include "spool/api/options.h"
#include "spool/ledger/ledger.h"

namespace penstock::spool {

/// A blob that no version refers to any more.
struct Garbage {
  Id blob = 0;
  uint64_t bytes = 0;
};

/// The store of versions: their blobs on disk, the space that those take, and when they may go.
/// Call it under the spool's lock, except where noted.
class BlobStore {
 public:
  BlobStore(Ledger& ledger, const Options& options, Fd directory);

  // The blobs themselves. These need no lock.
  static std::string name_of_blob(Id blob);
  Result<Fd> create_blob(Id blob) const;
  Result<Fd> open_blob(Id blob, int flags) const;
  void unlink_blob(Id blob) const;
  /// Makes the content and the name of a blob durable.
  Result<> sync_blob(int fd) const;
  /// Calls `visit` for each blob on disk until it returns false.
  Result<> each_blob_on_disk(const std::function<bool(Id)>& visit) const;
  int directory() const { return directory_.get(); }
  /// The space that an open blob takes.
  static uint64_t measure(int fd);

  /// The most that a blob takes whose blocks of zeros are holes.
  static uint64_t most_bytes_for(const Checksum& content) {
    return std::min(round_up(content.size_bytes, kPageBytes), content.blocks.size() * kBlockBytes);
  }

  // Space. Every byte is reserved before it is written, which is what makes the limit hard.
  bool try_reserve(uint64_t bytes);
  /// Corrects a reservation by what was really taken.
  void adjust(uint64_t reserved_bytes, uint64_t taken_bytes) { used_bytes_ += taken_bytes - reserved_bytes; }
  uint64_t used_bytes() const { return used_bytes_; }
  uint64_t free_bytes() const;
  bool is_out_of_inodes() const;

  // While a node is pinned, the spool keeps its copy of a delivered version, and the node though it be
  // removed.
  void pin(Id node) { ++pins_[node]; }
  void unpin(Id node);
  bool is_pinned(Id node) const { return pins_.contains(node); }

  /// Keeps a version that was fetched back for a while, in case it is read again.
  void keep_copy(const Version& version);
  /// Stops keeping the copies that are due up to `until`. Returns their nodes, which need a refresh.
  std::vector<Id> expire_copies(Due until);
  bool keeps_copies() const { return !copies_.empty(); }

  /// In a transaction: drops the versions of a node that neither it nor its steps refer to, and the blobs
  /// that nothing needs. `node` is null once it is gone.
  void tidy(Id id, const Node* node, const std::vector<Step>& steps, bool names_need_content);

  /// In a transaction: the blob becomes garbage unless a version still has it.
  void release(Garbage blob);

  /// Garbage may be deleted only after a ledger sync: until then a power cut can bring its version back.
  std::vector<Garbage> take_garbage() { return std::exchange(garbage_, {}); }
  /// Needs no lock. Returns the bytes, for refund().
  uint64_t delete_garbage(const std::vector<Garbage>& garbage);
  void refund(uint64_t garbage_bytes);
  bool is_freeing() const { return garbage_bytes_ > 0 || reaping_ > 0; }

 private:
  struct Copy {
    Id node = 0;
    Due due = kNotDue;
  };

  Ledger& ledger_;
  Rows& rows_;
  const Options& options_;
  const Fd directory_;
  uint64_t used_bytes_ = 0;
  uint64_t disk_allowance_bytes_ = 0;
  uint64_t garbage_bytes_ = 0;
  std::vector<Garbage> garbage_;
  std::unordered_map<Id, size_t> pins_;
  std::unordered_map<Id, Copy> copies_;
  std::atomic<size_t> reaping_ = 0;
  ThreadPool reaper_{"spool-reap", 1};
};

}  // namespace penstock::spool
