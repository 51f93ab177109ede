#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "base/digest.h"
#include "base/fd.h"
#include "base/runtime.h"
#include "spool/api/options.h"
#include "spool/api/types.h"

namespace penstock::spool {

/// The spool's `data` directory, and the blobs in it that have files of their own. Thread-safe, and needs no
/// lock.
class Blobs {
 public:
  /// The directory in the spool for those that a damaged ledger no longer knows.
  static constexpr const char* kLostAndFound = "lost+found";

  Blobs(const Options& options, Fd directory, Runtime& runtime)
      : options_(options),
        directory_(std::move(directory)),
        is_on_ext4_(is_ext4(directory_.get())),
        reaper_(runtime.make_executor("spool-reap", 1)) {}

  static std::string name_of(Id blob);
  int directory() const { return directory_.get(); }

  Result<Fd> create(Id blob) const;
  /// With a short range of `fd` as its content. After an error there is no such file.
  Result<Fd> create_copy(Id blob, int fd, Extent range) const;
  Result<Fd> open(Id blob, int flags) const;
  /// Call it just before a long write to new pages, whose space is reserved. Only a hint.
  void foretell_write(int fd, Extent range) const;
  /// Makes the content and the name of a blob durable.
  Result<> sync(int fd) const;
  Result<> rename_durably(Id from, Id to) const;
  void unlink(Id blob) const { unlink_file(name_of(blob)); }
  /// The same, but the pages of a large one are freed on another thread.
  void reap(Id blob, uint64_t bytes);
  bool is_reaping() const { return reaping_ > 0; }

  /// These two take any name in the directory. The path is printable.
  void unlink_file(const std::string& name) const;
  std::string path_of(const std::string& name) const;

  /// Calls `visit` for each file that is named by an id and `suffix`, until it returns false.
  Result<> each_on_disk(const std::function<bool(Id)>& visit, const char* suffix = "") const;
  bool is_out_of_inodes() const;

  static uint64_t length_of(int fd);
  /// The space that an open blob takes.
  static uint64_t measure(int fd);
  static uint64_t measure(int fd, Extent range);
  /// The most that a blob takes whose blocks of zeros are holes.
  static uint64_t most_bytes_for(const Checksum& content);

 private:
  static bool is_ext4(int fd);

  const Options& options_;
  const Fd directory_;
  const bool is_on_ext4_;
  std::atomic<size_t> reaping_ = 0;
  const std::unique_ptr<Executor> reaper_;
};

}  // namespace penstock::spool
