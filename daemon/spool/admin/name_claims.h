#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "spool/ledger/ledger.h"

namespace penstock::spool {

/// The names that commands under way still need, and that therefore are not forgotten for their age.
class NameClaims {
 public:
  /// While it lives, all at and below some paths is claimed, wherever that is moved.
  class OnPaths final : private Ledger::Observer {
   public:
    /// No paths: the whole mount.
    OnPaths(NameClaims& claims, std::vector<std::string> paths) EXCLUDES(spool_lock);
    OnPaths(const OnPaths&) = delete;
    OnPaths& operator=(const OnPaths&) = delete;
    ~OnPaths() override EXCLUDES(spool_lock);

    bool covers(std::string_view path) const REQUIRES(spool_lock);

   private:
    void on_commit(const Changes& changes) override REQUIRES(spool_lock);

    NameClaims& claims_;
    std::vector<std::string> paths_ GUARDED_BY(spool_lock);
  };

  /// `put -r` makes directories and symbolic links through the mount, and comes back to them just after its
  /// last job. So they are all claimed while this lives, and for a moment longer.
  class OnDirectories {
   public:
    explicit OnDirectories(NameClaims& claims) EXCLUDES(spool_lock);
    OnDirectories(const OnDirectories&) = delete;
    OnDirectories& operator=(const OnDirectories&) = delete;
    ~OnDirectories() EXCLUDES(spool_lock);

   private:
    NameClaims& claims_;
  };

  explicit NameClaims(Ledger& ledger) : ledger_(ledger) {}

  bool covers(std::string_view path) const REQUIRES(spool_lock);
  bool covers_directories() const REQUIRES(spool_lock);

 private:
  Ledger& ledger_;
  std::vector<const OnPaths*> on_paths_ GUARDED_BY(spool_lock);
  size_t on_directories_ GUARDED_BY(spool_lock) = 0;
  Instant directories_until_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
