#include "bench/measurement.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "base/capabilities.h"
#include "base/clock.h"
#include "base/digest.h"
#include "base/event_loop.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "base/wakeup.h"
#include "bench/rehearsal.h"
#include "disk/measure.h"
#include "link/adapters.h"
#include "link/endpoint.h"
#include "send/visit.h"
#include "wire/messages.h"

namespace penstock::bench {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLookAround = 100ms;
/// Strands join within a few round trips of each other.
constexpr Duration kStrandsSettle = 300ms;

uint64_t rate_of(uint64_t size_bytes, Duration taken) {
  const double seconds = std::chrono::duration<double>(std::max<Duration>(taken, 1us)).count();
  return static_cast<uint64_t>(static_cast<double>(size_bytes) / seconds);
}

Result<uint64_t> timed(uint64_t size_bytes, const std::function<Result<>()>& work) {
  const Instant start = steady_time();
  TRY(work());
  return rate_of(size_bytes, steady_time() - start);
}

/// The parts that one visit to the receiver measures.
class PeerMeter {
 public:
  PeerMeter(EventLoop& loop, link::Endpoint& endpoint, const send::Options& options, const GoOn& go_on)
      : loop_(loop),
        pool_(endpoint.send_pool()),
        go_on_(go_on),
        buffer_returned_(loop, [] {}),
        visit_(
            endpoint, options.peers, send::make_visitors_hello(options, loop.runtime()), [] {},
            send::Visit::Manner::striped) {
    pool_.on_return([this] { buffer_returned_.ring(); });
  }
  PeerMeter(const PeerMeter&) = delete;
  PeerMeter& operator=(const PeerMeter&) = delete;
  ~PeerMeter() { pool_.on_return({}); }

  Result<> measure(Measurement& found) {
    TRY(await([this] { return visit_.welcome().has_value(); }));
    found.address = link::to_string(visit_.dialer().lead());
    if (!visit_.welcome()->capabilities.has(Capability::bench)) return too_old(found.address);
    if (visit_.welcome()->free_bytes / 2 < found.size_bytes) {
      return fail(ENOSPC, "the export has only {} free. Give a --size of at most half of that.",
                  format_bytes(visit_.welcome()->free_bytes));
    }
    TRY(await_strands());
    describe_link(found);
    fill_pool();
    found.link_rate = TRY(timed(found.size_bytes, [&] { return send_to_nowhere(found.size_bytes); }));
    found.destination_rate = TRY(timed(found.size_bytes, [&] { return write_there(found.size_bytes); }));
    return {};
  }

 private:
  Result<> await(const std::function<bool()>& is_done) {
    while (!is_done()) {
      if (visit_.failure()) return broken_off(*visit_.failure());
      TRY(check_wanted(go_on_));
      loop_.run_once(kLookAround);
    }
    return {};
  }

  Result<> await_strands() {
    size_t credits = 0;
    Instant grew_at = loop_.now();
    return await([&] {
      if (std::exchange(credits, visit_.link().credits()) != visit_.link().credits()) grew_at = loop_.now();
      return loop_.now() - grew_at >= kStrandsSettle;
    });
  }

  void describe_link(Measurement& found) const {
    found.transport = visit_.link().transport();
    found.fallback_reason = visit_.dialer().fallback_reason();
    found.message_bytes = visit_.link().max_payload_bytes();
    found.window_bytes = visit_.link().credits() * found.message_bytes;
    for (const link::Way& way : visit_.dialer().ways()) {
      found.connections += way.strands;
      if (way.strands == 0 && way.state != link::Way::State::other_receiver) ++found.idle_addresses;
    }
  }

  /// Zeros would be quicker to hash than data.
  void fill_pool() {
    const std::string noise = random_bytes(pool_.payload_bytes());
    std::vector<Buffer> buffers;
    while (Buffer buffer = pool_.try_acquire()) {
      std::ranges::copy(bytes_of(noise), buffer.payload().begin());
      buffers.push_back(std::move(buffer));
    }
  }

  /// A receiver drops the pieces of a stream that it does not have, and answers what follows them afterwards.
  Result<> send_to_nowhere(uint64_t size_bytes) {
    link::Link& link = visit_.link();
    const size_t piece_bytes = link.max_payload_bytes();
    for (uint64_t offset = 0; offset < size_bytes; offset += piece_bytes) {
      TRY(await([&] { return link.credits() > 0 && pool_.available() > 0; }));
      link.send({wire::encode(wire::Data{.offset = offset, .length = piece_bytes}), pool_.try_acquire(),
                 piece_bytes});
    }
    visit_.ask(send::make_witness_request(visit_.hello()));
    return await([this] { return visit_.answer().has_value(); });
  }

  Result<> write_there(uint64_t size_bytes) {
    const User user{::geteuid(), ::getegid()};
    visit_.ask({.action = wire::Action::measure,
                .attributes = {S_IFREG | 0600, user.uid, user.gid},
                .user = user,
                .version = 1,
                .size_bytes = size_bytes});
    TRY(await([this] { return visit_.answer().has_value(); }));
    if (visit_.answer()->kind != wire::AnswerKind::done) return fail(visit_.answer()->error);
    return {};
  }

  EventLoop& loop_;
  BufferPool& pool_;
  const GoOn& go_on_;
  Wakeup buffer_returned_;
  send::Visit visit_;
};

Result<> measure_peer(send::Options options, const GoOn& go_on, Measurement& found) {
  options.link.numa_nodes = link::numa_nodes_toward(options.peers);
  const std::unique_ptr<EventLoop> loop = TRY(EventLoop::create());
  const auto endpoint = TRY(link::create_endpoint(*loop, options.link, link::Role::sending, options.keys));
  return PeerMeter(*loop, *endpoint, options, go_on).measure(found);
}

/// A file without a name, which no crash leaves behind.
Result<Fd> make_source(const std::string& directory, uint64_t size_bytes) {
  struct statvfs space{};
  if (::statvfs(directory.c_str(), &space) == 0 && space.f_bavail * space.f_frsize / 2 < size_bytes) {
    return fail(ENOSPC, "the spool's disk has only {} free. Give a --size of at most half of that.",
                format_bytes(space.f_bavail * space.f_frsize));
  }
  const std::string path = join_path(directory, "bench-" + to_hex(random_bytes(8)));
  Fd file(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file || ::unlink(path.c_str()) != 0)
    return fail_errno("cannot make a file in {}", printable(directory));
  return file;
}

}  // namespace

Result<Measurement> measure(const send::Options& options, const std::string& spool_directory,
                            uint64_t size_bytes, const GoOn& go_on) {
  if (size_bytes == 0 || size_bytes > kMaxFileBytes)
    return fail(EINVAL, "the size is out of range. Give one like 1GiB.");
  size_bytes = round_up(size_bytes, kBlockBytes);
  Measurement found{.size_bytes = size_bytes};
  Fd source = TRY(make_source(spool_directory, size_bytes));
  TRY(measure_peer(options, go_on, found));
  const int fd = source.get();
  found.source_write_rate = TRY(timed(size_bytes, [&] { return disk::write_noise(fd, size_bytes, go_on); }));
  found.source_read_rate = TRY(timed(size_bytes, [&] { return disk::read_uncached(fd, size_bytes, go_on); }));
  found.whole_rate = rate_of(size_bytes, TRY(rehearse(options, std::move(source), go_on)));
  return found;
}

}  // namespace penstock::bench
