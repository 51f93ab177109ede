#include "receive/export/guard.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/crash_point.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "receive/export/directory.h"
#include "receive/export/export_binding.h"

namespace penstock::receive {
namespace {

constexpr std::string_view kGuardSuffix = ".guard";

/// A sweep may take a guard between its making and its locking, and then holds it for a moment.
constexpr int kLockAttempts = 50;
constexpr Duration kLockPause = std::chrono::milliseconds(10);

/// For writing, or NFS would give no exclusive lock.
Fd open_guard(const Entry& guard, int flags) {
  return Fd(::openat(guard.directory.fd(), guard.name.c_str(),
                     flags | O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600));
}

Result<bool> leads_to(const Entry& guard, const Fd& file) {
  const std::optional<struct stat> status = TRY(guard.look_up());
  return status && id_of(*status) == id_of(TRY(examine(file.get())));
}

bool is_passing_shortage(int code) {
  return code == EBUSY || code == EMFILE || code == ENFILE || code == ENOMEM;
}

}  // namespace

std::string guard_name(std::string_view writer_id, uint64_t version) {
  return fmt::format("{}{}-{}{}", kTemporaryPrefix, writer_id, version, kGuardSuffix);
}

bool is_guard_name(std::string_view name) {
  return name.starts_with(kTemporaryPrefix) && name.ends_with(kGuardSuffix);
}

Result<Guard> Guard::take(const ExportBinding& binding, uint64_t version, std::atomic<bool>& complained) {
  return take(binding, TRY(binding.open_root()), version, complained);
}

Result<Guard> Guard::take(const ExportBinding& binding, Directory directory, uint64_t version,
                          std::atomic<bool>& complained) {
  // Only the root is looked through at every start.
  if (!directory.path().empty()) binding.sweeper.mark(directory.path());
  Guard guard;
  guard.binding_ = &binding;
  guard.directory_ = std::move(directory);
  guard.name_ = guard_name(binding.writer_id, version);
  const Result<> locked = guard.lock();
  if (locked) {
    crash_point("receive.guarded");
    return guard;
  }
  if (is_passing_shortage(locked.error().code)) return fail(locked.error());
  if (!complained.exchange(true)) {
    log::warning(
        "the export \"{}\": {}. If this receiver stalls in a rename or a removal, no other will wait for it. "
        "Let it make and lock files in {}.",
        printable(binding.options.name), locked.error().message, printable(binding.options.path));
  }
  return Guard();
}

Result<> Guard::lock() {
  const Entry entry{*directory_, name_};
  for (int attempt = 0; attempt < kLockAttempts; ++attempt) {
    Fd file = open_guard(entry, O_CREAT);
    if (!file) return fail_errno("cannot create a guard file");
    const bool is_locked = ::flock(file.get(), LOCK_EX | LOCK_NB) == 0;
    if (!is_locked && errno != EWOULDBLOCK) {
      const Failure failure = fail_errno("cannot lock a guard file");
      file_ = std::move(file);  // To be removed.
      return failure;
    }
    if (is_locked && TRY(leads_to(entry, file))) {
      file_ = std::move(file);
      return {};
    }
    std::this_thread::sleep_for(kLockPause);
  }
  return fail(EBUSY, "its guard file {} is still in use. It will be tried again.", name_);
}

Guard::~Guard() {
  if (!file_) return;
  file_ = Fd();  // First, or NFS would keep the file under another hidden name.
  if (!Entry{*directory_, name_}.unlink()) binding_->sweeper.mark(directory_->path());
}

Result<bool> remove_idle_guard(const Entry& guard) {
  // Looking first spares a read-only file system the question, and keeps devices unopened.
  const std::optional<struct stat> status = TRY(guard.look_up());
  if (!status || !S_ISREG(status->st_mode)) return true;
  const Fd file = open_guard(guard, 0);
  if (!file && errno == ENOENT) return true;
  if (!file) return fail_errno("cannot open the guard file {}", guard.name);
  // Where there are no locks, nobody holds one.
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno != ENOSYS && errno != EOPNOTSUPP) {
    if (errno == EWOULDBLOCK) return false;
    return fail_errno("cannot lock the guard file {}", guard.name);
  }
  // While it is locked, so that whoever has just opened it finds it gone and makes another.
  if (TRY(leads_to(guard, file))) TRY(guard.unlink());
  return !TRY(guard.look_up()).has_value();
}

Result<> remove_idle_guards(const Directory& root, const std::atomic<bool>& cancelled) {
  Result<> result;
  TRY(root.list([&](const std::string& name) {
    if (!is_guard_name(name)) return !cancelled;
    if (Result<bool> gone = remove_idle_guard({root, name}); !gone) result = fail(std::move(gone.error()));
    return !cancelled;
  }));
  return result;
}

}  // namespace penstock::receive
