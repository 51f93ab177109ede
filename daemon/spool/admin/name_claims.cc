#include "spool/admin/name_claims.h"

#include <algorithm>
#include <utility>

#include "base/path.h"

namespace penstock::spool {
namespace {

constexpr Duration kTimeToComeBack = std::chrono::seconds(3);
/// Each is compared with every old name and every rename, so more of them claim the whole mount.
constexpr size_t kMostPaths = 64;

}  // namespace

NameClaims::OnPaths::OnPaths(NameClaims& claims, std::vector<std::string> paths)
    : claims_(claims), paths_(std::move(paths)) {
  const SpoolLock lock(claims_.ledger_.mutex());
  if (paths_.empty() || paths_.size() > kMostPaths) paths_ = {""};
  claims_.on_paths_.push_back(this);
  claims_.ledger_.add_observer(*this);
}

NameClaims::OnPaths::~OnPaths() {
  const SpoolLock lock(claims_.ledger_.mutex());
  claims_.ledger_.remove_observer(*this);
  std::erase(claims_.on_paths_, this);
}

bool NameClaims::OnPaths::covers(std::string_view path) const {
  return std::ranges::any_of(paths_, [&](const std::string& claimed) { return is_within(path, claimed); });
}

void NameClaims::OnPaths::on_commit(const Changes& changes) {
  for (const Relocation& moved : changes.relocations) {
    const auto is_touched = [&](const std::string& claimed) {
      return is_within(moved.from, claimed) || is_within(claimed, moved.from);
    };
    if (covers(moved.to) || std::ranges::none_of(paths_, is_touched)) continue;
    paths_.push_back(moved.to);
    if (paths_.size() > kMostPaths) paths_ = {""};
  }
}

NameClaims::OnDirectories::OnDirectories(NameClaims& claims) : claims_(claims) {
  const SpoolLock lock(claims_.ledger_.mutex());
  ++claims_.on_directories_;
}

NameClaims::OnDirectories::~OnDirectories() {
  const SpoolLock lock(claims_.ledger_.mutex());
  --claims_.on_directories_;
  claims_.directories_until_ = claims_.ledger_.runtime().now() + kTimeToComeBack;
}

bool NameClaims::covers(std::string_view path) const {
  return std::ranges::any_of(on_paths_,
                             [&](const OnPaths* claim) REQUIRES(spool_lock) { return claim->covers(path); });
}

bool NameClaims::covers_directories() const {
  return on_directories_ > 0 || ledger_.runtime().now() < directories_until_;
}

}  // namespace penstock::spool
