#include "receive/export/identity.h"

#include <grp.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "base/attributes.h"
#include "base/clock.h"
#include "base/result.h"
#include "base/runtime.h"

namespace penstock::receive {
namespace {

/// A directory service may take milliseconds to answer, and one user usually sends many files in a row.
constexpr Duration kGroupsLifetime = std::chrono::seconds(30);
constexpr uint32_t kOnlyAsk = UINT32_MAX;

/// The C library's setgroups() would change every thread.
bool become(User user, const std::vector<gid_t>& groups) {
  if (::syscall(SYS_setgroups, groups.size(), groups.data()) != 0) return false;
  ::setfsgid(user.gid);
  ::setfsuid(user.uid);
  const User now = current_user();
  return now.uid == user.uid && now.gid == user.gid;
}

std::vector<gid_t> look_up_groups(uid_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> memory(16384);
  if (::getpwuid_r(uid, &entry, memory.data(), memory.size(), &found) != 0 || found == nullptr) return {};
  int count = 0;
  ::getgrouplist(entry.pw_name, entry.pw_gid, nullptr, &count);
  std::vector<gid_t> groups(count);
  if (::getgrouplist(entry.pw_name, entry.pw_gid, groups.data(), &count) < 0) return {};
  groups.resize(count);
  std::erase(groups, 0);
  return groups;
}

const std::vector<gid_t>& groups_of(uid_t uid, Instant now) {
  thread_local struct {
    uid_t uid = 0;
    Instant expiry;
    std::vector<gid_t> groups;
  } last;
  if (last.uid != uid || now >= last.expiry) last = {uid, now + kGroupsLifetime, look_up_groups(uid)};
  return last.groups;
}

}  // namespace

User current_user() {
  return {static_cast<uint32_t>(::setfsuid(kOnlyAsk)), static_cast<uint32_t>(::setfsgid(kOnlyAsk))};
}

Result<Identity> Identity::assume(User user, const Runtime& runtime) {
  if (user.uid == 0) user = {kNobody, kNobody};
  if (user.gid == 0) user.gid = kNobody;
  Own own{current_user(), std::vector<gid_t>(std::max(::getgroups(0, nullptr), 0))};
  own.groups.resize(std::max(::getgroups(static_cast<int>(own.groups.size()), own.groups.data()), 0));
  if (!become(user, groups_of(user.uid, runtime.now()))) {
    become(own.user, own.groups);
    return fail(
        EPERM,
        "the receiver cannot act as user {} and group {}. Run it as root, or set owners = \"receiver\".",
        user.uid, user.gid);
  }
  Identity identity;
  identity.own_ = std::move(own);
  return identity;
}

Result<> Identity::probe(Runtime& runtime) {
  Result<> result;
  std::unique_ptr<Executor> thread = runtime.make_executor("probe", 1);
  thread->submit([&] {
    if (const Result<Identity> identity = assume({kNobody, kNobody}, runtime); !identity) {
      result = fail(identity.error());
    }
  });
  thread.reset();
  return result;
}

Identity::~Identity() {
  if (own_) CHECK(become(own_->user, own_->groups));
}

ActingAs::ActingAs(uint32_t uid) : before_(::setfsuid(uid)) {}

ActingAs::~ActingAs() {
  ::setfsuid(before_);
  CHECK(static_cast<uint32_t>(::setfsuid(kOnlyAsk)) == before_);
}

bool is_ours(const struct stat& status) {
  return status.st_uid == kNobody || status.st_uid == current_user().uid;
}

}  // namespace penstock::receive
