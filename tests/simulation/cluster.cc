#include "cluster.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/units.h"
#include "disk/engine.h"
#include "support/expect.h"

namespace penstock::simulation {
namespace {

using namespace std::chrono_literals;

constexpr uint16_t kDialedPort = 7000;
/// Leads to the same receiver, as the address of a second adapter would.
constexpr uint16_t kSecondPort = 7010;

/// A turn takes longer the longer nothing has happened, so timers fire late, as on a busy machine.
constexpr Duration kShortestStride = 20us;
constexpr Duration kLongestStride = 100ms;

link::Settings pick_link(Chance& chance) {
  return {.buffer_bytes = chance.one_in(5) ? kMiB : 32 * kKiB << chance.below(4),
          .window = 1 + chance.below(4),
          .links = 2,
          .strands = 1 + chance.below(3)};
}

receive::Options pick_receiver(Chance& chance, const Scratch& scratch, const link::Settings& link,
                               uint16_t number) {
  return {.listen = {"127.0.0.1", static_cast<uint16_t>(kDialedPort + number)},
          .link = link,
          .exports = {{.name = "data",
                       .path = scratch / "export",
                       .allow_delete = true,
                       .read_back = chance.one_in(8)}},
          .state_directory = scratch / fmt::format("receiver-{}", number),
          .disk = disk::Method::plain,
          .direct_io = false,
          .commit_threads = 1 + chance.below(8)};
}

std::vector<link::Address> pick_addresses(Chance& chance, bool lists_both) {
  const auto at = [](int port) { return link::Address{"127.0.0.1", static_cast<uint16_t>(port)}; };
  if (lists_both) return {at(kDialedPort + 1), at(kDialedPort + 2)};
  if (chance.one_in(3)) return {at(kDialedPort), at(kSecondPort)};
  return {at(kDialedPort)};
}

SendingNode::Options pick_sender(Chance& chance, const link::Settings& link, bool lists_both,
                                 spool::Options spool) {
  constexpr std::array<Duration, 4> kSettle = {0ms, 3ms, 50ms, 1s};
  spool.destination = "data";
  spool.settle = chance.among(kSettle);
  spool.settle_temporary = spool.settle * 5;
  return {.spool = std::move(spool),
          .sender = {.peers = pick_addresses(chance, lists_both),
                     .export_name = "data",
                     .link = link,
                     .disk = disk::Method::plain,
                     .idle_timeout = chance.one_in(4) ? 500ms : 30s}};
}

}  // namespace

Cluster::Cluster(Story& story, const Scratch& scratch, uint64_t seed, spool::Options spool)
    : story_(story),
      scratch_(scratch),
      chance_(seed),
      network_(chance_.any()),
      link_(pick_link(chance_)),
      lists_both_(chance_.one_in(3)),
      receivers_{{{"receiver 1", story, chance_, network_, pick_receiver(chance_, scratch, link_, 1)},
                  {"receiver 2", story, chance_, network_, pick_receiver(chance_, scratch, link_, 2)}}},
      sender_(story, chance_, network_, scratch, pick_sender(chance_, link_, lists_both_, std::move(spool))) {
  testing::must(make_directories(export_root(), 0755));
  network_.faults().longest_delay = chance_.between(20us, 5ms);
  redirect();
  for (ReceivingNode& node : receivers_) node.start();
  sender_.start();
}

void Cluster::turn_by(Instant latest) {
  const size_t messages = network_.messages();
  bool is_busy = false;
  if (Process* const process = sender_.process()) {
    is_busy = process->run_task();
    process->run_loop();
    latest = std::min(latest, process->next_task());
  }
  for (ReceivingNode& node : receivers_) {
    Process* const process = node.process();
    if (process == nullptr) continue;
    if (process->run_task()) {
      is_busy = true;
      observers.after_task(has_sender_followed_ && &node != &serving());
    }
    process->run_loop();
    latest = std::min(latest, process->next_task());
  }
  if (lists_both_) follow_sender();
  if (!has_sender_followed_ && serving().process() != nullptr) {
    has_sender_followed_ = !serving().receiver().status().senders.empty();
  }
  observers.after_turn();
  stride_ = is_busy || network_.messages() != messages
                ? kShortestStride
                : std::clamp(stride_ * 3 / 2, kShortestStride, kLongestStride);
  story_.advance_to(std::clamp(latest, story_.now() + 1ns, story_.now() + stride_));
}

bool Cluster::run_until(const std::function<bool()>& done, Duration longest) {
  const Instant deadline = story_.now() + longest;
  stride_ = kShortestStride;
  while (!done()) {
    if (story_.now() >= deadline) return false;
    turn_by(deadline);
  }
  return true;
}

void Cluster::run_for(Duration duration) {
  run_until([] { return false; }, duration);
}

void Cluster::move_address() {
  if (lists_both_) return;
  serving_ = 1 - serving_;
  has_sender_followed_ = false;
  redirect();
}

void Cluster::redirect() {
  for (const uint16_t port : {kDialedPort, kSecondPort})
    network_.faults().redirected[port] = serving().port();
}

void Cluster::follow_sender() {
  if (sender_.process() == nullptr) return;
  const send::SenderStatus status = sender_.sender().status();
  if (!status.connected || status.addresses.at(1 - serving_).way.state != link::Way::State::in_use) return;
  serving_ = 1 - serving_;
  story_.note("    the sender has changed over to {}", serving().name());
  story_.meet("the sender changes over by itself");
}

void Cluster::set_export_away(bool away) {
  const std::string before = export_root();
  is_export_away_ = away;
  std::filesystem::rename(before, export_root());
}

}  // namespace penstock::simulation
