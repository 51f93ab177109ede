// What programs and people do to the mount. Each does it to the model first, whose directory decides if it
// can be done.

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <span>
#include <string>

#include "base/result.h"
#include "base/units.h"
#include "choices.h"
#include "simulation.h"
#include "spool/api/types.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::simulation {
namespace {

using namespace std::chrono_literals;
using testing::must;

constexpr size_t kMostWaits = 3;
constexpr size_t kMostPuts = 6;

bool is_being_put(const Simulation& sim, const std::string& path) {
  const Object* const object = sim.model.find(path);
  return object != nullptr && object->is_being_put;
}

bool is_held(const Object& object) { return object.is_in_doubt && !object.is_open; }

/// Mostly what fits into a request, sometimes a stream, and now and then one that can be resumed.
std::string any_content(Simulation& sim) {
  uint64_t most_bytes = 6000;
  if (sim.chance.one_in(12)) most_bytes = sim.chance.one_in(4) ? 3 * kMiB : 400 * kKiB;
  const uint64_t size_bytes = 1 + sim.chance.below(most_bytes);
  return testing::noise(size_bytes, sim.chance.any());
}

Edit any_edit(Simulation& sim, uint64_t size_bytes, bool appends) {
  if (appends || sim.chance.one_in(3)) return {size_bytes, any_content(sim)};
  if (sim.chance.one_in(4)) return {sim.chance.one_in(4) ? 0 : sim.chance.below(size_bytes + 5000)};
  // Beyond the end it leaves a hole.
  const uint64_t gap_bytes = sim.chance.one_in(10) ? 100 * kKiB : 10;
  return {sim.chance.below(size_bytes + gap_bytes), any_content(sim)};
}

Writer* open_any(Simulation& sim, int flags) {
  const std::string path = any_path(sim);
  if (!is_writable(sim, path)) return nullptr;
  if ((flags & O_TRUNC) != 0) return &sim.writers.open(path, flags, {0, any_content(sim)});
  return &sim.writers.open(path, flags,
                           any_edit(sim, sim.model.status(path).st_size, (flags & O_APPEND) != 0));
}

Writer* open_anyhow(Simulation& sim) {
  constexpr std::array kFlags = {O_WRONLY | O_TRUNC, O_WRONLY | O_APPEND, O_WRONLY, O_RDWR};
  return open_any(sim, sim.chance.among(kFlags));
}

bool close_writer(Simulation& sim, Writer* writer) {
  if (writer == nullptr) return false;
  sim.writers.close(*writer);
  return true;
}

bool overwrite(Simulation& sim) { return close_writer(sim, open_any(sim, O_WRONLY | O_TRUNC)); }
bool append(Simulation& sim) { return close_writer(sim, open_any(sim, O_WRONLY | O_APPEND)); }
bool patch(Simulation& sim) {
  return close_writer(sim, open_any(sim, sim.chance.one_in(2) ? O_WRONLY : O_RDWR));
}
bool close_open_file(Simulation& sim) { return close_writer(sim, any_writer(sim)); }
bool leave_open(Simulation& sim) {
  return sim.writers.all().size() < kMostWriters && open_anyhow(sim) != nullptr;
}

/// With no time between them, so that they travel and are committed together.
bool overwrite_several(Simulation& sim) {
  bool has_written = false;
  for (int attempt = 0; attempt < 8; ++attempt) has_written |= overwrite(sim);
  return has_written;
}

bool write_on(Simulation& sim) {
  Writer* const writer = any_writer(sim);
  if (writer == nullptr) return false;
  sim.writers.edit(*writer, any_edit(sim, writer->size_bytes(), writer->appends));
  return true;
}

/// Large enough for its blocks to go ahead, and left open. It is rare because it costs as much as a whole
/// run.
bool write_huge_file(Simulation& sim) {
  const std::string path = any_path(sim);
  if (!sim.chance.one_in(12) || !is_writable(sim, path)) return false;
  sim.writers.open(path, O_WRONLY | O_TRUNC, {0, testing::noise(9 * kMiB + 1, sim.chance.any())});
  return true;
}

bool kill_writer(Simulation& sim) {
  Writer* writer = any_writer(sim);
  if (writer == nullptr) writer = open_anyhow(sim);
  if (writer == nullptr) return false;
  sim.writers.kill(*writer);
  return true;
}

bool sync_file(Simulation& sim) {
  const bool stays_open = !sim.writers.all().empty();
  Writer* const writer = stays_open ? any_writer(sim) : open_anyhow(sim);
  if (writer == nullptr) return false;
  sim.story.note("{} syncs", writer->name);
  must(sim.mount.sync(*writer->handle));
  if (!stays_open) sim.writers.close(*writer);
  return true;
}

bool truncate_by_path(Simulation& sim) {
  const auto path =
      existing_path(sim, [](const Object& file) { return is_regular(file) && file.is_whole(); });
  if (!path || !is_writable(sim, *path)) return false;
  const uint64_t size_bytes = sim.chance.below(sim.model.status(*path).st_size + 100);
  CHECK(::truncate(sim.model.at(*path).c_str(), static_cast<off_t>(size_bytes)) == 0);
  Object& file = *sim.model.find(*path);
  sim.model.add_version(file);
  sim.model.update();
  sim.story.note("truncate {} to {}: {:.8}", *path, size_bytes, file.versions.back().digest.hex());
  sim.insist([&]() -> Result<> {
    Result<> truncated = sim.mount.truncate(TRY(sim.mount.stat(*path)).node, nullptr, size_bytes);
    if (truncated || sim.mount.state_of(*path) != spool::FileState::held) return truncated;
    file.is_in_doubt = true;
    file.good_content.reset();
    sim.model.update();
    return truncated;
  });
  return true;
}

bool read_back(Simulation& sim) {
  const auto path = existing_path(sim, is_regular);
  if (!path) return false;
  const Reader& reader = sim.readers.open(*path);
  sim.readers.read(reader, {0, kMaxFileBytes});
  sim.readers.close(reader);
  return true;
}

bool open_reader(Simulation& sim) {
  const auto path = existing_path(sim, is_regular);
  if (!path || sim.readers.all().size() >= kMostReaders) return false;
  sim.readers.open(*path);
  return true;
}

bool read_on(Simulation& sim) {
  if (sim.readers.all().empty()) return false;
  const Reader& reader = sim.chance.among(sim.readers.all());
  sim.readers.read(reader, {sim.chance.below(reader.file->size_bytes() + 1), 200 * kKiB});
  if (sim.chance.one_in(3)) sim.readers.close(reader);
  return true;
}

bool append_to_log(Simulation& sim) {
  sim.log.append(any_content(sim));
  if (sim.chance.one_in(4)) {
    sim.log.close(sim.chance.one_in(2));
  } else if (sim.chance.one_in(2)) {
    sim.cluster.run_until([&] { return sim.log.has_arrived(); }, 1s);
  }
  return true;
}

bool make_directory(Simulation& sim) {
  const std::string path = any_path(sim);
  if (path == kObstaclePath) return false;
  return sim.follow(::mkdir(sim.model.at(path).c_str(), 0755), "mkdir " + path,
                    [&] { return sim.mount.make(path, S_IFDIR | 0755); });
}

bool make_symlink(Simulation& sim) {
  const std::string path = any_path(sim);
  // No two have the same text, by which they are known at the destination.
  const std::string target = '.' + std::string(sim.model.revision(), '/') + '/' + any_name(sim);
  return sim.follow(::symlink(target.c_str(), sim.model.at(path).c_str()),
                    fmt::format("ln -s {} {}", name_of(target), path),
                    [&] { return sim.mount.make(path, S_IFLNK | 0777, target); });
}

bool make_link(Simulation& sim) {
  const auto from = existing_path(sim, &Object::is_whole);
  const std::string to = any_path(sim);
  if (!from || sim.model.find(*from)->type == S_IFDIR || sim.model.find(to) != nullptr) return false;
  // The mount goes first. A change that builds on the delivered file has to be fetched, and may not fit.
  const uint64_t limit_bytes = sim.cluster.sender().spool_options().limit_bytes;
  const bool may_not_fit = limit_bytes != 0 && sim.model.find(*from)->size_bytes() > limit_bytes / 2;
  Result<> linked;
  sim.story.note("ln {} {}", *from, to);
  sim.insist([&] {
    linked = sim.mount.link(*from, to);
    return !linked && linked.error().code == ENOSPC && may_not_fit ? Result<>() : linked;
  });
  if (!linked) return true;
  CHECK(::link(sim.model.at(*from).c_str(), sim.model.at(to).c_str()) == 0);
  sim.model.update();
  return true;
}

bool rename_path(Simulation& sim) {
  const auto from = existing_path(sim);
  const std::string to = any_path(sim);
  if (!from || is_being_put(sim, to)) return false;
  Object& moved = *sim.model.find(*from);
  if (&moved == sim.model.find(to) || (moved.type == S_IFDIR && to == kObstaclePath)) return false;
  if (::rename(sim.model.at(*from).c_str(), sim.model.at(to).c_str()) != 0) return false;
  sim.story.note("mv {} {}", *from, to);
  moved.good_content.reset();
  sim.model.note_rename(*from, to);
  sim.model.update();
  must(sim.mount.rename(*from, to));
  return true;
}

bool remove_path(Simulation& sim) {
  const auto path = existing_path(sim);
  if (!path) return false;
  return sim.follow(std::remove(sim.model.at(*path).c_str()), "rm " + *path,
                    [&] { return sim.mount.remove(*path); });
}

bool change_mode(Simulation& sim) {
  const auto path = existing_path(sim, [](const Object& object) { return object.type != S_IFLNK; });
  const auto mode = static_cast<mode_t>(0700 + sim.chance.below(0100));
  if (!path) return false;
  return sim.follow(::chmod(sim.model.at(*path).c_str(), mode), fmt::format("chmod {:o} {}", mode, *path),
                    [&] { return sim.mount.chmod(*path, mode); });
}

bool publish_held(Simulation& sim) {
  const auto path = existing_path(sim, is_held);
  if (!path) return false;
  sim.publish(*path);
  return true;
}

bool discard_held(Simulation& sim) {
  const auto path = existing_path(sim, [&](const Object& file) {
    return is_held(file) && file.good_content && !sim.readers.has_open(&file);
  });
  if (!path) return false;
  sim.story.note("discard {}", *path);
  Object& file = *sim.model.find(*path);
  testing::write_file(sim.model.at(*path), *file.good_content);
  file.is_in_doubt = false;
  sim.order.note_discard(file);
  sim.model.update();
  must(sim.mount.admin().discard(Mount::caller(), *path));
  return true;
}

bool put_files(Simulation& sim) {
  const size_t before = sim.puts.unfinished();
  for (uint64_t count = 1 + sim.chance.below(3); count > 0 && sim.puts.unfinished() < kMostPuts; --count) {
    const std::string path = any_path(sim);
    const Object* const old = sim.model.find(path);
    if (!is_writable(sim, path) || (old != nullptr && !old->is_whole()) || sim.readers.has_open(old))
      continue;
    sim.puts.add(path, any_content(sim), sim.cluster.sender().process()->wall_ns());
  }
  sim.puts.start();
  return sim.puts.unfinished() > before;
}

bool write_checkpoints(Simulation& sim) {
  for (uint64_t count = 1 + sim.chance.below(2); count > 0; --count) sim.checkpoints.write(sim);
  return true;
}

bool wait_for_path(Simulation& sim) {
  if (sim.waits.running() >= kMostWaits) return false;
  std::string scope;
  if (!sim.chance.one_in(3)) scope = existing_path(sim).value_or("");
  sim.waits.begin(scope);
  // The less changes meanwhile, the more its success proves.
  if (sim.chance.one_in(2)) sim.cluster.run_until([&] { return sim.waits.running() == 0; }, 2s);
  return true;
}

bool pause_sending(Simulation& sim) {
  if (sim.has_fault("paused")) return false;
  must(sim.mount.admin().set_paused(Mount::caller(), true));
  sim.keep_fault("paused", sim.chance.between(1ms, 4s),
                 [&sim] { must(sim.mount.admin().set_paused(Mount::caller(), false)); });
  return true;
}

}  // namespace

std::span<const Action> operations() {
  static constexpr auto kTable = std::to_array<Action>({
      {"overwrite", 12, overwrite},
      {"overwrite several", 2, overwrite_several},
      {"append", 5, append},
      {"patch", 4, patch},
      {"truncate", 2, truncate_by_path},
      {"leave a file open", 4, leave_open},
      {"write to an open file", 4, write_on},
      {"close an open file", 6, close_open_file},
      {"write a huge file", 1, write_huge_file},
      {"kill a writer", 2, kill_writer},
      {"fsync", 2, sync_file},
      {"read back", 4, read_back},
      {"open for reading", 3, open_reader},
      {"read from an open file", 4, read_on},
      {"append to a live file", 3, append_to_log},
      {"mkdir", 8, make_directory},
      {"symlink", 2, make_symlink},
      {"link", 4, make_link},
      {"rename", 14, rename_path},
      {"remove", 9, remove_path},
      {"chmod", 4, change_mode},
      {"publish", 4, publish_held},
      {"discard", 4, discard_held},
      {"put", 4, put_files},
      {"write checkpoints", 4, write_checkpoints},
      {"wait", 8, wait_for_path},
      {"pause and resume", 1, pause_sending},
  });
  return kTable;
}

}  // namespace penstock::simulation
