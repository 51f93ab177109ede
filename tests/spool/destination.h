#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "spool/api/outbox.h"

namespace penstock::testing {

/// Every name below `directory` with its type, mode, links and content, and with `times` a file's mtime.
std::map<std::string, std::string> describe_tree(const std::string& directory, bool times);

/// Stands in for sender, link and receiver: carries a spool's operations out in a plain directory, in random
/// order. Unlike a receiver it creates no parents, so it notices an operation that comes too early.
class Destination {
 public:
  struct Behaviour {
    bool connected = true;
    std::string why_not;
    /// The chance that an operation gets no answer, before or after it is done.
    double silence = 0;
    /// Operations on these paths are refused with EACCES.
    std::vector<std::string> refused;
    /// If not, a file that holds kSomebodyElses gives way only to a removal that is sure of its file, and the
    /// source of a rename or link is checked.
    bool overwrite = true;
    bool allow_delete = true;
    /// Of Capability::blocks it knows only how to borrow from the delivered file.
    bool borrows = false;
    std::string receiver_id = "first";
    /// Fences on these paths are refused with EBUSY.
    std::vector<std::string> busy;
    /// Uploads of files with these names stay in flight, in whatever directory, unless they are cancelled.
    std::vector<std::string> slow;
  };

  static constexpr std::string_view kSomebodyElses = "somebody else's";

  explicit Destination(std::string directory) : directory_(std::move(directory)) {}
  ~Destination() { detach(); }

  void attach(spool::Outbox& outbox);
  void detach();
  void set(Behaviour behaviour);

  /// What has been done, as "file a", "rename a b" and so on. A hidden name is "HIDDEN".
  std::vector<std::string> history() const;
  /// How many operations it has been given, whatever became of them.
  size_t attempts() const;

 private:
  void serve();
  std::optional<spool::Outcome> protect(const spool::Operation& operation) const;
  bool allows(const spool::Operation& operation) const;
  spool::Outcome carry_out(const spool::Operation& operation);
  spool::Outcome receive_file(const spool::Operation& operation);
  Result<> read_version(const spool::Operation& operation, std::string& bytes) const;
  spool::Outcome send_back(const spool::Operation& operation);

  const std::string directory_;
  spool::Outbox* outbox_ = nullptr;
  mutable std::mutex mutex_;
  std::condition_variable wake_;
  bool has_news_ = false;
  bool stopping_ = false;
  Behaviour behaviour_;
  std::vector<std::string> history_;
  std::vector<spool::Operation> lingering_;
  size_t attempts_ = 0;
  std::thread thread_;
};

}  // namespace penstock::testing
