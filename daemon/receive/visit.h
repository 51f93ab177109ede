#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/runtime.h"
#include "receive/directory.h"
#include "receive/directory_syncs.h"
#include "receive/identity.h"
#include "receive/litter.h"
#include "receive/mount_record.h"
#include "receive/options.h"
#include "wire/messages.h"

namespace penstock::receive {

/// One sender's access to one export, as the blocking threads see it.
struct Scope {
  const Runtime& runtime;
  const ExportOptions& options;
  DirectorySyncs& syncs;
  Litter& litter;
  std::string writer_id;  ///< In hexadecimal, as is the next.
  std::string spool_id;
  std::string subdirectory;
  std::string node;           ///< Printable.
  Capabilities capabilities;  ///< Those that both ends have.
  std::shared_ptr<MountRecord> mount_record;
  /// The link has ended: long reads should give up.
  std::atomic<bool> cancelled = false;
  const std::shared_ptr<Handovers> handovers = std::make_shared<Handovers>();

  std::string temporary_name(uint64_t version) const;
  /// Whether the request is, or stands in for, a removal that the export allows.
  bool may_remove_for(const wire::Request& request) const {
    return (request.action == wire::Action::remove || request.replaces_removed) && options.allow_delete &&
           (options.overwrite || !request.unconfirmed);
  }
  bool may_overwrite_for(const wire::Request& request) const {
    return options.overwrite || may_remove_for(request);
  }
  /// Whether the export preserves owners, and `uid` has the request's object or had it before a chown.
  bool is_owner_in(const wire::Request& request, uint32_t uid) const;
};

/// One stretch of blocking work in an export, on one thread and for one user. It is the only way from a path
/// to a directory, one component at a time, so that no name, symbolic link or race leads outside.
/// Paths are relative to the export and have passed wire::check_path().
class Visit {
 public:
  static Result<Visit> begin(const Scope& scope, User user);

  const Scope& scope() const { return scope_; }

  /// Changes nothing. Nothing if there is no directory of that path. `provenance` is that of the request, and
  /// tells which directories are lent to it.
  Result<std::optional<Directory>> find(std::string_view path, const wire::Request& request = {}) const;
  /// Makes the directories that are missing, and syncs none.
  Result<Directory> make(std::string_view path, const wire::Request& request) const;
  /// Makes every entry on the way to `directory` durable. Fails if its path no longer leads to it.
  Result<> secure(const Directory& directory) const;
  /// secure(), and then the same for the entries in `directory`.
  Result<> sync(const Directory& directory) const;

  /// How to open the request's object, which a chown may not have reached yet.
  Opening opening_for(const wire::Request& request, const struct stat& status) const;

  /// Call when a request has had its effect, or may have: if it fails after that, its sender must be told.
  void note_effect() const { had_effect_ = true; }
  /// Whether note_effect() was called since the last call to this.
  bool take_effect() const { return std::exchange(had_effect_, false); }

 private:
  Visit(const Scope& scope, Directory root, Identity identity)
      : scope_(scope), root_(std::move(root)), identity_(std::move(identity)) {}
  std::shared_ptr<const Lenders> lenders_for(const wire::Request& request) const;
  Result<Directory> copy_root(std::shared_ptr<const Lenders> lenders) const;

  const Scope& scope_;
  Directory root_;
  Identity identity_;
  mutable bool had_effect_ = false;
};

}  // namespace penstock::receive
