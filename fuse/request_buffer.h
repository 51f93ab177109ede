#pragma once

#include <cstddef>

#include "base/fd.h"

namespace penstock::fuse {

/// Memory for one request from the kernel, laid out so that the data of a write starts on a page: the kernel
/// copies it page by page, and would otherwise do each in two parts.
class RequestBuffer {
 public:
  /// A huge page spares the kernel a walk of the page tables for each small one. It is resident as a whole.
  explicit RequestBuffer(bool wants_huge_page);
  RequestBuffer(const RequestBuffer&) = delete;
  RequestBuffer& operator=(const RequestBuffer&) = delete;
  ~RequestBuffer();

  void* start() const { return start_; }

 private:
  MutableBytes mapping_;
  void* start_;
};

}  // namespace penstock::fuse
