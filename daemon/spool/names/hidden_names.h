#pragma once

// A renamed directory is filled under a hidden name, which has the id of its name in the mount. The paths in
// steps and from Tree::path_of() are the destination's, and so may have such components.

#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

std::string hidden_text_for(const Transaction& tx, Id name);
/// The name that one component stands for, or 0.
Id name_hidden_as(std::string_view text);
/// The same for all of a path's, from the top.
std::vector<Id> hidden_names_in(std::string_view path);

/// The path as the mount shows it, or did.
std::string shown_path(Transaction& tx, std::string_view path);

}  // namespace penstock::spool
