#pragma once

#include <cstddef>
#include <list>
#include <string>
#include <utility>

#include "base/fd.h"
#include "model.h"
#include "mount.h"
#include "spool/api/file_system.h"
#include "story.h"

namespace penstock::simulation {

/// A program that has a file open for reading, in the mount and in the model.
struct Reader {
  std::string name;  ///< For the story.
  const Object* file = nullptr;
  Fd plain;
  spool::Handle* handle = nullptr;
};

/// The readers. Each must get what it would get in a plain directory, whatever becomes of its file's name.
class Readers {
 public:
  Readers(Story& story, Mount& mount, const Model& model, Insist insist)
      : story_(story), mount_(mount), model_(model), insist_(std::move(insist)) {}
  ~Readers() { drop(); }

  Reader& open(const std::string& path);
  void read(const Reader& reader, Extent range);
  void close(const Reader& reader);
  /// The daemon is going away.
  void drop();

  std::list<Reader>& all() { return readers_; }
  bool has_open(const Object* file) const;

 private:
  Story& story_;
  Mount& mount_;
  const Model& model_;
  const Insist insist_;
  std::list<Reader> readers_;
  size_t count_ = 0;
};

}  // namespace penstock::simulation
