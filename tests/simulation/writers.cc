#include "writers.h"

#include <unistd.h>

#include <tuple>

#include "support/expect.h"
#include "support/files.h"

namespace penstock::simulation {

uint64_t Writer::size_bytes() const { return ::lseek(plain.get(), 0, SEEK_END); }

Writer& Writers::open(const std::string& path, int flags, const Edit& first) {
  Writer& writer = writers_.emplace_back();
  writer.name = fmt::format("writer {}", ++count_);
  writer.appends = (flags & O_APPEND) != 0;
  const bool truncates = (flags & O_TRUNC) != 0;
  story_.note("{} opens {}{}{}", writer.name, path, truncates ? " to truncate" : "",
              writer.appends ? " to append" : "");
  if (Object* const old = model_.find(path); old != nullptr && old->is_whole()) {
    old->good_content = testing::read_file(model_.at(path));
    if (old->good_content->empty()) old->good_content.reset();
  }
  writer.plain = testing::must(open_path(model_.at(path), flags | O_CREAT, 0644));
  model_.update();
  writer.file = model_.find(path);
  writer.file->is_open = true;
  if (truncates) writer.file->is_in_doubt = false;
  model_.update();
  edit_model(writer, first);
  insist_([&]() -> Result<> {
    writer.handle = TRY(mount_.open(path, flags | O_CREAT));
    writer.node = TRY(mount_.stat(path)).node;
    if (truncates) writer.file->is_in_doubt = false;
    Result<> edited = edit_mount(writer, first);
    if (edited) return {};
    // A handle that has failed keeps failing. It may have failed before there was a draft to hold.
    std::ignore = mount_.close(std::exchange(writer.handle, nullptr));
    writer.file->is_in_doubt |= mount_.state_of(path) == spool::FileState::held;
    return edited;
  });
  return writer;
}

void Writers::edit(Writer& writer, const Edit& change) {
  edit_model(writer, change);
  insist_([&]() -> Result<> {
    Result<> edited = edit_mount(writer, change);
    if (edited) return {};
    story_.meet("a write fails in an outage");
    writer.file->is_in_doubt = true;
    spool::Handle* const next = TRY(mount_.open(writer.node, O_WRONLY));
    std::ignore = mount_.close(std::exchange(writer.handle, next));
    return edited;
  });
}

void Writers::edit_model(Writer& writer, const Edit& change) {
  if (change.data.empty()) {
    story_.note("{} truncates to {}", writer.name, change.offset);
    CHECK(::ftruncate(writer.plain.get(), static_cast<off_t>(change.offset)) == 0);
    if (change.offset == 0) writer.file->is_in_doubt = false;
  } else {
    story_.note("{} writes {} at {}", writer.name, change.data.size(), change.offset);
    testing::must(write_at(writer.plain.get(), bytes_of(change.data), change.offset));
  }
}

Result<> Writers::edit_mount(Writer& writer, const Edit& change) {
  if (change.data.empty()) return mount_.truncate(writer.node, writer.handle, change.offset);
  return mount_.write(*writer.handle, change.offset, change.data, writer.appends);
}

void Writers::close(Writer& writer) {
  Object& file = *writer.file;
  if (file.is_in_doubt || !model_.path_of(file)) {
    story_.note("{} closes a file that is held or removed", writer.name);
  } else {
    model_.add_version(file);
    story_.note("{} closes: {:.8}", writer.name, file.versions.back().digest.hex());
  }
  testing::must(mount_.close(end(writer), {.involved = true, .opener = true}));
}

void Writers::kill(Writer& writer) {
  story_.note("{} is killed", writer.name);
  testing::must(mount_.close(give_up(writer),
                             {.ended_badly = "was killed by signal 9", .involved = true, .opener = true}));
}

spool::Handle* Writers::give_up(Writer& writer) {
  writer.file->is_in_doubt = true;
  return end(writer);
}

spool::Handle* Writers::end(Writer& writer) {
  writer.file->is_open = false;
  model_.update();
  spool::Handle* const handle = writer.handle;
  writers_.remove_if([&](const Writer& one) { return &one == &writer; });
  return handle;
}

void Writers::abandon_all() {
  for (const Writer& writer : writers_) {
    writer.file->is_open = false;
    writer.file->is_in_doubt = true;
  }
  model_.update();
  abandon_handles();
}

void Writers::abandon_handles() {
  for (const Writer& writer : writers_) {
    if (writer.handle != nullptr) mount_.abandon(writer.handle);
  }
  writers_.clear();
}

}  // namespace penstock::simulation
