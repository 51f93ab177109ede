#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/attributes.h"
#include "base/result.h"
#include "base/runtime.h"

namespace penstock::receive {

/// The user and the group that stand in for root.
constexpr uint32_t kNobody = 65534;
constexpr uint32_t squashed(uint32_t id) { return id == 0 ? kNobody : id; }

/// While it lives, the calling thread, and no other, meets the file system as one user, with the groups that
/// this node gives that user. It must be destroyed on the same thread. That thread, and any that it starts,
/// can never again use an RDMA device that was open before: the kernel compares credentials by address.
class Identity {
 public:
  /// Changes nothing.
  Identity() = default;
  Identity(Identity&& other) noexcept : own_(std::exchange(other.own_, std::nullopt)) {}
  ~Identity();

  /// Root is squashed. Needs CAP_SETUID and CAP_SETGID.
  static Result<Identity> assume(User user, const Runtime& runtime);
  /// Whether assume() works. Leaves the calling thread untouched.
  static Result<> probe(Runtime& runtime);

 private:
  struct Own {
    User user;
    std::vector<gid_t> groups;
  };
  std::optional<Own> own_;
};

/// While it lives, a thread that has assumed an Identity has the rights of another owner, or with geteuid()
/// the daemon's own. Its groups stay, and errno is left alone.
class ActingAs {
 public:
  explicit ActingAs(uint32_t uid);
  ActingAs(const ActingAs&) = delete;
  ActingAs& operator=(const ActingAs&) = delete;
  ~ActingAs();

 private:
  const uint32_t before_;
};

/// Whether an errno value says that somebody else might have succeeded.
inline bool lacks_rights(int code) { return code == EACCES || code == EPERM; }

/// Who the calling thread is to the file system.
User current_user();

/// Whether the calling thread could have made this file, here or on a file server that squashes it.
bool is_ours(const struct stat& status);

}  // namespace penstock::receive
