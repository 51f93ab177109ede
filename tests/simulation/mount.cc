#include "mount.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <span>
#include <utility>

#include "base/attributes.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/units.h"
#include "space_check.h"
#include "story.h"
#include "support/expect.h"

namespace penstock::simulation {
namespace {

using namespace std::chrono_literals;

constexpr spool::Id kRootNode = 1;
constexpr size_t kRequestBytes = 128 * kKiB;
/// Far beyond `stall_timeout`.
constexpr int kMostSecondsParked = 600;

class ParkingCall final : public spool::Call {
 public:
  User user() const override { return Mount::caller().user; }
  void step_aside() override {}
  bool can_park() const override { return true; }
};

}  // namespace

template <class Request>
auto Mount::serve(const Request& request) {
  SendingNode& node = cluster_.sender();
  const Instant deadline = node.process()->now() + kMostSecondsParked * 1s;
  ParkingCall call;
  try {
    auto result = request(call);
    while (spool::must_wait(result)) {
      if (node.process()->now() > deadline) violation("a call on the mount hangs");
      const uint64_t before = node.progress();
      while_parked();
      cluster_.run_until([&] { return node.progress() != before; }, 1s);
      result = request(call);
    }
    check_space(node);
    files().end_call(call);
    return result;
  } catch (...) {
    files().end_call(call);
    throw;
  }
}

Result<spool::NodeStat> Mount::stat(std::string_view path) {
  ParkingCall call;
  return names().lookup(call, TRY(parent(path)), name_of(path));
}

Result<spool::Id> Mount::parent(std::string_view path) {
  if (parent_of(path).empty()) return kRootNode;
  return TRY(stat(parent_of(path))).node;
}

Result<spool::Handle*> Mount::open(std::string_view path, int flags) {
  const Result<spool::NodeStat> existing = stat(path);
  if (existing) return open(existing->node, flags);
  if ((flags & O_CREAT) == 0) return fail(existing.error());
  const spool::Id directory = TRY(parent(path));
  const auto create = [&](spool::Call& call) {
    return files().create(call, directory, name_of(path), 0644, flags);
  };
  return TRY(serve(create)).first;
}

Result<spool::Handle*> Mount::open(spool::Id node, int flags) {
  return serve([&](spool::Call& call) { return files().open(call, node, flags); });
}

Result<> Mount::write(spool::Handle& handle, uint64_t offset, std::string_view data, bool appends) {
  for (size_t at = 0; at < data.size(); at += kRequestBytes) {
    TRY(serve([&](spool::Call& call) {
      call.appends = appends;
      return files().write(call, handle, offset + at, bytes_of(data.substr(at, kRequestBytes)), [] {});
    }));
  }
  return {};
}

Result<> Mount::truncate(spool::Id node, spool::Handle* handle, uint64_t size_bytes) {
  return serve([&](spool::Call& call) { return files().truncate(call, node, handle, size_bytes); });
}

Result<> Mount::sync(spool::Handle& handle) {
  return serve([&](spool::Call& call) { return files().sync(call, handle); });
}

Result<> Mount::close(spool::Handle* handle, const spool::Closer& closer) {
  Result<> flushed = serve([&](spool::Call& call) { return files().flush(call, *handle, closer); });
  ParkingCall call;
  files().release(call, handle);
  return flushed;
}

void Mount::abandon(spool::Handle* handle) {
  ParkingCall call;
  files().abandon(call, handle, "it was still open when penstockd stopped");
}

Result<std::string> Mount::read(spool::Handle& handle, Extent range) {
  std::string content(range.length, '?');
  for (size_t at = 0; at < content.size(); at += kRequestBytes) {
    const MutableBytes memory =
        std::as_writable_bytes(std::span(content)).subspan(at, std::min(kRequestBytes, content.size() - at));
    const size_t count =
        TRY(serve([&](spool::Call& call) { return files().read(call, handle, range.offset + at, memory); }));
    if (count < memory.size()) content.resize(at + count);
  }
  return content;
}

spool::FileState Mount::state_of(const std::string& path) {
  std::optional<spool::FileState> state;
  testing::must(admin().list(caller(), path, std::nullopt, [&](const spool::FileReport& file) {
    state = file.state;
    return false;
  }));
  return state.value();
}

Result<> Mount::make(std::string_view path, uint32_t mode, std::string_view target) {
  const spool::Id directory = TRY(parent(path));
  TRY(serve([&](spool::Call& call) { return names().make(call, directory, name_of(path), mode, target); }));
  return {};
}

Result<> Mount::link(std::string_view from, std::string_view to) {
  const spool::Id node = TRY(stat(from)).node;
  const spool::Id directory = TRY(parent(to));
  TRY(serve([&](spool::Call& call) { return names().link(call, node, directory, name_of(to)); }));
  return {};
}

Result<> Mount::rename(std::string_view from, std::string_view to) {
  const spool::Id old_directory = TRY(parent(from));
  const spool::Id new_directory = TRY(parent(to));
  return serve([&](spool::Call& call) {
    return names().rename(call, old_directory, name_of(from), new_directory, name_of(to), true);
  });
}

Result<> Mount::remove(std::string_view path) {
  const spool::Id directory = TRY(parent(path));
  return serve([&](spool::Call& call) { return names().remove(call, directory, name_of(path)); });
}

Result<> Mount::chmod(std::string_view path, uint32_t permissions) {
  ParkingCall call;
  TRY(names().set_attributes(call, TRY(stat(path)).node, {.permissions = permissions}));
  return {};
}

}  // namespace penstock::simulation
