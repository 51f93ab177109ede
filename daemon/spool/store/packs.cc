#include "spool/store/packs.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/log.h"
#include "spool/api/options.h"

namespace penstock::spool {
namespace {

/// Some kernels write a range to disk before they punch it out, so a pack should die whole, and soon.
constexpr uint64_t kFullPackBytes = 4 * kMiB;
constexpr const char* kPackSuffix = ".pack";

struct PackHeader {
  std::array<char, 8> magic = {'P', 'e', 'n', 'P', 'a', 'c', 'k', '1'};
  int64_t made_ns = 0;
};

/// All zeros if there is no such blob.
struct PackEntry {
  Id blob = 0;
  uint32_t offset = 0;
  uint32_t size_bytes = 0;
};

struct IndexPage {
  PackHeader header;
  std::array<PackEntry, 255> entries;
};
static_assert(sizeof(IndexPage) == kPageBytes);

Result<> write_entries(int fd, uint32_t first, std::span<const PackEntry> entries) {
  return write_at(fd, std::as_bytes(entries), offsetof(IndexPage, entries) + first * sizeof(PackEntry));
}

Result<> write_entry(int fd, const Packs::Record& record) {
  const std::array entry = {
      PackEntry{record.blob, record.slot.offset, static_cast<uint32_t>(record.size_bytes)}};
  return write_entries(fd, record.slot.index, entry);
}

Result<> write_header(int fd, int64_t made_ns) {
  const std::array header = {PackHeader{.made_ns = made_ns}};
  return write_at(fd, std::as_bytes(std::span(header)), 0);
}

/// What lies beyond the end of the file reads as zeros.
Result<IndexPage> read_page(int fd) {
  IndexPage page{.header = {.magic = {}}};
  if (::pread(fd, &page, sizeof page, 0) < 0) return fail_errno("cannot read the index of a pack");
  return page;
}

uint64_t end_of(const Packs::Record& record) {
  return record.slot.offset + round_up(record.size_bytes, kPageBytes);
}

/// Calls `visit` with each run of records that lie side by side, until it fails.
Result<> each_run(std::span<const Packs::Record> sorted, const auto& visit) {
  while (!sorted.empty()) {
    size_t count = 1;
    while (count < sorted.size() && sorted[count].slot.index == sorted[count - 1].slot.index + 1) ++count;
    TRY(visit(sorted.first(count)));
    sorted = sorted.subspan(count);
  }
  return {};
}

}  // namespace

std::string Packs::name_of(Id pack) { return Blobs::name_of(pack) + kPackSuffix; }

Result<Fd> Packs::open_file(Id pack, int flags) const {
  return open_at(blobs_.directory(), name_of(pack), flags, 0600);
}

Result<> Packs::begin_pack() {
  const Id pack = ids_.next();
  auto file = std::make_shared<const Fd>(TRY(open_file(pack, O_RDWR | O_CREAT | O_EXCL | O_NOATIME)));
  newest_ = {.pack = pack, .file = std::move(file), .end_bytes = kPageBytes};
  Result<> written = write_header(newest_.file->get(), runtime_.wall_ns());
  if (!written) cut_newest(0);
  return written;
}

Result<bool> Packs::append(Record& record, Bytes data) {
  const Lock lock(mutex_);
  const bool is_new = !record.slot;
  if (!is_new && !is_last(record.slot)) return false;
  const bool is_full = newest_.records == IndexPage().entries.size() || newest_.end_bytes >= kFullPackBytes;
  if (is_new && (newest_.pack == 0 || is_full)) TRY(begin_pack());

  Record grown = record;
  if (is_new) grown.slot = {newest_.pack, newest_.records, static_cast<uint32_t>(newest_.end_bytes)};
  grown.size_bytes += data.size();
  // In this order, the index never promises bytes that a killed daemon has not written.
  Result<> written = write_at(newest_.file->get(), data, grown.slot.offset + record.size_bytes);
  if (written) written = write_entry(newest_.file->get(), grown);
  if (!written) {
    cut_newest(newest_.end_bytes);
    return fail(written.error());
  }
  newest_.records = grown.slot.index + 1;
  newest_.end_bytes = end_of(grown);
  record = grown;
  return true;
}

bool Packs::is_last(const PackSlot& slot) const {
  return slot.pack == newest_.pack && slot.index + 1 == newest_.records;
}

bool Packs::retract(const PackSlot& slot) {
  const Lock lock(mutex_);
  if (!is_last(slot) || !write_entries(newest_.file->get(), slot.index, std::array<PackEntry, 1>{}))
    return false;
  --newest_.records;
  cut_newest(slot.offset);
  return true;
}

/// The bytes go, or a power cut could show them to the owner of the next blob.
void Packs::cut_newest(uint64_t end_bytes) {
  const Newest cut = newest_;
  newest_.end_bytes = end_bytes;
  if (::ftruncate(cut.file->get(), static_cast<off_t>(end_bytes)) != 0) newest_ = {};
  if (close_if_empty(cut.pack, cut.file->get())) blobs_.unlink_file(name_of(cut.pack));
}

bool Packs::close_if_empty(Id pack, int fd) {
  const Result<IndexPage> page = read_page(fd);
  if (!page || std::ranges::any_of(page->entries, &PackEntry::blob)) return false;
  if (pack == newest_.pack) newest_ = {};
  return true;
}

void Packs::release(Id pack, std::vector<Record> records) {
  std::ranges::sort(records, {}, [](const Record& record) { return record.slot.index; });
  const auto free_records = [&]() -> Result<> {
    const Fd file = TRY(open_file(pack, O_RDWR));
    TRY(each_run(records, [&](std::span<const Record> run) {
      return write_entries(file.get(), run.front().slot.index, std::vector<PackEntry>(run.size()));
    }));
    Lock lock(mutex_);
    const bool is_empty = close_if_empty(pack, file.get());
    lock.unlock();
    if (is_empty) {
      blobs_.unlink_file(name_of(pack));
      return {};
    }
    return each_run(records, [&](std::span<const Record> run) -> Result<> {
      const off_t start = run.front().slot.offset;
      if (::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start,
                      static_cast<off_t>(end_of(run.back())) - start) == 0) {
        return {};
      }
      return fail_errno("cannot punch a hole");
    });
  };
  if (const Result<> freed = free_records(); !freed && freed.error().code != ENOENT) {
    log::warning(
        "cannot free a part of {}: {}. It takes space until the rest has gone too, or until the next start.",
        blobs_.path_of(name_of(pack)), freed.error().message);
  }
}

Result<std::shared_ptr<const Fd>> Packs::open(Id pack) {
  // A descriptor of its own, so that the sender's loop never waits for a write under `mutex_`.
  const Lock lock(open_mutex_);
  std::shared_ptr<const Fd> file = pack == last_opened_ ? last_opened_file_.lock() : nullptr;
  if (!file) file = std::make_shared<const Fd>(TRY(open_file(pack, O_RDONLY)));
  last_opened_ = pack;
  last_opened_file_ = file;
  return file;
}

// `sync a` fails, and the kernel drops the pages of b too. It tells nobody a second time, so `sync b` must
// fail on that first word.
Result<> Packs::sync(Id pack) {
  const Lock lock(sync_mutex_);
  if (unsyncable_.contains(pack))
    return fail(EIO, "an earlier sync of its part of the spool failed. Write it again.");
  Result<> synced = blobs_.sync(TRY(open_file(pack, O_RDONLY)).get());
  if (synced) return {};
  unsyncable_.insert(pack);
  const Lock newest(mutex_);
  if (pack == newest_.pack) newest_ = {};
  return synced;
}

Result<> Packs::each_on_disk(const std::function<bool(Id)>& visit) const {
  return blobs_.each_on_disk(visit, kPackSuffix);
}

Result<Packs::Index> Packs::read_index(Id pack) const {
  const IndexPage page = TRY(read_page(TRY(open_file(pack, O_RDONLY)).get()));
  Index index{.is_valid = page.header.magic == PackHeader().magic, .made_ns = page.header.made_ns};
  for (uint32_t place = 0; index.is_valid && place < page.entries.size(); ++place) {
    const PackEntry& entry = page.entries.at(place);
    if (entry.blob != 0) index.records.push_back({entry.blob, {pack, place, entry.offset}, entry.size_bytes});
  }
  return index;
}

Result<> Packs::relist(const Record& record) const {
  const Fd file = TRY(open_file(record.slot.pack, O_RDWR));
  IndexPage page = TRY(read_page(file.get()));
  if (page.header.magic != PackHeader().magic) {
    page = {.header = {.made_ns = runtime_.wall_ns()}};
    TRY(write_at(file.get(), std::as_bytes(std::span(&page, 1)), 0));
  }
  const PackEntry& entry = page.entries.at(record.slot.index);
  if (entry.blob == record.blob && entry.size_bytes == record.size_bytes) return {};
  return write_entry(file.get(), record);
}

}  // namespace penstock::spool
