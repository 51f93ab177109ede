#include "rig.h"

#include <ftw.h>

#include <algorithm>

#include "base/file_hasher.h"
#include "base/log.h"
#include "base/path.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;

Paths walk(const std::string& root) {
  static Paths found;
  const auto visit = [](const char* path, const struct stat*, int, FTW*) {
    found.emplace_back(path);
    return 0;
  };
  ::nftw(root.c_str(), visit, 16, FTW_PHYS);  // NOLINT(concurrency-mt-unsafe): it changes no directory
  return std::exchange(found, {});
}

}  // namespace

Rig::Rig() : loop(must(EventLoop::create())), network(*loop, 1) {
  log::set_level(log::Level::error);
  link::Settings settings{.buffer_bytes = 256 * kKiB, .window = 4, .links = 2};
  // No test waits for a silence, and a loaded machine must not look like one.
  settings.timeouts = {
      .connect = 60s, .handshake = 60s, .silence = 120s, .first_backoff = 2ms, .longest_backoff = 20ms};
  receiving = {.listen = {"127.0.0.1"},
               .link = settings,
               .exports = {{.name = "data", .path = scratch / "export"}},
               .state_directory = scratch / "state"};
  sending = {.peers = {{"127.0.0.1"}}, .export_name = "data", .link = settings, .keys = {test_key()}};
  CHECK(::mkdir(there().c_str(), 0755) == 0);
}

void Rig::TearDown() {
  network.faults() = {};
  const auto is_whole = [](const auto& status) { return status.free_buffers == status.buffers; };
  run_until([&] {
    return std::ranges::all_of(
               sources_, [&](const Source& one) { return !one.sender || is_whole(one.sender->status()); }) &&
           (!receiver_ || (is_whole(receiver_->status()) && receiver_->status().held_buffers == 0));
  });
}

receive::Receiver& Rig::receiver() {
  if (!receiver_) {
    receiver_endpoint_ = must(network.create_endpoint(receiving.link, link::Role::receiving));
    receiver_ = must(receive::Receiver::attach(*loop, *receiver_endpoint_, receiving));
  }
  return *receiver_;
}

void Rig::restart_receiver() {
  network.cut();
  receiver_.reset();
  receiver_endpoint_.reset();
  receiver();
}

Source& Rig::source() { return sources_.empty() ? add_source('a') : sources_.front(); }

Source& Rig::add_source(char id) {
  receiver();
  Source& added = sources_.emplace_back(id);
  added.endpoint = must(network.create_endpoint(sending.link, link::Role::sending, sending.keys));
  added.sender = must(send::Sender::attach(*loop, *added.endpoint, sending, added.outbox));
  return added;
}

void Rig::run_until(const std::function<bool()>& done) {
  const Instant deadline = loop->now() + 120s;
  while (!done()) {
    if (loop->now() > deadline) throw std::runtime_error("the awaited state never came");
    loop->run_once(5ms);
  }
}

void Rig::run_for(Duration duration) {
  const Instant end = loop->now() + duration;
  run_until([&] { return loop->now() >= end; });
}

Work Rig::file(const std::string& path, std::string_view content, mode_t mode) {
  const std::string local = scratch / std::to_string(last_id_ + 1);
  write_file(local, content);
  return file_from(path, local, mode);
}

Work Rig::file_from(const std::string& path, const std::string& local_path, mode_t mode) {
  Work work = named(OperationKind::file, path, S_IFREG | mode);
  work.content.data = std::make_shared<const Fd>(must(open_path(local_path, O_RDWR)));
  work.operation.version = next_id();
  work.operation.size_bytes = status_of(local_path).value().st_size;
  work.content.checksum = must(checksum_file(work.content.data->get(), work.operation.size_bytes));
  work.operation.digest = work.content.checksum->digest();
  return work;
}

Work Rig::as_put(Work work) {
  work.operation.digest.reset();
  work.content.checksum.reset();
  return work;
}

Work Rig::named(OperationKind kind, const std::string& path, mode_t mode, const std::string& source) {
  return {{.id = next_id(),
           .kind = kind,
           .path = path,
           .source = source,
           .attributes = {.mode = mode, .atime_ns = kSomeTimeNs, .mtime_ns = kSomeTimeNs},
           .progress = std::make_shared<spool::Progress>()}};
}

Work Rig::about(const Work& delivered, OperationKind kind, const std::string& path,
                const std::string& source) {
  Work work = named(kind, path, delivered.operation.attributes.mode, source);
  work.operation.user = delivered.operation.user;
  work.operation.version = delivered.operation.version;
  work.operation.size_bytes = delivered.operation.size_bytes;
  work.operation.digest = delivered.operation.digest;
  return work;
}

Work Rig::fetch_of(const Work& delivered, std::optional<Extent> range) {
  Work work = about(delivered, OperationKind::fetch, delivered.operation.path);
  work.operation.range = range.value_or(Extent{0, work.operation.size_bytes});
  const auto bytes = std::make_shared<std::vector<std::byte>>(work.operation.range.length);
  work.content.memory = {bytes, bytes->data()};
  return work;
}

std::string_view Rig::fetched_by(const Work& fetch) {
  return {reinterpret_cast<const char*>(fetch.content.memory.get()), fetch.operation.range.length};
}

Work Rig::batch_of(const Work& draft, uint64_t first, uint64_t count) {
  Work work = about(draft, OperationKind::batch, draft.operation.path);
  const Extent range{first * kBlockBytes, count * kBlockBytes};
  const std::span<const Block> blocks = draft.content.checksum.value().blocks_in(range);
  work.operation.digest.reset();
  work.operation.size_bytes = range.end();
  work.content.data = draft.content.data;
  work.content.checksum = Checksum{range.end(), {blocks.begin(), blocks.end()}};
  return work;
}

spool::Outcome Rig::await(spool::Id id) {
  run_until([&] { return outbox().outcomes.contains(id); });
  return outbox().outcomes.at(id);
}

spool::Outcome Rig::retry(Work work) {
  work.operation.attempted = true;
  return run(work);
}

::testing::AssertionResult Rig::done(const Work& work) {
  const spool::Outcome outcome = run(work);
  if (outcome.kind == Kind::done) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "outcome " << static_cast<int>(outcome.kind) << ": " << outcome.error.message;
}

::testing::AssertionResult Rig::refused(const Work& work, int code) {
  const spool::Outcome outcome = run(work);
  if (outcome.kind == Kind::refused && outcome.error.code == code && outcome.error.message.ends_with('.')) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "outcome " << static_cast<int>(outcome.kind) << ", code "
                                       << outcome.error.code << ": " << outcome.error.message;
}

std::string Rig::there(std::string_view path) const { return join_path(scratch / "export", path); }

std::string Rig::local_path(const Work& work) const { return scratch / std::to_string(work.operation.id); }

std::optional<struct stat> Rig::status_of(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

::testing::AssertionResult Rig::holds(const std::string& path, std::string_view content) const {
  if (!status_of(there(path))) return ::testing::AssertionFailure() << path << " is missing";
  if (read_file(there(path)) != content) return ::testing::AssertionFailure() << path << " has other content";
  return ::testing::AssertionSuccess();
}

Paths Rig::listing() const {
  Paths paths;
  for (const std::string& path : walk(there())) {
    if (path == there()) continue;
    const std::string inner = path.substr(there().size() + 1);
    paths.push_back(name_of(inner).starts_with(kTemporaryPrefix) ? join_path(parent_of(inner), "TEMPORARY")
                                                                 : inner);
  }
  std::ranges::sort(paths);
  return paths;
}

std::string Rig::temporary() const {
  for (const std::string& path : walk(there())) {
    if (name_of(path).starts_with(kTemporaryPrefix)) return path;
  }
  return "";
}

Digest digest_of(std::string_view content) {
  FileHasher hasher;
  hasher.write(0, bytes_of(content));
  return must(hasher.finish(-1)).digest();
}

}  // namespace penstock::testing
