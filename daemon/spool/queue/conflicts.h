#pragma once

// Which steps must keep their order: those on the same node, on the same path, on a directory above it or on
// anything below it. Setting the attributes of a directory above does not count, nor does the source of
// a `reveal`.

#include <optional>
#include <string_view>

#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// An earlier step that `step` must wait for, or 0. If there are several, one that is likely to end last.
Id find_conflict(Transaction& tx, const Step& step);

/// The latest step on `path`, above it or below it.
std::optional<Step> latest_near(Transaction& tx, std::string_view path);

/// The latest step that leads to `path`, or else to the nearest directory above it that has one.
std::optional<Step> latest_at_or_above(Transaction& tx, std::string_view path);

/// Whether a step has yet to make, move or remove `directory` or one above it.
bool is_in_motion(Transaction& tx, std::string_view directory);

}  // namespace penstock::spool
