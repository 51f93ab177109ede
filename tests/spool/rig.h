#pragma once

#include <optional>

#include "destination.h"
#include "spool/api/admin.h"
#include "spool/api/file_system.h"
#include "spool/api/spool.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::testing {

using spool::FileState;
using Lines = std::vector<std::string>;

/// For random tests. PENSTOCK_SEEDS=FIRST:COUNT chooses others.
std::vector<unsigned> seeds();

class PlainCall final : public spool::Call {
 public:
  User user() const override { return as; }
  void step_aside() override {}
  Result<> check_wanted() override { return signalled ? fail(EINTR, "was killed by signal 9") : Result<>(); }
  bool can_park() const override { return parks; }

  User as;
  bool parks = false;
  bool signalled = false;
};

/// A spool with a destination, driven by path as the kernel would drive it. Nothing settles by itself unless
/// the test changes the options, so what reaches the destination is decided by wait().
class Rig {
 public:
  explicit Rig(const std::function<void(spool::Options&)>& adjust = {});
  ~Rig() { stop(); }

  void start();
  void stop();
  /// Leaves the spool's directory as a killed daemon would, with `open` not released.
  void kill(const std::vector<spool::Handle*>& open = {});

  spool::FileSystem& fs() { return spool_->file_system(); }
  spool::Files& files() { return fs().files(); }
  spool::Admin& admin() { return spool_->admin(); }
  spool::Outbox& outbox() { return spool_->outbox(); }

  Result<spool::NodeStat> stat(std::string_view path);
  Result<spool::Handle*> open(std::string_view path, int flags);
  Result<> write(spool::Handle* handle, uint64_t offset, std::string_view data);
  Result<> close(spool::Handle* handle, const spool::Closer& closer = {});
  Result<std::string> read(std::string_view path);
  Result<> store(std::string_view path, std::string_view content);
  /// As by a `cp` that is killed.
  void store_killed(std::string_view path, std::string_view content);
  Result<> mkdir(std::string_view path);
  Result<> symlink(std::string_view target, std::string_view path);
  Result<> link(std::string_view from, std::string_view to);
  Result<> rename(std::string_view from, std::string_view to);
  Result<> remove(std::string_view path);

  spool::WaitReport wait(const Lines& paths = {});
  /// Waits, and names what failed.
  ::testing::AssertionResult delivers(const Lines& paths = {});
  /// With the peer away: hurries what is settling into the queue. No test may depend on it having got there.
  void enqueue();
  /// Sends all that can go, and returns when nothing more does.
  void send_what_can_go();
  /// Returns when a round of the dispatcher has begun and ended.
  void finish_round();
  spool::FileReport report(const std::string& path);
  spool::Summary summary() { return must(admin().summary(caller)); }
  bool has_arrived(std::string_view path) const;
  /// Whether the destination has done both, in this order.
  ::testing::AssertionResult did_in_order(const std::string& first, const std::string& second) const;
  /// The content of a file at the destination, or "(absent)".
  std::string arrived(std::string_view path) const;
  std::string power_cut_marker() const;
  /// The paths of the data files in the spool.
  Lines blobs() const;
  /// Overwrites the one place in them that has `content`.
  void damage(std::string_view content, std::string_view replacement) const;

  TempDir directory;
  spool::Options options;
  Destination destination{directory / "destination"};
  PlainCall call;
  spool::Caller caller;

 private:
  Result<spool::Id> parent(std::string_view path);

  std::unique_ptr<spool::Spool> spool_;
};

}  // namespace penstock::testing
