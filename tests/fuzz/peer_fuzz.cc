// Feeds the decoder of peer commands, and checks what the two ends take for granted about its results.

#include "base/path.h"
#include "wire/messages.h"

namespace penstock::wire {
namespace {

constexpr size_t kPayloadBytes = 4096;

void check_accepted_path(const std::string& path) {
  if (!check_path(path)) return;
  const std::string enclosed = "/" + path + "/";
  CHECK(path.empty() || enclosed.find("//") == std::string::npos);
  CHECK(enclosed.find("/../") == std::string::npos && enclosed.find("/./") == std::string::npos);
  CHECK(enclosed.find("/" + std::string(kTemporaryPrefix)) == std::string::npos);
  CHECK(path.find('\0') == std::string::npos);
}

void check_inside(uint64_t offset, uint64_t length, uint64_t limit) {
  CHECK(offset <= limit && length <= limit && offset + length <= limit);
}

void check_command(const Command& command) {
  if (const auto* request = std::get_if<Request>(&command)) {
    check_accepted_path(request->path);
    CHECK(encode(command).size() <= encoded_size_bound(*request));
    check_inside(request->offset, request->length, kMaxFileBytes);
    if (request->action == Action::keep || request->action == Action::release)
      CHECK(request->kept.has_value());
    if (request->kept) CHECK(request->kept->writer_id.size() == kSpoolIdBytes);
    if (request->action == Action::file) check_inside(request->offset, request->size_bytes, kPayloadBytes);
  } else if (const auto* begin = std::get_if<Begin>(&command)) {
    CHECK(encode(command).size() <= encoded_size_bound(begin->request));
    CHECK(begin->request.size_bytes <= kMaxFileBytes);
    if (begin->batch) CHECK(begin->growing && !begin->resume);
    if (begin->request.extension) CHECK(begin->request.extension->of.size_bytes <= begin->request.size_bytes);
  } else if (const auto* end = std::get_if<EndBatch>(&command)) {
    CHECK(end->sent_before.size() <= kMaxRanges);
    for (const uint64_t index : end->sent_before) CHECK(index < kMaxFileBytes / kBlockBytes);
  } else if (const auto* borrow = std::get_if<Borrow>(&command)) {
    CHECK(borrow->ranges.size() <= kMaxRanges);
    for (const Extent& range : borrow->ranges) check_inside(range.offset, range.length, kMaxFileBytes);
  } else if (const auto* data = std::get_if<Data>(&command)) {
    check_inside(data->payload_offset, data->length, kPayloadBytes);
    check_inside(data->offset, data->length, kMaxFileBytes);
  } else if (const auto* clear = std::get_if<Clear>(&command)) {
    check_inside(clear->offset, clear->length, kMaxFileBytes);
  } else if (const auto* answer = std::get_if<Answer>(&command)) {
    CHECK(answer->error.code > 0 && answer->error.message.find('\x1b') == std::string::npos);
  }
  const Result<std::vector<Command>> again = decode(encode(command), kPayloadBytes);
  CHECK(again && again->size() == 1 && again->front().index() == command.index());
}

}  // namespace
}  // namespace penstock::wire

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace wire = penstock::wire;
  const std::string input(reinterpret_cast<const char*>(data), size);
  wire::check_accepted_path(input);
  if (const auto commands = wire::decode(input, wire::kPayloadBytes)) {
    for (const wire::Command& command : *commands) wire::check_command(command);
  }
  return 0;
}
