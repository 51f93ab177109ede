// `put -` without a spool. The input goes ahead in batches, each kept in memory until the receiver has
// written it, and the file itself then resumes from them.

#include <sys/stat.h>
#include <unistd.h>

#include <deque>

#include "base/file_hasher.h"
#include "base/memory_file.h"
#include "direct/commands.h"
#include "spool/source/put_source.h"

namespace penstock::direct {
namespace {

constexpr uint64_t kBatchBytes = 16 * kBlockBytes;
constexpr size_t kMostBatchesOut = 3;

class StreamUpload {
 public:
  StreamUpload(control::Exchange& exchange, DirectMount& mount, int input, std::string path,
               uint32_t permissions)
      : exchange_(exchange),
        mount_(mount),
        input_(input),
        file_{.path = std::move(path), .attributes = {.mode = S_IFREG | (permissions & ACCESSPERMS)}} {}

  Result<spool::FileReport> run() {
    Result<spool::FileReport> sent = send();
    batches_.clear();
    if (!sent && has_gone_ahead_) drop_temporary();
    return sent;
  }

 private:
  spool::Operation operation(spool::OperationKind kind) const {
    return {.kind = kind,
            .path = file_.path,
            .attributes = file_.attributes,
            .version = spool::lasting_temporary(0, file_.path),
            .size_bytes = file_.size_bytes,
            .wanted_sums = mount_.sums()};
  }

  void drop_temporary() {
    std::ignore = mount_.outbox()
                      .post(operation(spool::OperationKind::drop))
                      ->collect(control::Exchange::kReportInterval);
  }

  Result<spool::FileReport> send() {
    while (true) {
      const uint64_t start = file_.size_bytes;
      Checksum blocks;
      auto memory = std::make_shared<const Fd>(TRY(read_batch(blocks)));
      std::ranges::copy(blocks.blocks, std::back_inserter(content_.blocks));
      if (file_.size_bytes < start + kBatchBytes) return finish(std::move(memory));
      if (blocks.blocks.empty()) continue;
      // What an earlier one has left is of no use.
      if (!std::exchange(has_gone_ahead_, true)) drop_temporary();
      TRY(await_batches(kMostBatchesOut - 1));
      batches_.push_back(mount_.outbox().post(operation(spool::OperationKind::batch),
                                              {.data = std::move(memory), .checksum = std::move(blocks)}));
    }
  }

  /// A file in memory that has the next bytes at their own offsets. It is short only at the end of the input.
  Result<Fd> read_batch(Checksum& blocks) {
    Fd memory = TRY(copy_to_memory(-1, {}));
    FileHasher hasher;
    for (const uint64_t end = file_.size_bytes + kBatchBytes; file_.size_bytes < end;) {
      const Bytes piece = TRY(read_piece(std::min(kBlockBytes, end - file_.size_bytes)));
      if (piece.empty()) break;
      hasher.write(file_.size_bytes, piece);
      TRY(write_at(memory.get(), piece, file_.size_bytes));
      file_.size_bytes += piece.size();
    }
    if (::ftruncate(memory.get(), static_cast<off_t>(file_.size_bytes)) != 0)
      return fail_errno("cannot buffer the input");
    blocks = TRY(hasher.finish(memory.get()));
    return memory;
  }

  Result<Bytes> read_piece(size_t most_bytes) {
    while (true) {
      if (protocol::has_passed(next_report_)) {
        TRY(report_progress(exchange_, mount_, file_.size_bytes));
        next_report_ = protocol::after(control::Exchange::kReportInterval);
      }
      const std::optional<size_t> count = TRY(
          read_within(input_, MutableBytes(piece_).first(most_bytes), control::Exchange::kReportInterval));
      if (count) return Bytes(piece_).first(*count);
    }
  }

  Result<> await_batches(size_t most_out) {
    for (; batches_.size() > most_out; batches_.pop_front())
      TRY(await(exchange_, mount_, *batches_.front(), file_.size_bytes));
    return {};
  }

  Result<spool::FileReport> finish(std::shared_ptr<const Fd> tail) {
    // Ctrl-C ends the program before the pipe too, and only the client can tell that from the end of its
    // output.
    exchange_.reply().set_input_has_ended(true);
    TRY(report_progress(exchange_, mount_, file_.size_bytes));
    TRY(exchange_.receive(control::Exchange::kIdleTimeout));
    TRY(await_batches(0));
    file_.attributes.atime_ns = file_.attributes.mtime_ns = wall_time_ns();
    content_.size_bytes = file_.size_bytes;
    spool::Operation whole = operation(spool::OperationKind::file);

    whole.digest = content_.digest();
    if (has_gone_ahead_) whole.sent_ahead_to = file_.path;
    const std::unique_ptr<PostedOperation> posted =
        mount_.outbox().post(std::move(whole), {.data = std::move(tail), .checksum = content_});
    Result<spool::Outcome> done = await(exchange_, mount_, *posted, file_.size_bytes);
    if (!done && done.error().code == EBADMSG) {
      return fail(EBADMSG,
                  "a part of it was lost or damaged at the receiver, and the input cannot be read twice. Run "
                  "the command again.");
    }
    if (!done) return fail(done.error());
    done->checksum = std::move(content_);
    return spool::receipt_of_put(file_, *done, wall_time_ns());
  }

  control::Exchange& exchange_;
  DirectMount& mount_;
  const int input_;
  spool::FileReport file_;
  Checksum content_;
  std::vector<std::byte> piece_ = std::vector<std::byte>(kBlockBytes);
  std::deque<std::unique_ptr<PostedOperation>> batches_;
  bool has_gone_ahead_ = false;
  Instant next_report_;
};

}  // namespace

Result<> serve_stream(control::Exchange& exchange, DirectMount& mount,
                      const control::ReceivedRequest& received) {
  if (received.request.stamps_size() != 1 || received.descriptors.size() != 1)
    return fail(EBADMSG, "a stream needs one name and one descriptor");
  const protocol::Stamp& stamp = received.request.stamps(0);
  StreamUpload upload(exchange, mount, received.descriptors.front().get(),
                      TRY(exchange.locate(stamp.path())).path, stamp.mode());
  TRY(exchange.add_file(mount, TRY(upload.run())));
  return exchange.finish();
}

}  // namespace penstock::direct
