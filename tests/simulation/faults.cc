// What goes wrong. Most faults first wait a moment for work to strike at, and heal by themselves.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "simulation.h"
#include "spool/api/types.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::simulation {
namespace {

using namespace std::chrono_literals;

/// Long enough for a file to settle and leave.
constexpr Duration kAimingTime = 1500ms;

/// From a blink to more than the link's silence and the mount's `stall_timeout`.
Duration any_outage(Simulation& sim) {
  if (sim.chance.one_in(6)) return sim.chance.between(5s, 45s);
  return sim.chance.between(1ms, 2s);
}

/// Returns whether an operation is out now.
bool aim_at_sender(Simulation& sim) {
  const auto is_busy = [&] { return sim.cluster.sender().operations_out() > 0; };
  if (sim.cluster.run_until(is_busy, kAimingTime)) sim.cluster.run_for(sim.chance.between(10us, 10ms));
  return is_busy();
}

/// Returns whether the serving receiver has a task pending now, at any stage of an operation.
bool aim_at_receiver(Simulation& sim) {
  const auto is_busy = [&] {
    const Process* const process = sim.cluster.serving().process();
    return sim.cluster.sender().operations_out() > 0 && process != nullptr && process->has_tasks();
  };
  if (!sim.cluster.run_until(is_busy, kAimingTime)) return false;
  sim.cluster.run_for(sim.chance.between(10us, 10ms));
  return sim.cluster.run_until(is_busy, 10ms);
}

bool is_well(ReceivingNode& node) {
  const Process* const process = node.process();
  return process != nullptr && !process->is_loop_stopped && !process->are_threads_stopped;
}

bool kill_sender(Simulation& sim) {
  if (!sim.chance.one_in(4) && aim_at_sender(sim)) sim.story.meet("the sender dies with operations out");
  if (sim.cluster.sender().operations_out(spool::OperationKind::batch) > 0)
    sim.story.meet("the sender dies with batches out");
  if (!sim.writers.all().empty()) sim.story.meet("the sender dies with files open");
  sim.story.note("FAULT: the sender is killed");
  sim.cluster.sender().kill([&] { sim.drop_clients(); });
  sim.cluster.sender().start();
  return true;
}

bool restart_sender(Simulation& sim) {
  aim_at_sender(sim);
  sim.story.note("FAULT: the sender stops and starts");
  sim.cluster.sender().stop([&] { sim.drop_clients(); });
  sim.cluster.sender().start();
  return true;
}

bool kill_receiver(Simulation& sim) {
  ReceivingNode& node = sim.cluster.serving();
  if (!is_well(node)) return false;
  if (aim_at_receiver(sim)) sim.story.meet("a receiver dies with work pending");
  sim.keep_fault(node.name() + " is dead", any_outage(sim), [&node] { node.start(); });
  node.kill(sim.cluster.export_root());
  return true;
}

/// Its threads stop, as on a frozen file system; with `wholly` its loop too, as by SIGSTOP. The two go on at
/// different times, so that old tasks may run before it learns that their link is gone, or after.
void freeze(Simulation& sim, ReceivingNode& node, bool wholly, Duration duration) {
  Process& process = *node.process();
  process.are_threads_stopped = true;
  sim.keep_fault(node.name() + " has its threads stopped", duration,
                 [&process] { process.are_threads_stopped = false; });
  if (!wholly) return;
  process.is_loop_stopped = true;
  const Duration lag = sim.chance.between(10us, 100ms);
  sim.keep_fault(node.name() + " has its loop stopped", sim.chance.one_in(4) ? duration / 2 : duration + lag,
                 [&process] { process.is_loop_stopped = false; });
}

bool stall_receiver(Simulation& sim) {
  if (!is_well(sim.cluster.serving())) return false;
  if (aim_at_receiver(sim)) sim.story.meet("a receiver stalls with work pending");
  const bool wholly = sim.chance.one_in(2);
  freeze(sim, sim.cluster.serving(), wholly, any_outage(sim));
  return true;
}

bool take_over(Simulation& sim) {
  ReceivingNode& first = sim.cluster.serving();
  ReceivingNode& second = sim.cluster.standby();
  if (!is_well(first) || !is_well(second) || second.process()->has_tasks()) return false;
  if (aim_at_receiver(sim)) sim.story.meet("a receiver is left behind with work pending");
  const bool wholly = !sim.chance.one_in(4);
  freeze(sim, first, wholly, sim.chance.between(200ms, 30s));
  sim.cluster.move_address();
  sim.story.note("FAULT: {} takes over", second.name());
  // Otherwise the sender finds out by the silence.
  if (!wholly || !sim.chance.one_in(4)) sim.cluster.network().cut();
  return true;
}

bool cut_link(Simulation& sim) {
  if (aim_at_sender(sim)) sim.story.meet("a link is cut with operations out");
  sim.story.note("FAULT: the link is cut after {} messages", sim.cluster.network().messages());
  sim.cluster.network().cut();
  return true;
}

bool cut_link_later(Simulation& sim) {
  const uint64_t messages = sim.chance.below(30);
  sim.story.note("FAULT: the link will be cut after {} more messages", messages);
  sim.cluster.network().cut_after(messages);
  return true;
}

bool lose_answer(Simulation& sim) {
  const auto has_changed = [&, before = sim.destination.changes()] {
    return sim.destination.changes() != before;
  };
  if (sim.cluster.run_until(has_changed, kAimingTime)) sim.story.meet("an answer is lost");
  sim.story.note("FAULT: the link is cut after {} messages", sim.cluster.network().messages());
  sim.cluster.network().cut();
  return true;
}

bool stall_network(Simulation& sim) {
  const std::string name = "the network is silent";
  if (sim.has_fault(name)) return false;
  aim_at_sender(sim);
  sim.cluster.network().faults().stalled = true;
  sim.keep_fault(name, any_outage(sim), [&sim] { sim.cluster.network().faults().stalled = false; });
  return true;
}

bool damage_payloads(Simulation& sim) {
  const std::string name = "payloads are damaged";
  if (sim.has_fault(name)) return false;
  sim.cluster.network().faults().on_payload = [&sim](MutableBytes payload) {
    if (!sim.chance.one_in(3)) return;
    sim.chance.among(payload) ^= std::byte{1};
    sim.story.meet("a payload is damaged");
  };
  sim.keep_fault(name, sim.chance.between(10ms, 2s),
                 [&sim] { sim.cluster.network().faults().on_payload = {}; });
  return true;
}

bool fail_syncs(Simulation& sim) {
  const std::string name = "syncs fail in the export";
  if (sim.has_fault(name)) return false;
  sim.one_failed_sync_in = 1 + sim.chance.below(4);
  sim.keep_fault(name, sim.chance.between(10ms, 4s), [&sim] { sim.one_failed_sync_in.reset(); });
  return true;
}

bool take_export_away(Simulation& sim) {
  const std::string name = "the export is missing";
  if (sim.has_fault(name)) return false;
  aim_at_sender(sim);
  sim.cluster.set_export_away(true);
  sim.keep_fault(name, any_outage(sim), [&sim] { sim.cluster.set_export_away(false); });
  return true;
}

bool obstruct_name(Simulation& sim) {
  const auto path = [&sim] { return join_path(sim.cluster.export_root(), kObstaclePath); };
  if (::mkdir(path().c_str(), 0755) != 0) return false;
  testing::write_file(join_path(path(), "foreign"), "somebody else's");
  sim.keep_fault(fmt::format("a foreign directory has the name {}", kObstaclePath),
                 sim.chance.between(100ms, 10s), [path] {
                   if (!std::filesystem::remove(join_path(path(), "foreign")))
                     violation("a foreign file is gone");
                   std::filesystem::remove(path());
                 });
  return true;
}

}  // namespace

std::span<const Action> faults() {
  static constexpr auto kTable = std::to_array<Action>({
      {"kill the sender", 3, kill_sender, true},
      {"restart the sender", 1, restart_sender, true},
      {"kill the receiver", 3, kill_receiver},
      {"stall the receiver", 2, stall_receiver},
      {"let the second receiver take over", 4, take_over},
      {"cut the link", 2, cut_link},
      {"cut the link later", 2, cut_link_later},
      {"lose an answer", 4, lose_answer},
      {"stall the network", 1, stall_network},
      {"damage payloads", 1, damage_payloads},
      {"fail syncs", 2, fail_syncs},
      {"take the export away", 1, take_export_away},
      {"obstruct a name", 3, obstruct_name},
  });
  return kTable;
}

}  // namespace penstock::simulation
