#include "receive/refusal.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "receive/export/export_options.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

using wire::Action;

std::string_view verb_for(Action action) {
  switch (action) {
    case Action::file:
      return "write";
    case Action::directory:
    case Action::symlink:
    case Action::link:
      return "create";
    case Action::rename:
      return "rename to";
    case Action::remove:
      return "remove";
    case Action::attributes:
      return "change";
    case Action::fetch:
      return "send back";
    case Action::keep:
      return "keep for its reader";
    case Action::release:
      return "remove a hidden file from";
    case Action::fence:
      return "take over";
    case Action::measure:
      return "measure";
    case Action::look:
      return "look at";
    case Action::list:
      return "list";
    case Action::digests:
    case Action::map:
      return "read";
    case Action::compare:
      return "compare files in";
    case Action::witness:
    case Action::check:
    case Action::verify:
      return "confirm";
  }
  return "handle";
}

std::string_view remedy_for(int code) {
  switch (code) {
    case ENOSPC:
      return "Free space on the receiver.";
    case EDQUOT:
      return "Free space on the receiver, or raise the quota there.";
    case EACCES:
    case EPERM:
      return "Check the owner and the permissions of the destination.";
    case EROFS:
      return "Mount the destination for writing, and check that the receiver's unit may write to it.";
    case EFBIG:
      return "The destination cannot hold a file of this size: split it.";
    case EMFILE:
    case ENFILE:
      return "Raise the receiver's limit on open files.";
    case EXDEV:
      return "The destination cannot do this across directories: write a copy instead.";
    case ENAMETOOLONG:
    case EILSEQ:
      return "The destination does not take this name: use another.";
    default:
      return "Check the receiver's file system and its kernel log.";
  }
}

/// Files, directories and symbolic links are all that a sender may touch.
Result<> check_type(const wire::Request& request) {
  const mode_t mode = request.attributes.mode;
  const bool typed = request.action == Action::link || request.action == Action::rename ||
                     request.action == Action::remove || request.action == Action::attributes ||
                     request.action == Action::check;
  if (!typed || S_ISREG(mode) || S_ISLNK(mode) || (S_ISDIR(mode) && request.action != Action::link))
    return {};
  return fail(EINVAL, "objects of this type are not supported. Use files, directories and symbolic links.");
}

}  // namespace

Result<size_t> choose_export(const std::vector<ExportOptions>& exports, const wire::Hello& hello,
                             const std::string& key_name) {
  const uint32_t oldest = hello.oldest_version == 0 ? hello.version : hello.oldest_version;
  if (oldest > wire::kVersion || hello.version < wire::kVersion) {
    return fail(EPROTONOSUPPORT,
                "the sender speaks protocol version {} and the receiver {}. Upgrade the older one.",
                hello.version, wire::kVersion);
  }
  if (hello.writer_id.size() != wire::kSpoolIdBytes) return fail(EPROTO, "the sender gave no spool id");
  const std::string name = printable(hello.export_name.substr(0, kMaxNameBytes));
  const auto found = std::ranges::find(exports, hello.export_name, &ExportOptions::name);
  if (found == exports.end()) {
    return fail(ENXIO,
                "the receiver has no export \"{}\". Correct `to` in the mount or the address, or add the "
                "export there.",
                name);
  }
  if (!found->keys.empty() && std::ranges::find(found->keys, key_name) == found->keys.end()) {
    return fail(EPERM,
                "the export \"{}\" does not take the key \"{}\". Add it to `keys` there, or use another.",
                name, printable(key_name));
  }
  if (const Result<> checked = wire::check_path(hello.subdirectory); !checked) {
    return fail(checked.error().code, "the subdirectory in `to` is refused: {}", checked.error().message);
  }
  return static_cast<size_t>(found - exports.begin());
}

Result<> admit_request(const ExportOptions& options, std::string_view subdirectory, wire::Request& request) {
  const Action action = request.action;
  const bool may_be_root =
      action == Action::directory || action == Action::release || action == Action::witness ||
      action == Action::measure || action == Action::compare || wire::is_browsing(action) ||
      (action == Action::fetch && request.kept) ||
      ((action == Action::attributes || action == Action::check) && S_ISDIR(request.attributes.mode));
  const auto resolve = [&](std::string& path) -> Result<> {
    if (path.empty() && !may_be_root) return fail(EINVAL, "the path is empty. Give it a name.");
    TRY(wire::check_path(path));
    path = join_path(subdirectory, path);
    return {};
  };
  TRY(resolve(request.path));
  if (action == Action::symlink || (action == Action::check && S_ISLNK(request.attributes.mode))) {
    if (request.source.empty() || request.source.size() > kMaxPathBytes ||
        request.source.find('\0') != std::string::npos) {
      return fail(EINVAL, "the target of the link is not a path. Make the link again.");
    }
  } else if (action == Action::link || action == Action::rename) {
    TRY(resolve(request.source));
  } else {
    request.source.clear();
  }
  if ((wire::is_browsing(action) || request.fingerprint) && !options.allow_browse)
    return fail(EACCES, "the export does not set allow_browse = true. Set that on the receiver.");
  const bool reads = (action == Action::fetch && !request.kept) || action == Action::keep ||
                     action == Action::digests || action == Action::map;
  if (reads && !options.allow_fetch) {
    return fail(EACCES, "the export sets allow_fetch = false. Read the file on the receiver.");
  }
  return check_type(request);
}

Error explain(const ExportOptions& options, const wire::Request& request, const Error& cause) {
  std::string message = fmt::format("the receiver cannot {} {}: {}", verb_for(request.action),
                                    printable(join_path(options.path, request.path)), cause.message);
  if (!message.ends_with('.')) message.append(". ").append(remedy_for(cause.code));
  return {cause.code, std::move(message)};
}

}  // namespace penstock::receive
