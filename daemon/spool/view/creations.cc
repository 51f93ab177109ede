#include "spool/view/creations.h"

namespace penstock::spool {
namespace {

constexpr size_t kShortestRun = 8;
/// Less than any program needs to learn that another node has delivered something.
constexpr Duration kLongestGapForGuess = std::chrono::milliseconds(10);
constexpr Duration kLongestGapInRun = std::chrono::milliseconds(50);
constexpr Duration kNewFor = std::chrono::seconds(60);
constexpr size_t kMostRemembered = 16384;

}  // namespace

bool Creations::guess(const Call& call, Id parent, std::string_view text) {
  const auto run = runs_.find(call.thread());
  const auto directory = new_directories_.find(parent);
  if (call.thread() == 0 || run == runs_.end() || directory == new_directories_.end()) return false;
  const Instant now = runtime_.now();
  Run& own = run->second;
  if (now - own.latest > kLongestGapInRun || (!own.absent.empty() && own.absent != text)) own.creations = 0;
  return own.creations >= kShortestRun && now - own.latest <= kLongestGapForGuess &&
         now - directory->second < kNewFor;
}

void Creations::note_absent(const Call& call, std::string_view text, bool is_certain) {
  // A thread that is forgotten between its lookup and its creation only makes a blind name.
  if (runs_.size() == kMostRemembered) runs_.clear();
  Run& run = runs_[call.thread()];
  run.absent = text;
  run.is_certain = is_certain;
}

bool Creations::note_creation(const Call& call, Id parent, std::string_view text) {
  const Instant now = runtime_.now();
  if (const auto directory = new_directories_.find(parent);
      directory != new_directories_.end() && now - directory->second < kNewFor)
    directory->second = now;
  const auto found = runs_.find(call.thread());
  if (found == runs_.end()) return true;
  Run& run = found->second;
  const bool is_blind = !run.is_certain || run.absent != text;
  run = {.creations = run.creations + 1, .latest = now};
  return is_blind;
}

void Creations::note_new_directory(Id node) {
  if (new_directories_.size() == kMostRemembered) new_directories_.erase(new_directories_.begin());
  new_directories_.emplace(node, runtime_.now());
}

}  // namespace penstock::spool
