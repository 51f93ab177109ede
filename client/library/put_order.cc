#include "library/put_order.h"

#include <sys/stat.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/clock.h"
#include "base/path.h"

namespace penstock::client {
namespace {

/// As many as Linux follows.
constexpr size_t kMaxLinksOnTheWay = 40;

mode_t type_of(const Postponed& postponed) { return postponed.source.status.st_mode & S_IFMT; }

}  // namespace

void PutOrder::add(Postponed postponed, bool is_marker) {
  const std::string target = postponed.source.target;
  if (type_of(postponed) == S_IFLNK) link_texts_[target] = postponed.link_text;
  if (!is_marker) {
    links_.insert_or_assign(target, std::move(postponed));
    return;
  }
  const int64_t mtime_ns = to_ns(postponed.source.status.st_mtim);
  markers_[std::ranges::count(target, '/')][std::string(parent_of(target))].emplace(mtime_ns,
                                                                                    std::move(postponed));
}

Wave PutOrder::next() {
  Wave wave;
  if (markers_.empty()) {
    take_links_below("", wave);
    return wave;
  }
  std::map<std::string, ByTime>& deepest = markers_.begin()->second;
  for (auto& [directory, markers] : deepest) {
    take_links_below(directory, wave);
    take_markers(markers, wave);
    wave.directories.insert(directory);
  }
  std::erase_if(deepest, [](const auto& directory) { return directory.second.empty(); });
  if (deepest.empty()) markers_.erase(markers_.begin());
  return wave;
}

/// Markers of one type take one way to the daemon, which keeps their order, so thousands need no wave each.
/// But the newest, which speaks for them all, goes only when they are known to have arrived.
void PutOrder::take_markers(ByTime& markers, Wave& wave) {
  const mode_t type = type_of(markers.begin()->second);
  do {
    wave.markers.push_back(std::move(markers.extract(markers.begin()).mapped()));
  } while (markers.size() > 1 && type_of(markers.begin()->second) == type);
}

void PutOrder::take_links_below(const std::string& directory, Wave& wave) {
  const std::string prefix = directory.empty() ? "" : directory + '/';
  for (auto link = links_.lower_bound(prefix); link != links_.end() && link->first.starts_with(prefix);
       link = links_.lower_bound(prefix)) {
    take_link(std::string(link->first), wave);
  }
}

/// Without recursion, since a chain of links can be of any length.
void PutOrder::take_link(const std::string& target, Wave& wave) {
  std::vector<Postponed> chain;
  chain.push_back(std::move(links_.extract(target).mapped()));
  while (!chain.empty()) {
    const Route route = route_of(chain.back());
    const auto needed =
        std::ranges::find_if(route.links, [&](const std::string& link) { return links_.contains(link); });
    if (needed != route.links.end()) {
      chain.push_back(std::move(links_.extract(*needed).mapped()));
    } else {
      wave.links.push_back(std::move(chain.back()));
      chain.pop_back();
    }
  }
}

Route PutOrder::route_of(const Postponed& link) const {
  Route route{.end = link.link_text.starts_with('/') ? "" : std::string(parent_of(link.source.target))};
  std::string rest = link.link_text;
  while (!rest.empty() && route.links.size() < kMaxLinksOnTheWay) {
    std::string_view after = rest;
    const std::string name(pop_component(after));
    rest = std::string(after);
    if (name.empty() || name == ".") continue;
    std::string next = name == ".." ? std::string(parent_of(route.end)) : route.end + '/' + name;
    const auto text = link_texts_.find(next);
    if (text == link_texts_.end()) {
      route.end = std::move(next);
      continue;
    }
    route.links.push_back(std::move(next));
    rest.insert(0, text->second + '/');
    if (rest.starts_with('/')) route.end.clear();
  }
  return route;
}

}  // namespace penstock::client
