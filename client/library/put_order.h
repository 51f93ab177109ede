#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "library/put_sources.h"

namespace penstock::client {

/// A marker or a symbolic link that the walk has passed over.
struct Postponed {
  Source source;
  std::string link_text;  ///< For a symbolic link.
  Bookmark bookmark;      ///< For anything else, as is the next.
  Tally size;
};

/// What can go once all before it is delivered: first the links and, when those are delivered, the markers.
struct Wave {
  std::vector<Postponed> links;                    ///< Each after those through which it leads.
  std::vector<Postponed> markers;                  ///< Those of one directory by their times.
  std::set<std::string, std::less<>> directories;  ///< Of the markers.
};

/// Where a symbolic link will lead, as far as the links of this put tell.
struct Route {
  std::vector<std::string> links;  ///< On the way.
  std::string end;
};

/// Decides in which order the markers and symbolic links of a put go. It touches no file.
class PutOrder {
 public:
  void add(Postponed postponed, bool is_marker);
  bool empty() const { return markers_.empty() && links_.empty(); }

  /// Takes markers from each of the deepest directories that have any, and the links at or below those. A
  /// link thus goes as late as it can, after as much as possible of what it may point to.
  Wave next();

  Route route_of(const Postponed& link) const;

 private:
  using ByTime = std::multimap<int64_t, Postponed>;

  static void take_markers(ByTime& markers, Wave& wave);
  void take_links_below(const std::string& directory, Wave& wave);
  void take_link(const std::string& target, Wave& wave);

  std::map<size_t, std::map<std::string, ByTime>, std::greater<>> markers_;  ///< By depth and directory.
  std::map<std::string, Postponed> links_;         ///< That are no markers, by target.
  std::map<std::string, std::string> link_texts_;  ///< Of all links, taken or not.
};

}  // namespace penstock::client
