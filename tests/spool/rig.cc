#include "rig.h"

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <utility>

#include "base/path.h"

namespace penstock::testing {

std::vector<unsigned> seeds() {
  unsigned first = 1;
  unsigned count = 40;
  if (const char* const range = ::secure_getenv("PENSTOCK_SEEDS"))
    std::sscanf(range, "%u:%u", &first, &count);
  std::vector<unsigned> all(count);
  std::iota(all.begin(), all.end(), first);
  return all;
}

Rig::Rig(const std::function<void(spool::Options&)>& adjust)
    : options{.directory = directory / "spool",
              .destination = "data",
              .runtime_directory = directory.path(),
              .root_mode = 01777,
              .settle = std::chrono::hours(1),
              .settle_temporary = std::chrono::hours(2)} {
  if (adjust) adjust(options);
  must(make_directories(directory / "destination", 0755));
  start();
}

void Rig::start() {
  spool_ = must(spool::Spool::open(options));
  destination.attach(spool_->outbox());
}

void Rig::stop() {
  destination.detach();
  spool_.reset();
}

void Rig::kill(const std::vector<spool::Handle*>& open) {
  destination.detach();
  const std::string image = directory / "image";
  std::filesystem::copy(options.directory, image, std::filesystem::copy_options::recursive);
  const std::string marked = read_file(power_cut_marker());
  for (spool::Handle* const handle : open) files().release(call, handle);
  stop();
  // The lock file stays, or the spool would take itself for a copy.
  std::filesystem::remove_all(options.directory + "/data");
  std::filesystem::remove(image + "/lock");
  std::filesystem::copy(
      image, options.directory,
      std::filesystem::copy_options::recursive | std::filesystem::copy_options::overwrite_existing);
  std::filesystem::remove_all(image);
  write_file(power_cut_marker(), marked);
}

std::string Rig::power_cut_marker() const {
  for (const auto& entry : std::filesystem::directory_iterator(options.runtime_directory)) {
    if (entry.path().extension() == ".witness") return entry.path();
  }
  return "";
}

Result<spool::NodeStat> Rig::stat(std::string_view path) {
  if (path.empty()) return fs().stat(call, 1);
  return fs().lookup(call, TRY(parent(path)), name_of(path));
}

Result<spool::Id> Rig::parent(std::string_view path) { return TRY(stat(parent_of(path))).node; }

Result<spool::Handle*> Rig::open(std::string_view path, int flags) {
  const Result<spool::NodeStat> existing = stat(path);
  if (existing) return files().open(call, existing->node, flags);
  if ((flags & O_CREAT) == 0) return fail(existing.error());
  return TRY(files().create(call, TRY(parent(path)), name_of(path), 0644, flags)).first;
}

Result<> Rig::write(spool::Handle* handle, uint64_t offset, std::string_view data) {
  return files().write(call, *handle, offset, bytes_of(data), [] {});
}

Result<> Rig::close(spool::Handle* handle, const spool::Closer& closer) {
  Result<> flushed = files().flush(call, *handle, closer);
  files().release(call, handle);
  return flushed;
}

Result<std::string> Rig::read(std::string_view path) {
  std::string content(TRY(stat(path)).size_bytes, '?');
  spool::Handle* const handle = TRY(open(path, O_RDONLY));
  const Result<size_t> count = files().read(call, *handle, 0, std::as_writable_bytes(std::span(content)));
  TRY(close(handle));
  content.resize(TRY(Result<size_t>(count)));
  return content;
}

Result<> Rig::store(std::string_view path, std::string_view content) {
  spool::Handle* const handle = TRY(open(path, O_WRONLY | O_CREAT | O_TRUNC));
  // A failed write fails the close too.
  for (size_t at = 0; at < content.size(); at += 64 * kKiB)
    std::ignore = write(handle, at, content.substr(at, 64 * kKiB));
  return close(handle, {.involved = true, .opener = true});
}

void Rig::store_killed(std::string_view path, std::string_view content) {
  spool::Handle* const handle = must(open(path, O_WRONLY | O_CREAT | O_TRUNC));
  must(write(handle, 0, content));
  must(close(handle, {.ended_badly = "was killed by signal 9", .involved = true}));
}

Result<> Rig::mkdir(std::string_view path) {
  TRY(fs().make(call, TRY(parent(path)), name_of(path), S_IFDIR | 0755, ""));
  return {};
}

Result<> Rig::symlink(std::string_view target, std::string_view path) {
  TRY(fs().make(call, TRY(parent(path)), name_of(path), S_IFLNK | 0777, target));
  return {};
}

Result<> Rig::link(std::string_view from, std::string_view to) {
  TRY(fs().link(call, TRY(stat(from)).node, TRY(parent(to)), name_of(to)));
  return {};
}

Result<> Rig::rename(std::string_view from, std::string_view to) {
  return fs().rename(call, TRY(parent(from)), name_of(from), TRY(parent(to)), name_of(to), true);
}

Result<> Rig::remove(std::string_view path) { return fs().remove(call, TRY(parent(path)), name_of(path)); }

spool::WaitReport Rig::wait(const Lines& paths) {
  return must(must(admin().wait(caller, paths))->poll(std::chrono::seconds(60)));
}

::testing::AssertionResult Rig::delivers(const Lines& paths) {
  const spool::WaitReport waited = wait(paths);
  if (!waited.finished) return ::testing::AssertionFailure() << "the wait did not end";
  if (waited.failures.empty()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << waited.failures[0].path << ": " << waited.failures[0].cause;
}

void Rig::send_what_can_go() {
  enqueue();
  for (size_t quiet = 0, seen = SIZE_MAX; quiet < 5; ++quiet) {
    finish_round();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    if (std::exchange(seen, destination.attempts()) != destination.attempts()) quiet = 0;
  }
}

void Rig::finish_round() {
  admin().probe_round();
  admin().probe_round();
}

void Rig::enqueue() {
  const auto waiting = must(admin().wait(caller, {}));
  for (int round = 0; round < 3; ++round) must(waiting->poll(std::chrono::milliseconds(20)));
}

spool::FileReport Rig::report(const std::string& path) {
  spool::FileReport found;
  must(admin().list(caller, path, std::nullopt,
                    [&](const spool::FileReport& file) { return found = file, true; }));
  return found;
}

bool Rig::has_arrived(std::string_view path) const {
  return std::filesystem::exists(std::filesystem::symlink_status(join_path(directory / "destination", path)));
}

::testing::AssertionResult Rig::did_in_order(const std::string& first, const std::string& second) const {
  const Lines history = destination.history();
  const auto later = std::ranges::find(history, second);
  if (later != history.end() && std::find(history.begin(), later, first) != later)
    return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << ::testing::PrintToString(history);
}

std::string Rig::arrived(std::string_view path) const {
  return read_small_file(join_path(directory / "destination", path), SIZE_MAX).value_or("(absent)");
}

void Rig::damage(std::string_view content, std::string_view replacement) const {
  for (const std::string& path : blobs()) {
    const size_t offset = read_file(path).find(content);
    if (offset == std::string::npos) continue;
    must(write_at(must(open_path(path, O_WRONLY)).get(), bytes_of(replacement), offset));
    return;
  }
  ADD_FAILURE() << "the spool does not have " << content;
}

Lines Rig::blobs() const {
  Lines paths;
  for (const auto& entry : std::filesystem::directory_iterator(options.directory + "/data"))
    paths.push_back(entry.path());
  return paths;
}

}  // namespace penstock::testing
