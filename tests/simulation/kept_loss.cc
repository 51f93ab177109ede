#include "kept_loss.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <tuple>

#include "base/digest.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/result.h"
#include "choices.h"
#include "files.h"
#include "spool/api/types.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::simulation {
namespace {

using namespace std::chrono_literals;

/// Strikes each kept file that has a block of `content`. Returns whether there was one.
bool strike(Simulation& sim, std::string_view content, bool removes) {
  constexpr size_t kTellingBytes = 32;
  bool has_struck = false;
  for (const auto& [name, status] : list_tree(sim.cluster.export_root())) {
    if (!is_kept(name) || !S_ISREG(status.st_mode)) continue;
    const std::string path = join_path(sim.cluster.export_root(), name);
    const std::string kept = testing::read_file(path);
    for (size_t at = 0; at < kept.size() && at + kTellingBytes <= content.size(); at += kBlockBytes) {
      if (kept.compare(at, kTellingBytes, content, at, kTellingBytes) != 0) continue;
      has_struck = true;
      if (removes) {
        std::filesystem::remove(path);
      } else {
        testing::must(
            write_at(testing::must(open_path(path, O_WRONLY)).get(), bytes_of("this is damage"), at));
      }
    }
  }
  return has_struck;
}

}  // namespace

bool lose_kept_file(Simulation& sim) {
  const std::string path = any_path(sim);
  if (sim.model.find(path) != nullptr) return false;
  const uint64_t limit_bytes = sim.cluster.sender().spool_options().limit_bytes;
  const std::string content = testing::noise(limit_bytes + kBlockBytes, sim.chance.any());
  Writer& writer = sim.writers.open(path, O_WRONLY | O_TRUNC, {0, content});
  const bool removes = sim.chance.one_in(2);
  sim.story.note("FAULT: the kept file of {} is {}", path, removes ? "removed" : "damaged");
  if (!strike(sim, content, removes)) violation("{} is larger than the spool, and no kept file has it", path);

  // From here on any call may fail, but none may give wrong bytes.
  if (sim.chance.one_in(3)) std::ignore = sim.mount.write(*writer.handle, content.size(), content, false);
  if (sim.chance.one_in(3)) {
    const Result<std::string> found = sim.mount.read(*writer.handle, {0, content.size()});
    if (found) violation("the mount gives bytes of {} that are lost", path);
  }
  std::ignore = sim.mount.close(sim.writers.give_up(writer));
  const auto is_lost = [&] {
    const spool::FileState state = sim.mount.state_of(path);
    if (state == spool::FileState::held) std::ignore = sim.mount.admin().publish(Mount::caller(), path);
    return state == spool::FileState::lost;
  };
  sim.cluster.run_for(sim.chance.between(1ms, 2s));
  if (!is_lost()) sim.settle_down(sim.model.find(path));
  for (int seconds = 0; !is_lost(); ++seconds) {
    if (seconds == 300) violation("{} does not end as lost", path);
    sim.cluster.run_for(1s);
  }
  sim.story.meet(removes ? "a removed kept file is noticed" : "a damaged kept file is noticed");
  return sim.follow(std::remove(sim.model.at(path).c_str()), "rm " + path,
                    [&] { return sim.mount.remove(path); });
}

}  // namespace penstock::simulation
