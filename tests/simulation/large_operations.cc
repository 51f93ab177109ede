// What programs do to files of several blocks, in the runs that have a small spool. The ordinary operations
// then meet those files too.

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <span>
#include <string>

#include "base/digest.h"
#include "base/units.h"
#include "choices.h"
#include "kept_loss.h"
#include "simulation.h"
#include "spool/api/types.h"
#include "support/files.h"

namespace penstock::simulation {
namespace {

using namespace std::chrono_literals;

uint64_t limit_of(Simulation& sim) { return sim.cluster.sender().spool_options().limit_bytes; }
bool is_large(const Object& object) { return is_regular(object) && object.size_bytes() > kBlockBytes; }

std::string noise_of(Simulation& sim, uint64_t size_bytes) {
  return testing::noise(size_bytes, sim.chance.any());
}

/// Often at the edge of a block.
uint64_t any_offset(Simulation& sim, uint64_t size_bytes) {
  const uint64_t offset = sim.chance.below(size_bytes + 1);
  return sim.chance.one_in(4) ? round_down(offset, kBlockBytes) : offset;
}

/// From a line to more than a block.
uint64_t any_length(Simulation& sim) {
  if (sim.chance.one_in(8)) return kBlockBytes;
  return 1 + sim.chance.below(sim.chance.one_in(4) ? 2 * kBlockBytes : 5000);
}

/// A new header, a patch, a truncation or an append.
Edit any_large_edit(Simulation& sim, uint64_t size_bytes, bool appends) {
  const uint64_t kind = appends ? 0 : sim.chance.below(6);
  if (kind == 1) return {size_bytes / 2 + any_offset(sim, size_bytes * 2 / 3)};
  const uint64_t offset = kind == 0 ? size_bytes : kind == 2 ? 0 : any_offset(sim, size_bytes);
  return {offset, noise_of(sim, any_length(sim))};
}

bool begin_stream(Simulation& sim) {
  const std::string path = any_path(sim);
  if (!is_writable(sim, path) || sim.writers.all().size() >= kMostWriters) return false;
  // They cost most of the time.
  if (existing_path(sim, is_large) && !sim.chance.one_in(4)) return false;
  const uint64_t size_bytes = limit_of(sim) / 2 + any_offset(sim, limit_of(sim));
  sim.writers.open(path, O_WRONLY | O_TRUNC, {0, noise_of(sim, size_bytes)});
  return true;
}

bool stream_on(Simulation& sim) {
  Writer* const writer = any_writer(sim);
  if (writer == nullptr || !is_large(*writer->file) || writer->size_bytes() > 3 * limit_of(sim)) return false;
  sim.writers.edit(*writer, {writer->size_bytes(), noise_of(sim, 1 + sim.chance.below(limit_of(sim)))});
  return true;
}

bool rewrite_part(Simulation& sim) {
  Writer* const writer = any_writer(sim);
  if (writer == nullptr || !is_large(*writer->file)) return false;
  sim.writers.edit(*writer, any_large_edit(sim, writer->size_bytes(), writer->appends));
  return true;
}

bool change_large_file(Simulation& sim) {
  const std::optional<std::string> path = existing_path(sim, is_large);
  if (!path || !is_writable(sim, *path)) return false;
  const bool appends = sim.chance.one_in(2);
  Writer& writer = sim.writers.open(*path, appends ? O_WRONLY | O_APPEND : O_RDWR,
                                    any_large_edit(sim, sim.model.find(*path)->size_bytes(), appends));
  if (sim.writers.all().size() > kMostWriters || !sim.chance.one_in(3)) sim.writers.close(writer);
  return true;
}

/// Closes or publishes a large file, and gives it some time to arrive. Returns its path.
std::optional<std::string> finish_large_file(Simulation& sim) {
  std::optional<std::string> path = existing_path(sim, is_large);
  if (!path) return path;
  const Object* const file = sim.model.find(*path);
  if (file->is_open) sim.writers.close(*std::ranges::find(sim.writers.all(), file, &Writer::file));
  if (file->is_in_doubt) sim.publish(*path);
  sim.waits.begin(*path);
  sim.cluster.run_until([&] { return sim.waits.running() == 0; }, 5s);
  return path;
}

bool deliver_large_file(Simulation& sim) { return finish_large_file(sim).has_value(); }

/// `exec 3< f; rm f`, and the reader comes back later.
bool remove_under_reader(Simulation& sim) {
  if (sim.readers.all().size() >= kMostReaders) return false;
  const std::optional<std::string> path = finish_large_file(sim);
  if (!path) return false;
  sim.readers.open(*path);
  return sim.follow(std::remove(sim.model.at(*path).c_str()), "rm " + *path,
                    [&] { return sim.mount.remove(*path); });
}

/// The spool has not the start of the file's last block, and cannot get it.
bool append_in_outage(Simulation& sim) {
  const std::string name = "the network is silent";
  const std::optional<std::string> path = finish_large_file(sim);
  if (!path) return false;
  if (!is_writable(sim, *path) || sim.has_fault(name)) return true;
  sim.cluster.network().faults().stalled = true;
  sim.keep_fault(name, sim.chance.between(3s, 12s),
                 [&sim] { sim.cluster.network().faults().stalled = false; });
  const size_t fetches = sim.cluster.sender().operations_out(spool::OperationKind::fetch);
  Writer& writer = sim.writers.open(*path, O_WRONLY | O_APPEND,
                                    any_large_edit(sim, sim.model.find(*path)->size_bytes(), true));
  if (sim.has_fault(name) && sim.cluster.sender().operations_out(spool::OperationKind::fetch) > fetches)
    sim.story.meet("an append does not wait for its block");
  if (sim.writers.all().size() > kMostWriters || !sim.chance.one_in(3)) sim.writers.close(writer);
  return true;
}

bool read_part(Simulation& sim) {
  const std::optional<std::string> path = existing_path(sim, is_large);
  if (!path) return false;
  const Reader& reader = sim.readers.open(*path);
  const uint64_t offset = any_offset(sim, reader.file->size_bytes());
  sim.readers.read(reader, {offset, any_length(sim)});
  if (sim.readers.all().size() > kMostReaders || !sim.chance.one_in(3)) sim.readers.close(reader);
  return true;
}

}  // namespace

std::span<const Action> large_operations() {
  static constexpr auto kTable = std::to_array<Action>({
      {"begin a stream", 16, begin_stream},
      {"stream on", 20, stream_on},
      {"rewrite a part of a stream", 16, rewrite_part},
      {"change a large file", 12, change_large_file},
      {"wait for a large file", 4, deliver_large_file},
      {"append in an outage", 4, append_in_outage},
      {"read a part of a large file", 12, read_part},
      {"remove a large file under its reader", 2, remove_under_reader},
      {"lose a kept file", 2, lose_kept_file},
  });
  return kTable;
}

}  // namespace penstock::simulation
