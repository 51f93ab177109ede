#pragma once

#include <string>

#include "bench/measurement.h"
#include "send/sender.h"

namespace penstock::bench {

struct Diagnosis {
  /// "link", "source disk", "destination disk", "rate limit", "unknown"; or "daemons" if the whole is well
  /// behind them all.
  std::string bottleneck;
  std::string setting;  ///< The first key to change; empty if no setting would help.
  std::string advice;
};

/// `options` are the mount's, and `processors` this node's.
Diagnosis diagnose(const Measurement& found, const send::Options& options, size_t processors);

struct Report {
  Measurement measurement;
  Diagnosis diagnosis;
};

}  // namespace penstock::bench
