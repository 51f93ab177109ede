#include "base/capabilities.h"

#include <array>
#include <string_view>
#include <utility>

namespace penstock {
namespace {

constexpr std::array<std::pair<Capability, std::string_view>, 7> kProtections = {{
    {Capability::preconditions, "sparing unseen or newer files at the destination"},
    {Capability::fence, "the fence against a stalled receiver"},
    {Capability::check, "`wait --strict`"},
    {Capability::provenance, "changes of owner and group, and default ACLs"},
    {Capability::stall_notices, "notice of a stalled export"},
    {Capability::merge, "renaming a directory onto a removed one that the export has kept"},
    {Capability::blocks, "files larger than the spool, and sending only the blocks that change"},
}};

}  // namespace

Capabilities Capabilities::own() {
  Capabilities all;
  for (const Capability feature : {Capability::storage_check, Capability::bench, Capability::browse,
                                   Capability::sums, Capability::compare})
    all.bits |= static_cast<uint64_t>(feature);
  for (const auto& [capability, protection] : kProtections) all.bits |= static_cast<uint64_t>(capability);
  return all;
}

std::vector<std::string> Capabilities::missing_protections() const {
  std::vector<std::string> missing;
  for (const auto& [capability, protection] : kProtections) {
    if (!has(capability)) missing.emplace_back(protection);
  }
  return missing;
}

}  // namespace penstock
