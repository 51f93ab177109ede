#include "receive/export/replace.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/path.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/export_binding.h"
#include "receive/export/foreign.h"
#include "receive/export/identity.h"
#include "receive/export/occupant.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

/// Another spool's temporary that changed this recently counts as that sender's file.
constexpr Duration kStillInUse = std::chrono::minutes(1);
/// A directory with more temporaries than this is left to the sweep.
constexpr size_t kMaxLeftovers = 65536;
/// How often a name that keeps changing is judged anew.
constexpr int kMaxJudgements = 3;

bool may_write_in(const Directory& directory) {
  return directory.is_lent() || ::faccessat(directory.fd(), ".", W_OK | X_OK, AT_EACCESS) == 0;
}

bool is_of_request(const ExportAccess& access, const wire::Request& request, const Entry& entry) {
  const auto status = entry.look_up();
  return status && (!*status || access.binding().is_owner_in(request, (*status)->st_uid));
}

/// A sticky directory's owner could replace it, but lends that right to nobody except root.
bool is_anothers_in_sticky(const ExportAccess& access, const wire::Request& request, const Entry& entry) {
  if (request.user.uid == 0) return false;
  const Result<struct stat> directory = examine(entry.directory.fd());
  return (!directory || (directory->st_mode & S_ISVTX) != 0) && !is_of_request(access, request, entry);
}

/// Makes a call that gives `from` the name `to`. Returns 0 or an errno value.
///
/// Root's `mv alice/f bob/f` takes the rights of two users at once, as does replacing a file in a sticky
/// directory after its chown. Then the daemon steps in, but only for what is the request's own.
template <class Call>
int attempt_between(const ExportAccess& access, const wire::Request& request, const Entry& from,
                    const Entry& to, const Call& call) {
  if (call() == 0) return 0;
  const int denial = errno;
  if (!lacks_rights(denial) || is_anothers_in_sticky(access, request, to)) return denial;
  if (to.directory.attempt(call) == 0) return 0;
  const int code = errno;
  const bool has_root_acted =
      from.directory.is_lent() || to.directory.is_lent() || !request.provenance.former_owners.empty();
  if (!lacks_rights(code) || !has_root_acted || !may_write_in(to.directory)) return code;
  if (request.action == wire::Action::rename && !may_write_in(from.directory)) return code;
  if (!is_of_request(access, request, from)) return code;
  if (!to.directory.is_lent() && !is_of_request(access, request, to)) return code;
  const ActingAs daemon(::geteuid());
  if (call() != 0) return errno;
  return 0;
}

int rename_entry(const ExportAccess& access, const wire::Request& request, const Entry& from, const Entry& to,
                 unsigned flags = 0) {
  return attempt_between(access, request, from, to, [&] {
    return ::renameat2(from.directory.fd(), from.name.c_str(), to.directory.fd(), to.name.c_str(), flags);
  });
}

int rename_without_replacing(const ExportAccess& access, const wire::Request& request, const Entry& from,
                             const Entry& to) {
  const int code = rename_entry(access, request, from, to, RENAME_NOREPLACE);
  if (code != EINVAL && code != ENOSYS) return code;
  // NFS and Lustre lack the flag, but a hard link never replaces either.
  if (link_entry(access, request, from, to) == 0) {
    const Result<> unlinked = from.unlink();
    if (!unlinked) access.note_effect();
    return unlinked ? 0 : unlinked.error().code;
  }
  // For a directory, or without hard links, all that is left is to look first.
  const auto there = to.look_up();
  if (!there) return there.error().code;
  if (*there) return EEXIST;
  return rename_entry(access, request, from, to);
}

bool is_leftover(const ExportBinding& binding, const Entry& entry) {
  std::string_view rest = entry.name;
  if (!rest.starts_with(kTemporaryPrefix)) return false;
  rest.remove_prefix(kTemporaryPrefix.size());
  if (rest.starts_with(binding.writer_id) || rest.find('-') != binding.writer_id.size()) return true;
  // No other spool writes there, so it is this one's, from before it changed its receiver.
  if (('/' + entry.directory.path()).find(fmt::format("/{}", kHiddenPrefix)) != std::string::npos)
    return true;
  const auto status = entry.look_up();
  // The real clock, because the kernel stamped the file by it.
  return status && (!*status || wall_time_ns() - to_ns((*status)->st_ctim) > kStillInUse.count());
}

/// Empties a directory that holds nothing but leftovers, and leaves any other alone.
Result<> remove_leftovers(const ExportBinding& binding, const Entry& entry) {
  const Directory directory = TRY(entry.directory.open_child(entry.name));
  std::vector<std::string> names;
  bool only_leftovers = true;
  TRY(directory.list([&](const std::string& name) {
    names.push_back(name);
    only_leftovers = names.size() <= kMaxLeftovers && is_leftover(binding, {directory, name});
    return only_leftovers;
  }));
  if (!only_leftovers) return {};
  for (const std::string& name : names) TRY(Entry{directory, name}.unlink());
  return {};
}

/// Deals with what rename(2) will not replace: an object of the other type, or a directory with entries.
Result<> clear_the_way(const ExportAccess& access, const wire::Request& request, const Entry& from,
                       const Entry& to) {
  const std::optional<struct stat> source = TRY(from.look_up());
  const std::optional<struct stat> target = TRY(to.look_up());
  if (!source || !target || (!S_ISDIR(source->st_mode) && !S_ISDIR(target->st_mode))) return {};
  if (S_ISDIR(source->st_mode) != S_ISDIR(target->st_mode) && !access.binding().may_remove_for(request)) {
    return other_type_in_the_way(*target);
  }
  if (!S_ISDIR(target->st_mode)) return to.unlink();
  if (TRY(remove_directory(access, to))) return {};
  return fail(ENOTEMPTY,
              "a directory of that name has files in it there. Move it away, or use another name.");
}

Result<> conclude_rename(const ExportAccess& access, int code) {
  // A file server may do a rename and then lose its reply.
  if (code == 0 || code == ENOENT || code == EIO || code == ETIMEDOUT) access.note_effect();
  if (code != 0) return fail(code, "cannot give it its name: {}", errno_text(code));
  return {};
}

Result<> rename_over(const ExportAccess& access, const wire::Request& request, const Entry& from,
                     const Entry& to) {
  int code = rename_entry(access, request, from, to);
  if (code == EISDIR || code == ENOTDIR || code == ENOTEMPTY || code == EEXIST) {
    TRY(clear_the_way(access, request, from, to));
    code = rename_entry(access, request, from, to);
  }
  return conclude_rename(access, code);
}

}  // namespace

Failure would_overwrite() {
  return fail(
      EEXIST,
      "something else has that name there, and the export sets overwrite = false. Use another name, or "
      "remove it on the receiver.");
}

Failure other_type_in_the_way(const struct stat& there) {
  const char* const type = S_ISDIR(there.st_mode)   ? "directory"
                           : S_ISLNK(there.st_mode) ? "symbolic link"
                                                    : "file";
  return fail(S_ISDIR(there.st_mode) ? EISDIR : ENOTDIR,
              "a {} has that name there. Move it away, or use another name.", type);
}

int link_entry(const ExportAccess& access, const wire::Request& request, const Entry& from, const Entry& to) {
  return attempt_between(access, request, from, to, [&] {
    return ::linkat(from.directory.fd(), from.name.c_str(), to.directory.fd(), to.name.c_str(), 0);
  });
}

Result<> remove_name(const ExportAccess& access, const wire::Request& request, const Entry& entry) {
  if (!spares_foreign(request)) return entry.unlink();
  for (int round = 0; round < kMaxJudgements; ++round) {
    std::optional<Occupant> there = TRY(Occupant::find(access, request, entry));
    if (!there) return {};
    TRY(check_precondition(request, *there));
    if (TRY(there->is_current())) return entry.unlink();
  }
  return changed_meanwhile();
}

Result<bool> remove_directory(const ExportAccess& access, const Entry& entry) {
  const auto occupied = [](const Result<>& removed) {
    return !removed && (removed.error().code == ENOTEMPTY || removed.error().code == EEXIST);
  };
  Result<> removed = entry.unlink(AT_REMOVEDIR);
  if (occupied(removed)) {
    TRY(remove_leftovers(access.binding(), entry));
    removed = entry.unlink(AT_REMOVEDIR);
  }
  if (occupied(removed)) return false;
  access.binding().syncs.forget(entry);
  TRY(std::move(removed));
  return true;
}

bool replaces_unread(const ExportBinding& binding, const wire::Request& request) {
  return binding.may_overwrite_for(request) && !spares_foreign(request);
}

Result<> check_replaceable(const ExportAccess& access, const wire::Request& request, const Entry& from,
                           const Entry& to, Occupant& there) {
  if (S_ISLNK(there.status().st_mode)) {
    const std::optional<std::string> target = from.read_link();
    if (target && target == to.read_link()) return {};
  }
  if (access.binding().may_overwrite_for(request)) return check_precondition(request, there);
  if (S_ISDIR(request.attributes.mode) || !TRY(there.has_content())) return would_overwrite();
  return {};
}

Result<> move_into_place(const ExportAccess& access, const wire::Request& request, const Entry& from,
                         const Entry& to) {
  if (replaces_unread(access.binding(), request)) {
    return rename_over(access, request, from, to);
  }
  for (int round = 0; round < kMaxJudgements; ++round) {
    const int code = rename_without_replacing(access, request, from, to);
    if (code != EEXIST) return conclude_rename(access, code);
    const std::optional<Occupant> source = TRY(Occupant::find(access, request, from));
    if (!source) return conclude_rename(access, ENOENT);
    std::optional<Occupant> there = TRY(Occupant::find(access, request, to));
    if (!there) continue;
    if (id_of(there->status()) == id_of(source->status()) && !S_ISDIR(source->status().st_mode) &&
        there->status().st_nlink > 1) {
      access.note_effect();  // A file server has made the link, and lost its reply.
      return from.unlink();
    }
    TRY(check_replaceable(access, request, from, to, *there));
    if (!TRY(there->is_current())) continue;
    TRY(source->confirm_same(TRY(from.look_up())));
    return rename_over(access, request, from, to);
  }
  return changed_meanwhile();
}

}  // namespace penstock::receive
