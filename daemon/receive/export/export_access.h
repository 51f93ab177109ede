#pragma once

#include <sys/stat.h>

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "base/attributes.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_binding.h"
#include "receive/export/identity.h"
#include "receive/export/lenders.h"
#include "wire/messages.h"

namespace penstock::receive {

/// One stretch of blocking work in an export, on one thread and for one user. It is the only way from a path
/// to a directory, so that no name, symbolic link or race leads outside.
/// Paths are relative to the export and have passed wire::check_path().
class ExportAccess {
 public:
  static Result<ExportAccess> begin(const ExportBinding& binding, User user);

  const ExportBinding& binding() const { return binding_; }

  /// Changes nothing. Nothing if there is no directory of that path. `provenance` is that of the request, and
  /// tells which directories are lent to it.
  Result<std::optional<Directory>> find(std::string_view path, const wire::Request& request = {}) const;
  /// Makes the directories that are missing, and syncs none.
  Result<Directory> make(std::string_view path, const wire::Request& request) const;
  /// Makes every entry on the way to `directory` durable. Fails if its path no longer leads to it.
  Result<> sync_ancestors(const Directory& directory) const;
  /// sync_ancestors(), and then the same for the entries in `directory`.
  Result<> sync(const Directory& directory) const;

  /// How to open the request's object, which a chown may not have reached yet.
  Opening opening_for(const wire::Request& request, const struct stat& status) const;

  /// Call when a request has had its effect, or may have: if it fails after that, its sender must be told.
  void note_effect() const { had_effect_ = true; }
  /// Call when the directory that a request is to make is there already.
  void note_existing() const { has_met_existing_ = true; }
  bool has_met_existing() const { return has_met_existing_; }
  /// Whether note_effect() was called since the last call to this.
  bool take_effect() const {
    const bool had_effect = had_effect_;
    had_effect_ = false;
    return had_effect;
  }

 private:
  ExportAccess(const ExportBinding& binding, Directory root, Identity identity)
      : binding_(binding), root_(std::move(root)), identity_(std::move(identity)) {}
  std::shared_ptr<const Lenders> lenders_for(const wire::Request& request) const;

  const ExportBinding& binding_;
  Directory root_;
  Identity identity_;
  mutable bool had_effect_ = false;
  mutable bool has_met_existing_ = false;
};

}  // namespace penstock::receive
