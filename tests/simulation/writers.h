#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <utility>

#include "base/fd.h"
#include "base/result.h"
#include "model.h"
#include "mount.h"
#include "spool/api/types.h"
#include "story.h"

namespace penstock::simulation {

/// A program that has a file open for writing, in the mount and in the model.
struct Writer {
  std::string name;  ///< For the story.
  Object* file = nullptr;
  Fd plain;
  spool::Id node = 0;
  spool::Handle* handle = nullptr;
  bool appends = false;

  uint64_t size_bytes() const;
};

/// A change to a file's content: `data` at `offset`, or without data a truncation to `offset`.
struct Edit {
  uint64_t offset = 0;
  std::string data;
};

/// The writers, of which a file has at most one.
class Writers {
 public:
  Writers(Story& story, Mount& mount, Model& model, Insist insist)
      : story_(story), mount_(mount), model_(model), insist_(std::move(insist)) {}
  ~Writers() { abandon_handles(); }

  /// Opens or creates `path` and makes the first change.
  Writer& open(const std::string& path, int flags, const Edit& first);
  /// If that fails in an outage, the file is in doubt, and the program opens it anew and tries again.
  void edit(Writer& writer, const Edit& change);
  /// Seals the file, unless it is in doubt.
  void close(Writer& writer);
  /// The program is killed, so its file is held.
  void kill(Writer& writer);
  /// Ends the writer in the model, where its file will not be delivered. The caller closes the handle.
  spool::Handle* give_up(Writer& writer);
  /// The daemon is going away, so all their files are held.
  void abandon_all();

  std::list<Writer>& all() { return writers_; }

 private:
  void edit_model(Writer& writer, const Edit& change);
  Result<> edit_mount(Writer& writer, const Edit& change);
  void abandon_handles();
  spool::Handle* end(Writer& writer);

  Story& story_;
  Mount& mount_;
  Model& model_;
  const Insist insist_;
  std::list<Writer> writers_;
  size_t count_ = 0;
};

}  // namespace penstock::simulation
