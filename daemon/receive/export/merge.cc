#include "receive/export/merge.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/crash_point.h"
#include "base/path.h"
#include "base/patterns.h"
#include "base/text.h"
#include "disk/reread.h"
#include "receive/export/export_binding.h"
#include "receive/export/identity.h"
#include "receive/export/occupant.h"
#include "receive/export/permissions.h"
#include "receive/export/replace.h"

namespace penstock::receive {
namespace {

/// So many of a directory's markers, the newest, go in the order of their times. The others go before them.
constexpr size_t kMaxSortedMarkers = 1024;

/// Each is durable in the whole tree before the next begins. A directory that only the source has moves in
/// one step, with links and markers that may speak of the files around it.
enum class Stage { files, directories, links };

Stage stage_of(const struct stat& status) {
  if (S_ISDIR(status.st_mode)) return Stage::directories;
  return S_ISLNK(status.st_mode) ? Stage::links : Stage::files;
}

/// One name, in a directory of the source and in its counterpart.
struct Pair {
  Entry from;
  Entry to;
  struct stat status{};
  std::optional<struct stat> there;

  bool are_directories() const { return S_ISDIR(status.st_mode) && there && S_ISDIR(there->st_mode); }
  bool are_one_file() const { return there && id_of(*there) == id_of(status); }
};

/// Two directories that become one.
struct Level {
  Directory from;
  Directory to;
};

Result<Pair> look_at(const Entry& from, const Entry& to) {
  const std::optional<struct stat> status = TRY(from.look_up());
  if (!status) return changed_meanwhile();
  const std::optional<struct stat> there = TRY(to.look_up());
  return Pair{from, to, *status, there};
}

Result<Pair> look_at(const Level& level, const std::string& name) {
  return look_at({level.from, name}, {level.to, name});
}

Result<> naming(const Entry& entry, const Result<>& result) {
  if (result) return {};
  return fail(result.error().code, "in the merge with the directory that the export has kept, at {}: {}",
              printable(join_path(entry.directory.path(), entry.name)), result.error().message);
}

class Merge {
 public:
  Merge(const ExportAccess& access, const wire::Request& request) : access_(access), request_(request) {}

  /// Changes nothing.
  Result<> check(const Pair& pair) const {
    if (!pair.there || pair.are_one_file()) return {};
    if (!pair.are_directories()) return naming(pair.to, check_replacement(pair));
    return for_each(TRY(enter(pair)), [&](const Pair& inner) { return check(inner); });
  }

  Result<> merge(const Pair& directories, const wire::Request& request) const {
    for (const Stage stage : {Stage::files, Stage::directories, Stage::links})
      TRY(move_all(directories, stage));
    return finish(directories, request);
  }

 private:
  bool is_marker(const Pair& pair) const {
    return any_component_matches(pair.from.name, *request_.merge_last);
  }

  /// The longest path bounds the depth, and with it memory and descriptors.
  Result<Level> enter(const Pair& pair) const {
    Level level{TRY(pair.from.directory.open_child(pair.from.name)),
                TRY(pair.to.directory.open_child(pair.to.name))};
    if (level.to.path().size() > request_.path.size() + kMaxPathBytes) {
      return fail(ENAMETOOLONG, "its tree is too deep to be merged. Move the old one away on the receiver.");
    }
    return level;
  }

  /// Temporaries are left out: they go with their directory.
  Result<> for_each(const Level& level, const std::function<Result<>(const Pair&)>& visit) const {
    const uint32_t user = current_user().uid;
    const auto take = [&](const std::string& name) -> Result<> {
      if (access_.binding().cancelled) return fail(ECANCELED, "the link has ended. It will be tried again.");
      const ActingAs requester(user);  // The listing may be done as the directory's owner.
      return visit(TRY(look_at(level, name)));
    };
    Result<> taken;
    TRY(level.from.list([&](const std::string& name) {
      if (!name.starts_with(kTemporaryPrefix)) taken = take(name);
      return taken.has_value();
    }));
    return taken;
  }

  /// The request that would rename this entry alone.
  Result<wire::Request> request_for(const Pair& pair) const {
    wire::Request request = request_;
    request.merge_last.reset();
    request.attributes.mode = pair.status.st_mode;
    request.attributes.atime_ns = to_ns(pair.status.st_atim);
    request.attributes.mtime_ns = to_ns(pair.status.st_mtim);
    request.size_bytes = pair.status.st_size;
    request.digest.reset();
    // Only equal content could lift a refusal.
    if (!S_ISREG(pair.status.st_mode) || !pair.there || pair.there->st_size != pair.status.st_size ||
        replaces_unread(access_.binding(), request)) {
      return request;
    }
    const std::optional<Occupant> source = TRY(Occupant::find(access_, request, pair.from));
    if (!source) return changed_meanwhile();
    const RegularFile file = TRY(source->open());
    request.digest =
        TRY(disk::reread(file.fd.get(), file.size_bytes(), access_.binding().cancelled)).digest();
    return request;
  }

  static Result<> check_types(const Pair& pair) {
    if (pair.there && S_ISDIR(pair.status.st_mode) != S_ISDIR(pair.there->st_mode)) {
      return other_type_in_the_way(*pair.there);
    }
    return {};
  }

  Result<> check_replacement(const Pair& pair) const {
    TRY(check_types(pair));
    if (replaces_unread(access_.binding(), request_)) return {};
    const wire::Request request = TRY(request_for(pair));
    std::optional<Occupant> there = TRY(Occupant::find(access_, request, pair.to));
    if (!there) return {};
    return check_replaceable(access_, request, pair.from, pair.to, *there);
  }

  Result<> move(const Pair& pair) const {
    TRY(check_types(pair));
    if (pair.are_one_file()) {  // Here rename(2) would do nothing.
      TRY(access_.binding().syncs.join(pair.to.directory));
      return pair.from.unlink();
    }
    const Result<> moved = move_into_place(access_, TRY(request_for(pair)), pair.from, pair.to);
    if (S_ISDIR(pair.status.st_mode)) {
      access_.binding().syncs.forget(pair.from);
      access_.binding().syncs.forget(pair.to);
    }
    TRY(moved);
    crash_point("receive.moved");
    return {};
  }

  /// Even if nothing has moved: an attempt that was cut short may have left it unsynced.
  Result<> sync(const Level& level) const {
    TRY(access_.binding().syncs.join(level.to));
    return access_.binding().syncs.join(level.from);
  }

  Result<> move_all(const Pair& directories, Stage stage) const {
    const Level level = TRY(enter(directories));
    TRY(for_each(level, [&](const Pair& pair) -> Result<> {
      if (is_marker(pair)) return {};
      if (pair.are_directories()) return move_all(pair, stage);
      if (stage_of(pair.status) != stage) return {};
      return naming(pair.to, move(pair));
    }));
    return sync(level);
  }

  /// For a directory inside, whose mode is final and of whose owners the request knows nothing.
  Result<wire::Request> request_for_directory(const Pair& pair) const {
    wire::Request request = TRY(request_for(pair));
    request.provenance = {};
    return request;
  }

  Result<> move_marker(const Pair& pair) const {
    if (pair.are_directories()) return merge(pair, TRY(request_for_directory(pair)));
    return naming(pair.to, move(pair));
  }

  Result<> move_markers(const Level& level) const {
    std::set<std::pair<int64_t, std::string>> newest;
    const auto move_oldest = [&]() -> Result<> {
      return move_marker(TRY(look_at(level, newest.extract(newest.begin()).value().second)));
    };
    TRY(for_each(level, [&](const Pair& pair) -> Result<> {
      if (!is_marker(pair)) return changed_meanwhile();
      newest.emplace(to_ns(pair.status.st_mtim), pair.from.name);
      if (newest.size() > kMaxSortedMarkers) return move_oldest();
      return {};
    }));
    while (!newest.empty()) TRY(move_oldest());
    return {};
  }

  /// Moves the markers, which are all that is left, deepest first, and removes the source.
  Result<> finish(const Pair& directories, const wire::Request& request) const {
    const Level level = TRY(enter(directories));
    TRY(for_each(level, [&](const Pair& pair) -> Result<> {
      if (is_marker(pair) || !pair.are_directories()) return {};
      return finish(pair, TRY(request_for_directory(pair)));
    }));
    TRY(move_markers(level));
    access_.note_effect();
    TRY(update_directory(access_, request, level.to));
    TRY(sync(level));
    if (!TRY(remove_directory(access_, directories.from))) return changed_meanwhile();
    return {};
  }

  const ExportAccess& access_;
  const wire::Request& request_;
};

}  // namespace

bool calls_for_merge(const wire::Request& request, const Error& refusal) {
  // A directory that was merged into one above it could receive its own entries.
  return request.merge_last && (refusal.code == ENOTEMPTY || refusal.code == EEXIST) &&
         !is_within(request.source, request.path) && !is_within(request.path, request.source);
}

Result<> merge_directory(const ExportAccess& access, const wire::Request& request, const Entry& from,
                         const Entry& to) {
  const Pair directories = TRY(look_at(from, to));
  if (!directories.are_directories() || directories.are_one_file()) return changed_meanwhile();
  const Merge merge(access, request);
  TRY(merge.check(directories));
  return merge.merge(directories, request);
}

}  // namespace penstock::receive
