#include "readers.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <span>

#include "base/result.h"
#include "support/expect.h"

namespace penstock::simulation {

Reader& Readers::open(const std::string& path) {
  const std::string name = fmt::format("reader {}", ++count_);
  story_.note("{} opens {}", name, path);
  return readers_.emplace_back(name, model_.find(path), testing::must(open_path(model_.at(path), O_RDONLY)),
                               testing::must(mount_.open(path, O_RDONLY)));
}

void Readers::read(const Reader& reader, Extent range) {
  const uint64_t size_bytes = reader.file->size_bytes();
  range.length = std::min(range.length, size_bytes + 1);
  story_.note("{} reads {} at {}", reader.name, range.length, range.offset);
  std::string wanted(std::min(range.length, size_bytes - std::min(size_bytes, range.offset)), '\0');
  testing::must(read_at(reader.plain.get(), std::as_writable_bytes(std::span(wanted)), range.offset));
  insist_([&]() -> Result<> {
    const Result<std::string> found = mount_.read(*reader.handle, range);
    if (!found && found.error().code == ESTALE)
      violation("{} is told that its file has changed at the destination: {}", reader.name,
                found.error().message);
    if (!found) return fail(found.error());
    if (*found != wanted) violation("the mount gives wrong bytes to {}", reader.name);
    return {};
  });
  if (!model_.path_of(*reader.file)) story_.meet("a removed file is read");
}

void Readers::close(const Reader& reader) {
  story_.note("{} closes", reader.name);
  spool::Handle* const handle = reader.handle;
  readers_.remove_if([&](const Reader& one) { return &one == &reader; });
  testing::must(mount_.close(handle));
}

void Readers::drop() {
  for (const Reader& reader : readers_) mount_.abandon(reader.handle);
  readers_.clear();
}

bool Readers::has_open(const Object* file) const {
  return std::ranges::count(readers_, file, &Reader::file) > 0;
}

}  // namespace penstock::simulation
