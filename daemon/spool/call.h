#pragma once

#include "base/attributes.h"

namespace penstock::spool {

/// One request from a program to the mount.
class Call {
 public:
  virtual ~Call() = default;

  virtual User user() const = 0;

  /// The spool is about to wait or to work for long: let another thread serve the requests that follow.
  /// Until then requests run one at a time, in the kernel's order.
  virtual void step_aside() = 0;

  /// Whether the program got a signal, or the mount is going away.
  virtual bool interrupted() const = 0;
};

}  // namespace penstock::spool
