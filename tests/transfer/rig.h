#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <list>

#include "fake_outbox.h"
#include "link_support/memory_network.h"
#include "receive/receiver.h"
#include "send/sender.h"
#include "support/expect.h"
#include "support/files.h"
#include "wire/messages.h"

namespace penstock::testing {

using Kind = spool::Outcome::Kind;
using spool::OperationKind;

constexpr int64_t kSomeTimeNs = 1'500'000'000'123'456'789;

/// An operation with what the spool would open for it.
struct Work {
  spool::Operation operation;
  spool::Content content;
};

/// A real sender with its outbox.
struct Source {
  explicit Source(char id) : outbox(id) {}
  uint64_t sent_bytes() const { return sender->status().sent_bytes; }

  FakeOutbox outbox;
  std::unique_ptr<link::Endpoint> endpoint;
  std::unique_ptr<send::Sender> sender;
};

/// A real receiver with one export, and real senders, on one loop and an in-memory network. Change the
/// options first: each end starts when it is first needed. At the end every buffer must be back in its pool.
class Rig : public ::testing::Test {
 protected:
  Rig();
  void TearDown() override;

  receive::ExportOptions& export_options() { return receiving.exports.front(); }
  receive::Receiver& receiver();
  void restart_receiver();
  Source& source();
  Source& add_source(char id);
  FakeOutbox& outbox() { return source().outbox; }

  /// Throws if that takes absurdly long.
  void run_until(const std::function<bool()>& done);
  void run_for(Duration duration);

  /// Writes `content` to a local file, as a spool would.
  Work file(const std::string& path, std::string_view content, mode_t mode = 0644);
  /// The same for a local file that exists.
  Work file_from(const std::string& path, const std::string& local_path, mode_t mode = 0644);
  static Work as_put(Work work);
  /// An operation on an object of the given type and permissions.
  Work named(OperationKind kind, const std::string& path, mode_t mode, const std::string& source = "");
  /// An operation on a regular file that has the content of `delivered`.
  Work about(const Work& delivered, OperationKind kind, const std::string& path,
             const std::string& source = "");
  /// Reads `range`, or else the whole file, into memory.
  Work fetch_of(const Work& delivered, std::optional<Extent> range = {});
  static std::string_view fetched_by(const Work& fetch);
  /// Sends `count` blocks of a file ahead, from the block `first` on.
  Work batch_of(const Work& draft, uint64_t first, uint64_t count);

  spool::Id start(const Work& work) { return outbox().add(work.operation, work.content); }
  spool::Outcome await(spool::Id id);
  spool::Outcome run(const Work& work) { return await(start(work)); }
  /// As the spool does after an interruption.
  spool::Outcome retry(Work work);
  ::testing::AssertionResult done(const Work& work);
  /// Also demands a message that ends as a remedy does.
  ::testing::AssertionResult refused(const Work& work, int code);

  std::string there(std::string_view path = "") const;
  std::string local_path(const Work& work) const;
  static std::optional<struct stat> status_of(const std::string& path);
  mode_t mode_there(const std::string& path) const {
    return status_of(there(path)).value().st_mode & ALLPERMS;
  }
  ::testing::AssertionResult holds(const std::string& path, std::string_view content) const;
  /// Every path in the export, sorted; a temporary appears as "TEMPORARY".
  std::vector<std::string> listing() const;
  /// The real path of the one temporary, or empty.
  std::string temporary() const;

  TempDir scratch;
  std::unique_ptr<EventLoop> loop;
  MemoryNetwork network;
  receive::Options receiving;
  send::Options sending;

 private:
  spool::Id next_id() { return ++last_id_; }

  spool::Id last_id_ = 0;
  std::unique_ptr<link::Endpoint> receiver_endpoint_;
  std::unique_ptr<receive::Receiver> receiver_;
  std::list<Source> sources_;
};

using Paths = std::vector<std::string>;

Digest digest_of(std::string_view content);

}  // namespace penstock::testing
