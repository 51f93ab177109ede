#include "library/put_walk.h"

#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "library/mounts.h"
#include "library/put_plan.h"

namespace penstock::client {

// As with cp, only a put without -r follows links.
PutWalk::PutWalk(const FullPutOptions& options, const std::vector<Mount>& mounts, const Selection* selection)
    : is_recursive_(options.recursive),
      mounts_(mounts),
      selection_(selection),
      exclusions_(options.excludes),
      sources_(!options.recursive && !options.remove_source && selection == nullptr, mounts) {}

void PutWalk::walk(const CopyItem& item, const Visitor& visitor) const {
  // The destination itself has nothing of this put beside it, but may have other items inside.
  visit({.entry = {AT_FDCWD, item.source, item.source},
         .source = {.path = item.source,
                    .target = item.target,
                    .in_transfer = item.in_transfer,
                    .selection = selection_},
         .is_marker = !item.is_destination && is_marker(mounts_, item.target)},
        visitor);
}

void PutWalk::visit(Found found, const Visitor& visitor) const {
  Source& source = found.source;
  const Result<struct stat> status = sources_.examine(found.entry);
  // What cannot be examined may be a directory, such as a mount.
  if (exclusions_.match(source.in_transfer, !status || S_ISDIR(status->st_mode))) return;
  if (status) source.status = *status;
  if (const Result<> fit = status ? check(found) : fail(status.error()); !fit) {
    visitor.fail(source, fit.error());
    return;
  }
  if (!S_ISDIR(source.status.st_mode)) {
    visitor.take(std::move(found));
    return;
  }
  const Entry entry = found.entry;
  const auto folder = found.folder = std::make_shared<Folder>(Folder{source, found.parent});
  if (visitor.take(std::move(found))) descend(entry, folder, visitor);
}

Result<> PutWalk::check(Found& found) const {
  const Source& source = found.source;
  const mode_t mode = source.status.st_mode;
  const auto refusal = [&](int code, std::string_view why) {
    return fail(code, "cannot put {}: {}", printable(source.path), why);
  };
  if (source.target.size() > kMaxPathBytes) return refusal(ENAMETOOLONG, "its new path is too long");
  TRY(check_not_withheld(source.target, mounts_));
  if (source.selection != nullptr && !source.selection->children.empty() && !S_ISDIR(mode))
    return refusal(ENOTDIR, "a listed path leads through it, and it is no directory");
  if (S_ISREG(mode)) return {};
  if (!S_ISDIR(mode) && !S_ISLNK(mode)) return refusal(EINVAL, "devices, FIFOs and sockets are not sent");
  if (!is_recursive_ && selection_ == nullptr) {
    if (S_ISDIR(mode)) return refusal(EISDIR, "it is a directory. Add -r.");
    return fail(ELOOP, "cannot move {}: it is a symbolic link. Name its target, or add -r to move the link.",
                printable(source.path));
  }
  if (S_ISLNK(mode)) found.link_text = TRY(PutSources::read_link(found.entry));
  return {};
}

Found PutWalk::child_of(const std::shared_ptr<Folder>& folder, std::string name,
                        const Selection* selection) const {
  const Source& above = folder->source;
  Found child{.source = {.path = join_path(above.path, name),
                         .target = join_path(above.target, name),
                         .selection = selection},
              .parent = folder};
  child.is_marker = is_marker(mounts_, child.source.target);
  if (const Finished* const finished = child.source.finished())
    child.source.target = join_path(above.target, finished->name);
  if (!exclusions_.empty()) child.source.in_transfer = join_path(above.in_transfer, name);
  child.entry = {folder->fd.get(), std::move(name), child.source.path};
  return child;
}

void PutWalk::descend(const Entry& entry, const std::shared_ptr<Folder>& folder,
                      const Visitor& visitor) const {
  const Selection* const selection = folder->source.selection;
  const auto go_through = [&]() -> Result<> {
    folder->fd = TRY(PutSources::open_directory(entry));
    if (selection != nullptr && !(selection->is_listed && is_recursive_)) {
      for (const auto& [name, below] : selection->children) {
        if (visitor.goes_on()) visit(child_of(folder, name, &below), visitor);
      }
      return {};
    }
    for (std::string& name : TRY(PutSources::names_in(folder->fd, entry.path))) {
      if (visitor.goes_on()) visit(child_of(folder, std::move(name), nullptr), visitor);
    }
    return {};
  };
  if (const Result<> done = go_through(); !done) visitor.fail(folder->source, done.error());
}

PutWalk::Visitor PutWalk::counting(Tally& tally) {
  return {.take =
              [&tally](const Found& found) {
                tally.add(tally_of(found.source));
                return true;
              },
          .fail = [](const Source&, const penstock::Error&) {}};
}

}  // namespace penstock::client
