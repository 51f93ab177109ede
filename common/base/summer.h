#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/digest.h"
#include "base/fd.h"
#include "base/result.h"
#include "base/sparse.h"
#include "base/sums.h"

namespace penstock {

/// Takes one kind of sum of a file, from its start to its end. Not thread-safe.
class Summer {
 public:
  class Algorithm {
   public:
    virtual ~Algorithm() = default;
    virtual void update(Bytes data) = 0;
    virtual std::string value() const = 0;
  };

  /// Fails if the system forbids the kind, as it does md5 in FIPS mode.
  static Result<Summer> of(SumKind kind);

  SumKind kind() const { return kind_; }
  /// All before this has been taken in.
  uint64_t position() const { return position_; }
  /// What lies between position() and `offset` counts as zeros, and what lies before position() is passed
  /// over.
  void feed(uint64_t offset, Bytes data);
  /// Of the bytes so far. More may follow.
  std::string value() const { return algorithm_->value(); }

 private:
  Summer(SumKind kind, std::unique_ptr<Algorithm> algorithm)
      : kind_(kind), algorithm_(std::move(algorithm)) {}

  SumKind kind_;
  std::unique_ptr<Algorithm> algorithm_;
  uint64_t position_ = 0;
};

Result<std::vector<Summer>> make_summers(SumKinds kinds);
Sums sums_of(std::span<const Summer> summers);

/// Brings `summers` to `size_bytes` by reading `fd` from the block that begins at `from`. Returns the digests
/// of those blocks, by which the caller can tell that the sums are of the right bytes.
Result<Checksum> read_into(std::span<Summer> summers, int fd, uint64_t from, uint64_t size_bytes,
                           const GoOn& go_on = {});

}  // namespace penstock
