#pragma once

#include <sys/stat.h>

#include <deque>
#include <functional>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "base/memory_file.h"
#include "base/thread_pool.h"
#include "library/call.h"
#include "library/get_part.h"

namespace penstock::client {

/// Gets one regular file after another, over a connection of its own. For one thread.
class FileGetter {
 public:
  /// Any of these may be called on any thread.
  struct Listener {
    std::function<void(uint64_t bytes)> on_done_bytes;
    std::function<void(std::vector<std::string> obstacles)> on_obstacles;
    std::function<bool()> is_wanted;
  };

  FileGetter(std::string socket, const Listener& listener)
      : socket_(std::move(socket)), listener_(listener) {}

  /// Both paths are canonical. Fails with ECANCELED once it is no longer wanted, and with protocol::kGone
  /// without a daemon.
  Result<File> get(const std::string& source, const std::string& target);

 private:
  /// A range of the file on its way through the memory.
  struct Piece {
    Extent range;
    size_t slot = 0;
    /// What the part has there already. While this is set, only the digests have been asked for.
    std::optional<std::vector<Block>> earlier;
    std::future<Result<>> written;
  };

  Result<File> try_to_get(const std::string& source, const std::string& target);
  Result<protocol::Reply> begin(const std::string& source);
  Result<protocol::Reply> next_reply();
  Result<Checksum> fetch(const Part& part, uint64_t size_bytes, const std::vector<Extent>& pieces);
  Result<> ask(const Piece& piece);
  Result<> take_answer(const Part& part, Checksum& content);
  void finish(const Piece& piece);
  Result<Checksum> copy(int source, const Part& part, uint64_t size_bytes, const std::vector<Extent>& pieces);
  MutableBytes memory_of(size_t slot, uint64_t bytes) const;
  void await_writes();

  const std::string socket_;
  const Listener& listener_;
  std::optional<Call> call_;
  SharedMemory memory_;
  std::vector<size_t> free_slots_;
  std::deque<Piece> asked_;
  std::deque<Piece> writing_;
  ThreadPool writers_{"get-write", 4};
};

}  // namespace penstock::client
