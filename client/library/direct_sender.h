#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/fd.h"
#include "base/sums.h"
#include "penstock/client.h"

namespace penstock::client {

/// A `penstockd` that sends to one export for this process alone, and ends with this object or this process.
class DirectSender {
 public:
  /// Returns once it answers. The same `command` takes up the transfers that an earlier one has left.
  DirectSender(const std::string& export_address, const DirectOptions& options, SumKinds sums,
               const std::string& command);
  DirectSender(const DirectSender&) = delete;
  DirectSender& operator=(const DirectSender&) = delete;
  ~DirectSender() { end(); }

  const std::string& socket() const { return socket_; }

 private:
  Result<> spawn(std::vector<std::string> words);
  Result<> await_socket();
  void end();

  Fd lifeline_;  ///< Its standard input and output.
  pid_t process_ = 0;
  std::string socket_;
};

}  // namespace penstock::client
