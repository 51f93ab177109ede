#include "library/get_sources.h"

#include <filesystem>
#include <optional>
#include <vector>

#include "base/path.h"

namespace penstock::client {
namespace {

class MountSources final : public GetSources {
 public:
  Result<struct stat> examine(const std::string& path) override {
    struct stat status{};
    if (::lstat(path.c_str(), &status) == 0) return status;
    const int code = errno;
    return fail(code, "{}{}", errno_text(code),
                code == ENOENT ? ". Check the name, and in `penstock status` that the peer is up." : "");
  }

  Result<std::string> read_link(const std::string& path) override {
    std::error_code error;
    std::string text = std::filesystem::read_symlink(path, error);
    if (error) return fail(error.value(), "{}", error.message());
    return text;
  }

  Result<> for_each_child(const std::string& directory, const Visitor& visit) override {
    return list_directory(
        TRY(open_path(directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW)).get(),
        [&](const std::string& name) { return visit(name, examine(join_path(directory, name))); });
  }
};

class DirectSources final : public GetSources {
 public:
  explicit DirectSources(const Gateway& gateway) : gateway_(gateway) {}

  Result<struct stat> examine(const std::string& path) override { return status_of(TRY(look_at(path))); }
  Result<std::string> read_link(const std::string& path) override { return TRY(look_at(path)).target(); }

  Result<> for_each_child(const std::string& directory, const Visitor& visit) override {
    for (std::optional<uint64_t> cursor = 0; cursor;) {
      for (const protocol::File& file : TRY(browse(directory, cursor))) {
        if (!visit(std::string(name_of(file.path())), status_of(file))) return {};
      }
    }
    return {};
  }

 private:
  /// It moves the cursor on, if there is one.
  Result<std::vector<protocol::File>> browse(const std::string& path, std::optional<uint64_t>& cursor) const {
    protocol::Request request = request_for(protocol::Request::BROWSE);
    request.add_paths(path);
    if (cursor) request.set_cursor(*std::exchange(cursor, std::nullopt));
    std::vector<protocol::File> files;
    TRY(gateway_.ask(request, [&](const protocol::Reply& reply) {
      files.insert(files.end(), reply.files().begin(), reply.files().end());
      if (reply.has_cursor()) cursor = reply.cursor();
    }));
    return files;
  }

  Result<protocol::File> look_at(const std::string& path) const {
    std::optional<uint64_t> no_cursor;
    std::vector<protocol::File> files = TRY(browse(path, no_cursor));
    if (files.size() != 1) return fail(EPROTO, "the daemon has answered for no file");
    return std::move(files.front());
  }

  const Gateway& gateway_;
};

}  // namespace

std::unique_ptr<GetSources> GetSources::through(const Gateway& gateway) {
  if (gateway.is_direct()) return std::make_unique<DirectSources>(gateway);
  return std::make_unique<MountSources>();
}

struct stat status_of(const protocol::File& file) {
  struct stat status{};
  status.st_mode = file.mode();
  status.st_size = static_cast<off_t>(file.size_bytes());
  status.st_atim = to_timespec(file.atime_ns());
  status.st_mtim = to_timespec(file.mtime_ns());
  return status;
}

}  // namespace penstock::client
