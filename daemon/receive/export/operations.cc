#include "receive/export/operations.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/crash_point.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/name_sync.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "disk/reread.h"
#include "receive/export/commit_log.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/export_binding.h"
#include "receive/export/identity.h"
#include "receive/export/kept_file.h"
#include "receive/export/merge.h"
#include "receive/export/occupant.h"
#include "receive/export/permissions.h"
#include "receive/export/replace.h"
#include "receive/export/temporary.h"
#include "receive/export/temporary_sweeper.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

using wire::Request;

/// What a path leads to, if anything.
struct Found {
  std::optional<Directory> parent;
  std::string name;
  std::optional<struct stat> status;

  Entry entry() const { return {*parent, name}; }
  bool has_type_of(const Request& request) const {
    return status && (status->st_mode & S_IFMT) == (request.attributes.mode & S_IFMT);
  }
  /// It refers to this.
  Result<std::optional<Occupant>> occupant(const ExportAccess& access, const Request& request) const {
    if (!parent) return std::nullopt;
    return Occupant::find(access, request, entry());
  }
};

Result<Found> find(const ExportAccess& access, const Request& request, std::string_view path) {
  Found found{.parent = TRY(access.find(parent_of(path), request)), .name = std::string(name_of(path))};
  if (found.parent) found.status = TRY(found.entry().look_up());
  return found;
}

/// The same for the request's own path, but it makes the parent if that is missing.
Result<Found> prepare(const ExportAccess& access, const Request& request) {
  Found found{.parent = TRY(access.make(parent_of(request.path), request)),
              .name = std::string(name_of(request.path))};
  found.status = TRY(found.entry().look_up());
  return found;
}

Failure gone(std::string_view path) {
  return fail(ENOENT, "{} was removed or replaced on the receiver. Write it again, or discard the change.",
              printable(path));
}

/// Nothing unless `found` is what the sender delivered, and not someone's replacement.
Result<std::optional<Occupant>> delivered_at(const ExportAccess& access, const Request& request,
                                             const Found& found) {
  std::optional<Occupant> there = TRY(found.occupant(access, request));
  if (!there || !TRY(there->is_as_delivered())) return std::nullopt;
  return there;
}

/// Ends a `rename` or `link` whose source is missing. It may have been done before, or else it cannot be.
Result<> confirm_done(const ExportAccess& access, const Request& request) {
  const Found target = TRY(find(access, request, request.path));
  std::optional<Occupant> there = TRY(target.occupant(access, request));
  if (!there || !target.has_type_of(request)) return gone(request.source);
  const bool is_file = S_ISREG(there->status().st_mode);
  if (!TRY(is_file ? there->has_content() : there->is_as_delivered())) return gone(request.source);
  if (is_file) TRY(sync_fd(TRY(there->open()).fd.get()));  // It may be a copy that somebody has just made.
  TRY(access.sync(*target.parent));
  return there->confirm_same(TRY(target.entry().look_up()));
}

Result<bool> is_empty(const Directory& directory) {
  bool empty = true;
  TRY(directory.list([&](const std::string&) {
    empty = false;
    return false;
  }));
  return empty;
}

Result<> make_directory(const ExportAccess& access, const Request& request, bool change_existing) {
  if (request.path.empty()) return {};  // The root of an export is its administrator's.
  const Found found = TRY(prepare(access, request));
  bool is_new = !found.status || !S_ISDIR(found.status->st_mode);
  if (found.status && is_new) {
    if (!access.binding().may_remove_for(request)) return other_type_in_the_way(*found.status);
    TRY(remove_name(access, request, found.entry()));
  }
  if (is_new) is_new = TRY(create_directory(found.entry(), request));
  if (!is_new) access.note_existing();
  access.note_effect();
  const Directory directory = TRY(found.parent->open_child(found.name));
  const struct stat status = TRY(examine(directory.fd()));
  // An attempt that was cut short may have left it so. The lender could remove an empty one anyway.
  if (may_be_made_on_loan(*found.parent, status) &&
      (is_new || (!change_existing && TRY(is_empty(directory))))) {
    TRY(take_over(directory.fd()));
    is_new = true;
  }
  const bool changes_hands = !request.provenance.former_owners.empty() &&
                             status.st_uid != current_user().uid &&
                             access.binding().is_owner_in(request, status.st_uid);
  const bool changes = is_new || change_existing || changes_hands;
  if (changes) TRY(update_directory(access, request, directory));
  crash_point("receive.directory_made");
  if (changes) return access.sync(directory);
  return access.sync_ancestors(directory);
}

/// Calls `make` for the final name or, if that is taken, for a temporary one that then replaces it. `make`
/// returns 0 or an errno value.
template <class Make>
Result<> make_name(const ExportAccess& access, const Request& request, const Found& target,
                   const Make& make) {
  const auto cannot_create = [](int code) { return fail(code, "cannot create it: {}", errno_text(code)); };
  if (!target.status) {
    const int code = make(target.entry());
    if (code == 0) return {};
    if (code != EEXIST) return cannot_create(code);
  }
  TemporarySweeper::Registration registration = access.binding().sweeper.register_in(target.parent->path());
  const Entry temporary{*target.parent, access.binding().temporary_name(request.version)};
  TRY(remove_temporary(temporary));
  if (const int code = make(temporary); code != 0) return cannot_create(code);
  crash_point("receive.link_made");
  Result<> moved = move_into_place(access, request, temporary, target.entry());
  if (remove_temporary(temporary)) registration.withdraw();
  return moved;
}

Result<> make_symlink(const ExportAccess& access, const Request& request) {
  const Found target = TRY(prepare(access, request));
  if (!target.status || target.entry().read_link() != request.source) {
    TRY(make_name(access, request, target, [&](const Entry& entry) {
      const auto make = [&] {
        return ::symlinkat(request.source.c_str(), entry.directory.fd(), entry.name.c_str());
      };
      if (entry.directory.attempt(make) != 0) return errno;
      return 0;
    }));
  }
  access.note_effect();
  TRY(update_link(access, request, target.entry()));
  return access.sync(*target.parent);
}

Result<> make_link(const ExportAccess& access, const Request& request) {
  const Found source = TRY(find(access, request, request.source));
  const std::optional<Occupant> object = TRY(delivered_at(access, request, source));
  if (!object) return confirm_done(access, request);
  if ((object->status().st_mode & (S_ISUID | S_ISGID)) != 0) {
    return fail(EPERM, "{} is setuid or setgid there. Write a copy instead.", printable(request.source));
  }
  const Found target = TRY(prepare(access, request));
  TRY(object->confirm_same(TRY(source.entry().look_up())));
  if (!target.status || id_of(*target.status) != id_of(object->status())) {
    TRY(make_name(access, request, target,
                  [&](const Entry& entry) { return link_entry(access, request, source.entry(), entry); }));
  }
  access.note_effect();
  const std::optional<Occupant> linked = TRY(target.occupant(access, request));
  if (!linked) return changed_meanwhile();
  TRY(object->confirm_same(linked->status()));
  if (S_ISREG(linked->status().st_mode))
    TRY(sync_fd(TRY(linked->open()).fd.get()));  // For its count of links.
  return access.sync(*target.parent);
}

Result<> rename(const ExportAccess& access, const Request& request) {
  const Found source = TRY(find(access, request, request.source));
  const std::optional<Occupant> object = TRY(delivered_at(access, request, source));
  if (request.source == request.path || !object) {
    TRY(confirm_done(access, request));
    if (source.parent) TRY(access.binding().syncs.join(*source.parent));
    return {};
  }
  const Found target = TRY(prepare(access, request));
  TRY(access.sync_ancestors(*target.parent));  // First, or a power cut could lose both names.
  TRY(object->confirm_same(TRY(source.entry().look_up())));
  const bool is_directory = S_ISDIR(object->status().st_mode);
  std::vector<TemporarySweeper::Registration> registrations;
  if (is_directory) registrations = access.binding().sweeper.follow(request.source, request.path);
  if (!is_directory && object->status().st_nlink > 1 && target.status &&
      id_of(*target.status) == id_of(object->status())) {
    TRY(access.binding().syncs.join(*target.parent));
    TRY(source.entry().unlink());  // Here rename(2) would do nothing.
  } else {
    Result<> moved = move_into_place(access, request, source.entry(), target.entry());
    if (!moved && is_directory && target.has_type_of(request) && calls_for_merge(request, moved.error())) {
      moved = merge_directory(access, request, source.entry(), target.entry());
    }
    if (is_directory) {  // Even after an error: a file server may do a rename and then lose its reply.
      access.binding().syncs.forget(source.entry());
      access.binding().syncs.forget(target.entry());
    }
    TRY(moved);
  }
  if (is_directory) {
    // For temporaries made meanwhile.
    registrations = access.binding().sweeper.follow(request.source, request.path);
  }
  access.note_effect();
  crash_point("receive.moved");
  TRY(access.binding().syncs.join(*target.parent));
  if (source.parent->id() == target.parent->id()) return {};
  return access.binding().syncs.join(*source.parent);
}

/// Root's `rm` of what it gave to a user needs that user's rights if the directory is sticky.
Result<uint32_t> remover_of(const ExportAccess& access, const Request& request, const Found& found) {
  const uint32_t owner = found.status->st_uid;
  const bool may_borrow = request.user.uid == 0 && owner != 0 && access.binding().is_owner_in(request, owner);
  if (may_borrow && (TRY(examine(found.parent->fd())).st_mode & S_ISVTX) != 0) return owner;
  return current_user().uid;
}

Result<> remove(const ExportAccess& access, const Request& request) {
  if (!access.binding().options.allow_delete) return {};
  const Found found = TRY(find(access, request, request.path));
  if (!found.parent) return {};
  // The sender may know a file here only by the link that was to replace it, or the reverse.
  const bool is_meant =
      found.has_type_of(request) || (found.status && access.binding().options.overwrite &&
                                     !S_ISDIR(found.status->st_mode) && !S_ISDIR(request.attributes.mode));
  if (is_meant && !access.binding().may_remove_for(request)) {
    return fail(
        EEXIST,
        "its delivery was never confirmed, so what has that name there may be somebody else's, and the "
        "export sets overwrite = false. Remove it on the receiver, or keep it with `penstock discard`.");
  }
  if (is_meant) {
    const ActingAs remover(TRY(remover_of(access, request, found)));
    if (S_ISDIR(found.status->st_mode)) {
      TRY(remove_directory(access, found.entry()));
    } else {
      TRY(remove_name(access, request, found.entry()));
    }
  }
  access.note_effect();
  crash_point("receive.removed");
  return access.binding().syncs.join(*found.parent);
}

Result<> change_attributes(const ExportAccess& access, const Request& request) {
  // Only a foreign directory has a digest. Any other is made if it is missing.
  if (S_ISDIR(request.attributes.mode) && !request.digest) return make_directory(access, request, true);
  const Found found = TRY(find(access, request, request.path));
  const std::optional<Occupant> object = TRY(delivered_at(access, request, found));
  if (!object) return gone(request.path);
  if (S_ISDIR(object->status().st_mode)) return make_directory(access, request, true);
  if (S_ISLNK(object->status().st_mode)) {
    access.note_effect();
    TRY(update_link(access, request, found.entry()));
    return access.binding().syncs.join(*found.parent);
  }
  const RegularFile file = TRY(object->open());
  access.note_effect();
  TRY(update_file(access, request, file.fd.get()));
  crash_point("receive.attributes_set");
  return sync_fd(file.fd.get());
}

Result<RegularFile> open_delivered(const ExportAccess& access, const Request& request) {
  const Found found = TRY(find(access, request, request.path));
  if (!found.status) return fail(ESTALE, "it is no longer there. Write it again, or forget it.");
  RegularFile file =
      TRY(found.parent->open_regular(found.name, O_RDONLY, access.opening_for(request, *found.status)));
  if (request.length == 0 && file.size_bytes() != request.size_bytes) {
    return fail(ESTALE, "it has {} bytes there, but was delivered with {}. Write it again, or forget it.",
                file.size_bytes(), request.size_bytes);
  }
  return file;
}

Result<> verify(const ExportAccess& access, const Request& request, Sums& sums) {
  const RegularFile file = TRY(open_delivered(access, request));
  std::vector<Summer> summers = TRY(make_summers(request.wanted_sums));
  const Checksum content =
      TRY(disk::reread_from_disk(file.fd.get(), file.size_bytes(), access.binding().cancelled, summers));
  sums = sums_of(summers);
  if (content.digest() == request.digest) return {};
  return fail(ESTALE, "its content there differs from what was delivered. Write it again, or forget it.");
}

Result<> check(const ExportAccess& access, const Request& request) {
  if (request.path.empty()) return {};  // ExportAccess has found the root.
  const auto lost = [](std::string_view cause) {
    return fail(ESTALE, "{}. Run `penstock forget` on it, and copy it again.", cause);
  };
  const Found found = TRY(find(access, request, request.path));
  // Opening a directory makes NFS ask again for the names in it. One that may only be passed cannot be
  // opened.
  if (found.parent && !S_ISREG(request.attributes.mode)) {
    const Result<Fd> opened = found.parent->reopen();
    if (!opened && !lacks_rights(opened.error().code)) return fail(opened.error());
  }
  std::optional<Occupant> there = TRY(found.occupant(access, request));
  if (!there) return lost("it is no longer there");
  const mode_t type = request.attributes.mode & S_IFMT;
  if ((there->status().st_mode & S_IFMT) != type) return lost("something of another type has its name there");
  if (S_ISLNK(type) && found.entry().read_link() != request.source)
    return lost("it has another target there");
  if (!S_ISREG(type) || there->has_stamp(request.size_bytes, request.attributes.mtime_ns)) return {};
  if (!there->is_file_of(request.size_bytes)) {
    return lost(fmt::format("it has {} bytes there, but was delivered with {}", there->status().st_size,
                            request.size_bytes));
  }
  if (!TRY(there->has_content())) return lost("its content there differs from what was delivered");
  return there->confirm_same(TRY(found.entry().look_up()));
}

Result<> carry_out(const ExportAccess& access, const Request& request, Sums& sums) {
  switch (request.action) {
    case wire::Action::directory:
      return make_directory(access, request, false);
    case wire::Action::symlink:
      return make_symlink(access, request);
    case wire::Action::link:
      return make_link(access, request);
    case wire::Action::rename:
      return rename(access, request);
    case wire::Action::remove:
      return remove(access, request);
    case wire::Action::attributes:
      return change_attributes(access, request);
    case wire::Action::verify:
      return verify(access, request, sums);
    case wire::Action::check:
      return check(access, request);
    case wire::Action::keep:
      return KeptFile::keep(access, request);
    case wire::Action::release:
      return KeptFile::release(access, *request.kept);
    case wire::Action::fence:
    case wire::Action::witness:
    case wire::Action::measure:
    case wire::Action::file:
    case wire::Action::fetch:
    case wire::Action::look:
    case wire::Action::list:
    case wire::Action::digests:
    case wire::Action::map:
    case wire::Action::compare:
      break;
  }
  return fail(EINVAL, "this action moves content");
}

/// Does what the syncs of directories leave undone on some file systems, after a request has succeeded.
Result<> sync_changed_names(const ExportAccess& access, const Request& request) {
  const wire::Action action = request.action;
  const bool changes_names = action == wire::Action::symlink || action == wire::Action::link ||
                             action == wire::Action::rename ||
                             (action == wire::Action::remove && access.binding().options.allow_delete) ||
                             (action == wire::Action::directory && !access.has_met_existing());
  if (!changes_names || request.path.empty()) return {};
  std::optional<Directory> parent = TRY(access.find(parent_of(request.path), request));
  if (!parent || !names_need_file_sync(parent->fd())) return {};
  return sync_names_through_new_file(access, std::move(*parent));
}

}  // namespace

Performed perform(const ExportBinding& binding, const Request& request) {
  Performed performed;
  if (const Result<ExportAccess> access = ExportAccess::begin(binding, request.user)) {
    performed.result = carry_out(*access, request, performed.sums);
    if (performed.result) performed.result = sync_changed_names(*access, request);
    performed.maybe_done = access->take_effect();
    performed.was_there = access->has_met_existing();
  } else {
    performed.result = fail(access.error());
  }
  if (!performed.result) return performed;
  performed.result = log_commits(binding, std::array{&request});
  performed.maybe_done = true;
  return performed;
}

Result<RegularFile> open_delivered(const ExportBinding& binding, const Request& request) {
  const ExportAccess access = TRY(ExportAccess::begin(binding, request.user));
  if (!request.kept) return open_delivered(access, request);
  std::optional<KeptFile> kept = TRY(KeptFile::open(access, *request.kept, O_RDONLY));
  if (!kept) return fail(ESTALE, "its hidden file is gone. Write the file again.");
  return RegularFile{kept->take_fd(), kept->status()};
}

}  // namespace penstock::receive
