#pragma once

// Finding the data of a file without taking the file system's word for its holes.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace penstock {

/// Asked between the system calls of a long task, which ends with ECANCELED if it says no.
using GoOn = std::function<bool()>;

/// Fails with ECANCELED if `go_on` is set and says no.
Result<> check_wanted(const GoOn& go_on);

/// Ascending stretches that hold all but zeros of the first `size_bytes` of `fd`. A shorter file is the error
/// ENODATA.
///
/// SEEK_DATA has been known to miss data, as in OpenZFS before 2.2.2. So holes are believed only where the
/// file's block count agrees, and are otherwise read. A file system that is wrong about both goes unnoticed.
Result<std::vector<Extent>> find_data(int fd, uint64_t size_bytes, const GoOn& go_on = {});

/// The first part of `extents`, which ascend, that lies in [from, to).
std::optional<Extent> first_within(std::span<const Extent> extents, uint64_t from, uint64_t to);

/// All that any of `extents` covers, ascending.
std::vector<Extent> united(std::vector<Extent> extents);

/// What `extents` cover and `gaps` do not. Both ascend.
std::vector<Extent> without(std::span<const Extent> extents, std::span<const Extent> gaps);

/// Adds `next`, which begins no earlier than the last of `extents`, and joins the two if they touch.
void append_extent(std::vector<Extent>& extents, Extent next);

/// All that next_data() finds in `range`.
std::vector<Extent> data_in(int fd, Extent range);

}  // namespace penstock
