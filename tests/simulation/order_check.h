#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "export_check.h"
#include "model.h"
#include "story.h"

namespace penstock::simulation {

/// One of the few names that programs use is a marker, so that markers meet everything.
inline std::vector<std::string> markers() { return {"c", "_SUCCESS", "latest"}; }

/// "What announces data comes after the data", for markers, symbolic links and renamed directories.
///
/// A file is owed for as long as it stays where it was. One that is removed or moved no longer is, nor
/// one that comes to need its announcement first.
class OrderCheck {
 public:
  OrderCheck(Story& story, const Model& model, const ExportCheck& destination)
      : story_(story), model_(model), destination_(destination) {}

  /// Call it whenever the model has changed.
  void note_model();
  /// A held file has been given up.
  void note_discard(const Object& file);
  /// Call it when a name has appeared at the destination, or got a new content.
  void check(const std::string& path) const;

 private:
  /// An object under a name, with so many versions.
  using Appearance = std::tuple<const Object*, size_t, const Object*, std::string>;

  struct Owed {
    const Object* file = nullptr;
    size_t version = 0;  ///< This or a later one. For a held file it has yet to be made.
    size_t versions_then = 0;
  };

  struct Announcement {
    const Object* by = nullptr;
    size_t versions = 0;
    const Object* directory = nullptr;  ///< The one that it is in; null for the root.
    std::string text;
    std::map<std::string, Owed> owed;  ///< By path, from that directory.
  };

  void announce(const std::string& path, const Object& object, bool is_new);
  bool needs_first(const Announcement& announcement, const std::string& directory, const std::string& path,
                   const Owed& owed) const;
  std::string missing_for(const Announcement& announcement, std::string_view directory) const;

  Story& story_;
  const Model& model_;
  const ExportCheck& destination_;
  std::vector<Appearance> present_;
  std::vector<const Object*> known_;
  std::vector<Announcement> announcements_;
};

}  // namespace penstock::simulation
