// `penstock get`. The daemon fills memory that it shares with the client, and the client writes the file: so
// that is done with the user's rights, and a disk that hangs holds up nobody else.

#include "base/findings.h"
#include "base/memory_file.h"
#include "base/units.h"
#include "control/exchange.h"

namespace penstock::control {
namespace {

class GetStream {
 public:
  GetStream(Exchange& exchange, SharedMemory memory) : exchange_(exchange), memory_(std::move(memory)) {}

  Result<> take(const protocol::Request& request) {
    if (request.command() != protocol::Request::GET || request.paths_size() != (request.has_range() ? 0 : 1))
      return fail(EBADMSG, "a get needs one path or one range");
    return request.has_range() ? ask(request.range()) : begin(request.paths(0));
  }

  size_t unanswered() const { return unanswered_; }

  /// Sends the next answer, or else what holds it up.
  Result<> answer() {
    TRY(exchange_.check_running());
    if (const std::optional<std::vector<Block>> blocks = TRY(get_->collect(Exchange::kReportInterval))) {
      --unanswered_;
      exchange_.reply().set_blocks(encode_blocks(*blocks));
    } else {
      exchange_.add_all_obstacles(*place_.mount);
    }
    return exchange_.flush();
  }

 private:
  Result<> begin(const std::string& path) {
    if (unanswered_ > 0) return fail(EBADMSG, "a get has gone on to another file too early");
    place_ = TRY(exchange_.locate(path));
    TRY(exchange_.await_closes({place_}));
    get_ = TRY(place_.mount->admin().get(exchange_.caller(), place_.path));
    TRY(exchange_.add_file(*place_.mount, get_->file()));
    const std::optional<std::vector<Extent>> data = get_->data();
    exchange_.reply().set_has_holes(data.has_value());
    for (const Extent& stretch : data.value_or(std::vector<Extent>())) {
      protocol::Range& range = *exchange_.reply().add_data();
      range.set_offset(stretch.offset);
      range.set_length(stretch.length);
    }
    return exchange_.flush();
  }

  Result<> ask(const protocol::Range& range) {
    if (!get_) return fail(EBADMSG, "a get has asked for a range of no file");
    const spool::FileReport& file = get_->file();

    const bool is_whole =
        range.offset() % kBlockBytes == 0 &&
        (range.length() % kBlockBytes == 0 || range.offset() + range.length() == file.size_bytes);
    if (file.state != spool::FileState::delivered || unanswered_ == protocol::kMaxRangesOut ||
        range.length() == 0 || !is_whole || range.length() > Findings::kMostBlocks * kBlockBytes ||
        !fits_within(range.offset(), range.length(), file.size_bytes) ||
        (range.has_memory_offset() && !fits_within(range.memory_offset(), range.length(), memory_.bytes))) {
      return fail(EBADMSG, "a get has asked for a range that it cannot have");
    }
    ++unanswered_;
    std::shared_ptr<std::byte> memory;
    if (range.has_memory_offset()) memory = {memory_.start, memory_.start.get() + range.memory_offset()};
    get_->ask({range.offset(), range.length()}, std::move(memory));
    return {};
  }

  Exchange& exchange_;
  const SharedMemory memory_;
  Place place_;
  std::unique_ptr<spool::Get> get_;
  size_t unanswered_ = 0;
};

}  // namespace

// It ends with an error even when all is well: the client hangs up once it has every file. A file that
// fails ends it too, since what was cancelled may yet reach the memory.
Result<> serve_get(Exchange& exchange, ReceivedRequest first) {
  if (first.descriptors.size() != 1) return fail(EBADMSG, "a get needs the descriptor of its memory");
  GetStream stream(exchange,
                   TRY(map_shared_memory(first.descriptors.front().get(), protocol::kMaxGetMemoryBytes)));
  TRY(stream.take(first.request));
  while (true) {
    if (stream.unanswered() > 0 && !exchange.has_request()) {
      TRY(stream.answer());
    } else {
      TRY(stream.take(TRY(exchange.receive(Exchange::kIdleTimeout)).request));
    }
  }
}

}  // namespace penstock::control
