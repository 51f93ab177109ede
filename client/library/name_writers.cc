#include "library/name_writers.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/path.h"
#include "base/text.h"
#include "library/comparer.h"
#include "library/copy_plan.h"
#include "library/own_writers.h"

namespace penstock::client {
namespace {

/// It gets its true permissions last, since they may not let us in.
mode_t first_mode_of(const Source& directory) { return (directory.status.st_mode & ACCESSPERMS) | S_IRWXU; }

class MountWriter final : public NameWriter {
 public:
  explicit MountWriter(const Gateway& gateway) : gateway_(gateway) {}

  Result<> require_directory(const std::string& path) override { return client::require_directory(path); }

  /// Unlike make_directories() it syncs nothing: the receipts of what goes inside make these durable.
  Result<> make_parents(const std::string& directory) override {
    if (is_root(directory) || require_directory(directory)) return {};
    TRY(make_parents(std::string(parent_of(directory))));
    if (::mkdir(directory.c_str(), ACCESSPERMS) != 0 && errno != EEXIST)
      return fail_errno("cannot create {}", printable(directory));
    return {};
  }

  Result<bool> make_directory(const Source& source) override {
    const std::string& target = source.target;
    if (::mkdir(target.c_str(), first_mode_of(source)) == 0) return true;
    if (errno != EEXIST) return fail_errno("cannot create {}", printable(target));
    struct stat existing{};
    if (::lstat(target.c_str(), &existing) != 0 || !S_ISDIR(existing.st_mode))
      return fail(ENOTDIR, "cannot put {}: {} is not a directory", printable(source.path), printable(target));
    if (is_root(target) || existing.st_uid != ::geteuid()) return false;
    if ((existing.st_mode & S_IRWXU) != S_IRWXU) ::chmod(target.c_str(), existing.st_mode | S_IRWXU);
    return true;
  }

  Result<> set_attributes(const Source& directory) override {
    TRY(copy_times(directory.status, directory.target, 0));
    if (::chmod(directory.target.c_str(), directory.status.st_mode & ALLPERMS) != 0)
      return fail_errno("cannot set the mode of {}", printable(directory.target));
    return {};
  }

  Result<> make_link(const Source& source, const std::string& text) override {
    const std::string& target = source.target;
    const auto make = [&] { return ::symlink(text.c_str(), target.c_str()) == 0; };
    if (!make() && (errno != EEXIST || ::unlink(target.c_str()) != 0 || !make()))
      return fail_errno("cannot create {}", printable(target));
    return copy_times(source.status, source.target, AT_SYMLINK_NOFOLLOW);
  }

  bool catch_up() override { return true; }

  WaitResult await(const std::vector<std::string>& trees,
                   const std::function<void(const Progress&)>& on_progress) override {
    return wait_for(gateway_.socket, protocol::Request::WAIT, trees, gateway_.deadline, on_progress);
  }

 private:
  bool is_root(const std::string& path) const {
    return std::ranges::find(gateway_.mounts, path, &Mount::path) != gateway_.mounts.end();
  }

  const Gateway& gateway_;
};

/// It gathers names, so that the receiver syncs many at once.
class DirectWriter final : public NameWriter {
 public:
  explicit DirectWriter(const Gateway& gateway) : gateway_(gateway) {}

  Result<> require_directory(const std::string& path) override {
    const std::optional<std::vector<Likeness>> found =
        Comparer(gateway_).compare_all({{.path = path, .mode = S_IFDIR}});
    if (!found) return out_of_time();
    if (found->front() >= Likeness::alike) return {};
    if (found->front() == Likeness::absent) return missing_directory(path);
    return fail(ENOTDIR, "{} is not a directory that the receiver may enter. It follows no symbolic link.",
                printable(path));
  }

  Result<> make_parents(const std::string& directory) override {
    Result<> there = require_directory(directory);
    if (there || there.error().code != ENOENT || directory == gateway_.mounts.front().path) return there;
    TRY(make_parents(std::string(parent_of(directory))));
    Source made{.target = directory};
    made.status.st_atim = made.status.st_mtim = to_timespec(wall_time_ns());
    add(protocol::Request::MAKE, made, S_IFDIR | without_umask(ACCESSPERMS));
    if (!catch_up()) return out_of_time();
    if (result_.failures.empty()) return {};
    return fail(EIO, "{}: {}", printable(directory), result_.failures.front().cause);
  }

  Result<bool> make_directory(const Source& source) override {
    add(protocol::Request::MAKE, source, S_IFDIR | first_mode_of(source));
    return true;
  }

  Result<> set_attributes(const Source& directory) override {
    add(protocol::Request::SET_ATTRIBUTES, directory, directory.status.st_mode);
    return {};
  }

  Result<> make_link(const Source& source, const std::string& text) override {
    add(protocol::Request::MAKE, source, source.status.st_mode).set_target(text);
    batch_bytes_ += text.size();
    return {};
  }

  bool catch_up() override {
    if (batch_.stamps().empty()) return !result_.timed_out;
    const Result<> answered = gateway_.ask(batch_, [this](const protocol::Reply& reply) {
      for (const protocol::File& failure : reply.failures())
        result_.failures.push_back(from_message(failure));
    });
    if (!answered && answered.error().code != ETIMEDOUT) throw_error(answered.error());
    result_.timed_out |= !answered;
    batch_.clear_stamps();
    batch_bytes_ = 0;
    return !result_.timed_out;
  }

  WaitResult await(const std::vector<std::string>& /*trees*/,
                   const std::function<void(const Progress&)>& /*on_progress*/) override {
    catch_up();
    result_.failure_count = result_.failures.size();
    return std::exchange(result_, {.timed_out = result_.timed_out});
  }

 private:
  protocol::Stamp& add(protocol::Request::Command command, const Source& source, mode_t mode) {
    if (command != batch_.command() || batch_bytes_ >= protocol::kFullFrameBytes) catch_up();
    batch_.set_command(command);
    protocol::Stamp& stamp = *batch_.add_stamps();
    stamp.set_path(source.target);
    stamp.set_mode(mode);
    stamp.set_atime_ns(to_ns(source.status.st_atim));
    stamp.set_mtime_ns(to_ns(source.status.st_mtim));
    batch_bytes_ += stamp.ByteSizeLong() + 8;
    return stamp;
  }

  const Gateway& gateway_;
  protocol::Request batch_;
  size_t batch_bytes_ = 0;
  WaitResult result_;
};

}  // namespace

std::unique_ptr<NameWriter> NameWriter::through(const Gateway& gateway) {
  if (gateway.is_direct()) return std::make_unique<DirectWriter>(gateway);
  return std::make_unique<MountWriter>(gateway);
}

// umask(2) tells it only by changing it, under the feet of other threads.
mode_t without_umask(mode_t permissions) {
  const std::string octal = proc_field("/proc/self/status", "Umask");
  mode_t mask = S_IWGRP | S_IWOTH;
  std::from_chars(octal.data(), octal.data() + octal.size(), mask, 8);
  return permissions & ~mask;
}

}  // namespace penstock::client
