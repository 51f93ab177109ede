#include "library/watch_names.h"

#include <algorithm>
#include <set>

#include "base/path.h"
#include "library/comparer.h"
#include "library/source_remover.h"

namespace penstock::client {
namespace {

constexpr size_t kMostPartsPerTry = 256;

std::string target_of_part(const Watched& file, size_t part) {
  const std::string_view name = name_of(file.source.target);
  const std::string suffix = part == 1 ? "" : fmt::format(".part{}", part);
  return join_path(parent_of(file.source.target),
                   SourceRemover::former_name(name).value_or(name).substr(0, kMaxNameBytes - suffix.size())) +
         suffix;
}

/// Whether this is its name, or else that the search cannot go on.
bool ends_search(const Watched& file, Likeness there) {
  // An empty file has nothing to lose to another that is empty, so a marker that comes back keeps its name.
  return there != Likeness::other || file.source.status.st_size == 0;
}

}  // namespace

std::optional<std::vector<PartName>> choose_part_names(const Gateway& gateway,
                                                       std::span<Watched* const> files) {
  std::vector<PartName> names(files.size());
  std::set<std::string> taken;
  std::vector<size_t> searching;
  for (size_t index = 0; index < files.size(); ++index) {
    const Watched& file = *files[index];
    names[index].part = file.parts_taken + 1;
    if (file.sent_as || S_ISDIR(file.source.status.st_mode)) {
      names[index].name = file.sent_as.value_or(std::string(name_of(file.source.target)));
      taken.insert(join_path(parent_of(file.source.target), names[index].name));
    } else {
      searching.push_back(index);
    }
  }
  // What a killed watch has left is older than what has its name now.
  std::ranges::stable_partition(searching, [&](size_t index) {
    return SourceRemover::former_name(name_of(files[index]->source.target)).has_value();
  });

  Comparer comparer(gateway);
  for (size_t tries = 1; !searching.empty(); tries = std::min(4 * tries, kMostPartsPerTry)) {
    std::vector<Stamp> stamps;
    for (const size_t index : searching) {
      const Watched& file = *files[index];
      for (size_t part = names[index].part; part < names[index].part + tries; ++part)
        stamps.push_back(stamp_of(file.source, target_of_part(file, part), file.link_text));
    }
    const std::optional<std::vector<Likeness>> answers = comparer.compare_all(stamps);
    if (!answers) return std::nullopt;
    size_t first = 0;
    std::erase_if(searching, [&](size_t index) {
      PartName& chosen = names[index];
      for (size_t at = std::exchange(first, first + tries); at < first; ++at, ++chosen.part) {
        const Likeness there = (*answers)[at];
        if (!ends_search(*files[index], there) || !taken.insert(stamps[at].path).second) continue;
        chosen.is_changing = there == Likeness::changing;
        if (there != Likeness::unknown && !chosen.is_changing) chosen.name = name_of(stamps[at].path);
        chosen.replaces_link = there == Likeness::alike && S_ISLNK(stamps[at].mode);
        return true;
      }
      return false;
    });
  }
  return names;
}

}  // namespace penstock::client
