#pragma once

#include <functional>
#include <string>

#include "base/result.h"
#include "base/sums.h"
#include "send/sender.h"

namespace penstock::direct {

struct Options {
  std::string address;  ///< penstock://HOST[:PORT]/EXPORT, as the client spells it.
  /// The same for each run of one command by one user on one node, so that it finds the temporaries of the
  /// last.
  std::string writer_id;
  SumKinds sums;
  send::Options send;
};

/// Runs the sender of one `put` or `get` that has an address instead of a mount, for as long as `serve`
/// takes. That is given the name of a private control socket. It keeps nothing on any disk.
Result<> run_sender(Options options, const std::function<Result<>(const std::string& socket)>& serve);

}  // namespace penstock::direct
