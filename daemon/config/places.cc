// Where the configured paths really lie, and which may not lie within which.

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "common/control/paths.h"
#include "config/config.h"
#include "config/document.h"

namespace penstock::config {
namespace {

enum class Kind { mount, spool, exported, secret, output };

struct Place {
  Kind kind;
  std::string_view what;
  std::string path;  ///< Canonical.
  int line = 0;
};

/// Why `inner` may not lie within `outer`, or nothing if it may.
std::string_view objection(Kind inner, Kind outer, bool same) {
  if (same && inner == Kind::output && outer == Kind::secret) return "it would be overwritten";
  if (outer == Kind::mount) return "the daemon would wait for itself";
  if (outer == Kind::spool && inner == Kind::spool) return "each mount needs a spool of its own";
  if (outer == Kind::spool && (inner == Kind::mount || inner == Kind::exported))
    return "a spool is the daemon's alone";
  if (outer == Kind::exported && inner == Kind::mount) return "what arrives there would be sent again";
  if (outer == Kind::exported && inner != Kind::exported) {
    return "senders could read and replace it";
  }
  return "";
}

/// Readable, and different for different mounts.
std::string spool_name(const std::string& mount_path) {
  Hash hash;
  hash.update(bytes_of(mount_path));
  return fmt::format("{}-{}", name_of(mount_path).substr(0, 64), hash.digest().hex().substr(0, 12));
}

class PlaceList {
 public:
  explicit PlaceList(const std::string& file) : file_(file) {}

  /// Returns the canonical path.
  Result<std::string> add(Kind kind, std::string_view what, const std::string& path, int line = 0) {
    Result<std::string> real = protocol::resolve_fully(path);
    if (!real) return mistake(file_, line, real.error().message);
    places_.push_back({kind, what, *real, line});
    return real;
  }

  Result<> check() const {
    for (const Place& inner : places_) {
      for (const Place& outer : places_) {
        if (&inner == &outer || !is_within(inner.path, outer.path)) continue;
        const std::string_view why = objection(inner.kind, outer.kind, inner.path == outer.path);
        if (why.empty()) continue;
        return mistake(file_, std::max(inner.line, outer.line),
                       fmt::format("{} {} {} {} {}: {}. Move one of them.", inner.what, printable(inner.path),
                                   inner.path == outer.path ? "is also" : "lies in", outer.what,
                                   printable(outer.path), why));
      }
    }
    return {};
  }

 private:
  const std::string& file_;
  std::vector<Place> places_;
};

}  // namespace

Result<> resolve_places(Config& config) {
  PlaceList places(config.file);
  config.state_dir = TRY(places.add(Kind::secret, "the state_dir", config.state_dir));
  TRY(places.add(Kind::secret, "the configuration", config.file));
  const std::string socket = TRY(places.add(Kind::secret, "the socket", config.socket));
  for (const KeyFile& key : config.keys) TRY(places.add(Kind::secret, "the key", key.path));
  if (!config.metrics_file.empty()) TRY(places.add(Kind::output, "the metrics_file", config.metrics_file));

  for (Mount& mount : config.mounts) {
    mount.path = TRY(places.add(Kind::mount, "the mount", mount.path, mount.line));
    mount.spool.mount_path = mount.path;
    std::string& spool = mount.spool.directory;
    if (spool.empty()) spool = join_path(config.state_dir, "spools/" + spool_name(mount.path));
    spool = TRY(places.add(Kind::spool, "the spool", spool, mount.line));
    mount.spool.runtime_directory = parent_of(socket).empty() ? "/" : parent_of(socket);
  }
  if (config.receive) {
    config.receive->state_directory = join_path(config.state_dir, "receive");
    for (size_t i = 0; i < config.receive->exports.size(); ++i) {
      // An export keeps the path that it was given, which may be a link that an administrator moves.
      const receive::ExportOptions& exported = config.receive->exports[i];
      const int line = config.export_lines.at(i);
      TRY(places.add(Kind::exported, "the export", exported.path, line));
      if (!exported.commit_log.empty())
        TRY(places.add(Kind::output, "the commit_log", exported.commit_log, line));
    }
  }
  return places.check();
}

}  // namespace penstock::config
