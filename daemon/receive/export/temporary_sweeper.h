#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"
#include "base/mutex.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_options.h"

namespace penstock::receive {

/// Remembers, across restarts, which directories of an export may hold temporaries, so that abandoned ones
/// are found without walking the export. Losing the record loses no data, so it is never synced and a
/// failure to write it is only logged. Thread-safe.
class TemporarySweeper {
 public:
  /// Stands for one temporary. Unless it is withdrawn first, its end marks the directory for sweeping.
  class Registration {
   public:
    Registration() = default;
    Registration(Registration&& other) noexcept { *this = std::move(other); }
    Registration& operator=(Registration&& other) noexcept;
    ~Registration() { release(true); }
    /// The temporary has been renamed or removed.
    void withdraw() { release(false); }

   private:
    friend class TemporarySweeper;
    void release(bool may_be_left);

    TemporarySweeper* sweeper_ = nullptr;
    std::string directory_;
  };

  /// Fails if the record is of a newer format.
  static Result<std::unique_ptr<TemporarySweeper>> open(const std::string& state_directory,
                                                        const ExportOptions& options);
  TemporarySweeper(const TemporarySweeper&) = delete;
  TemporarySweeper& operator=(const TemporarySweeper&) = delete;
  ~TemporarySweeper();

  /// Call before making a temporary in `directory`.
  Registration register_in(const std::string& directory);

  /// Has the next sweep look into `directory`.
  void mark(const std::string& directory) { register_in(directory).release(true); }

  /// Registers the places to which renaming a directory takes the temporaries in it or below it. Hold them
  /// across the rename, because a sweep forgets a directory that it does not find.
  std::vector<Registration> follow(std::string_view from, std::string_view to);

  /// Removes the temporaries that have not changed for `lifetime` from the marked directories. Age is the
  /// only test, because other receivers may be at work in the same ones. Guards go as soon as
  /// nobody holds them. Blocks.
  void sweep(const Directory& root, Duration lifetime, const std::atomic<bool>& cancelled);

 private:
  struct Use {
    size_t registrations = 0;
    bool marked = false;
  };

  explicit TemporarySweeper(std::string path) : path_(std::move(path)) {}
  Use& record(const std::string& directory) REQUIRES(mutex_);
  void rewrite() REQUIRES(mutex_);
  Result<> replace_file(std::string_view content) REQUIRES(mutex_);
  void complain(const Result<>& written) REQUIRES(mutex_);

  const std::string path_;
  Mutex mutex_;
  std::map<std::string, Use> directories_ GUARDED_BY(mutex_);  ///< Exactly those in the file.
  size_t rewrite_at_ GUARDED_BY(mutex_) = 0;
  Fd file_ GUARDED_BY(mutex_);
  uint64_t file_bytes_ GUARDED_BY(mutex_) = 0;
  bool complained_ GUARDED_BY(mutex_) = false;
};

}  // namespace penstock::receive
