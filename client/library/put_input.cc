// `put -`: a file whose bytes can be read only once, and whose size shows at its end.

#include "library/put.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "base/digest.h"
#include "base/path.h"
#include "base/text.h"
#include "common/control/words.h"
#include "library/put_plan.h"

namespace penstock::client {
namespace {

constexpr Duration kInputPoll = std::chrono::milliseconds(200);

/// A file in the mount, under a name that the mount takes for a temporary one, until it is whole.
class Draft {
 public:
  explicit Draft(const std::string& target)
      : path_(fmt::format("{}/.{}.{}", parent_of(target), name_of(target).substr(0, kMaxNameBytes - 8),
                          to_hex(random_bytes(3)))),
        file_(or_throw(open_path(path_, O_WRONLY | O_CREAT | O_EXCL, DEFFILEMODE))) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  /// Before it is closed, so that nothing of it is published.
  ~Draft() {
    if (!path_.empty()) ::unlink(path_.c_str());
  }

  int fd() const { return file_.get(); }

  Result<> rename_to(const std::string& target) {
    TRY(file_.close());
    if (::rename(path_.c_str(), target.c_str()) != 0) return fail_errno("cannot give it its name");
    path_.clear();
    return {};
  }

 private:
  std::string path_;
  Fd file_;
};

/// ETIMEDOUT at the deadline.
Result<> stage(const Gateway& gateway, int input, const std::string& target) {
  Draft draft(target);
  std::vector<std::byte> buffer(kBlockBytes);
  Instant next_report;
  for (uint64_t size_bytes = 0; !protocol::has_passed(gateway.deadline);) {
    const std::optional<size_t> count = TRY(read_within(input, buffer, kInputPoll));
    // Also at the end: Ctrl-C ends the program before the pipe too, and then the caller must be able to say
    // no.
    if (gateway.on_progress && (count == 0 || protocol::has_passed(next_report))) {
      gateway.on_progress({.remaining_files = 1, .done_bytes = size_bytes});
      next_report = protocol::after(kInputPoll);
    }
    if (count == 0) return draft.rename_to(target);
    TRY(write_at(draft.fd(), Bytes(buffer).first(count.value_or(0)), size_bytes));
    size_bytes += count.value_or(0);
  }
  return out_of_time();
}

/// Through the mount, it goes on while the peer is away for as long as the spool has room.
Result<Receipt> send_through_mount(const Gateway& gateway, int input, const std::string& target) {
  TRY(check_not_withheld(target, gateway.mounts));
  TRY(stage(gateway, input, target));
  const WaitResult waited =
      wait_for(gateway.socket, protocol::Request::WAIT, {&target, 1}, gateway.deadline, gateway.on_progress);
  if (waited.timed_out) return out_of_time();
  if (!waited.failures.empty()) return fail(EIO, "{}", waited.failures.front().cause);
  if (!waited.delivered()) return fail(EIO, "{}", protocol::power_cut_notice(waited.missing_since_ns));
  Receipt receipt;
  Client(gateway.socket).list_receipts(target, State::delivered, [&](const Receipt& found) {
    receipt = found;
  });
  if (receipt.state != State::delivered)
    return fail(ESTALE, "it has been changed through the mount meanwhile");
  return receipt;
}

Result<Receipt> send_directly(const Gateway& gateway, int input, const std::string& target) {
  protocol::Request request = request_for(protocol::Request::PUT_STREAM);
  protocol::Stamp& stamp = *request.add_stamps();
  stamp.set_path(target);
  stamp.set_mode(without_umask(DEFFILEMODE));
  const Fd copy(::fcntl(input, F_DUPFD_CLOEXEC, 0));
  if (!copy) return fail_errno("cannot read the input");
  const Result<std::optional<Receipt>> receipt = catching([&]() -> std::optional<Receipt> {
    Call call(gateway.socket);
    call.send(request, gateway.deadline, {&copy, 1});
    while (!protocol::has_passed(gateway.deadline)) {
      const protocol::Reply reply = call.next(gateway.deadline).value_or(protocol::Reply());
      if (reply.files_size() == 1) return receipt_from(reply.files(0));
      gateway.note(reply);
      if (reply.input_has_ended()) call.send(request_for(protocol::Request::PUT_STREAM), gateway.deadline);
    }
    return std::nullopt;
  });
  if (!receipt && receipt.error().code == protocol::kGone) throw_error(receipt.error());
  if (!TRY(receipt)) return out_of_time();
  return **receipt;
}

}  // namespace

PutResult Client::put_from(int input, const std::string& destination, const FullPutOptions& options) const {
  if (options.update || options.dry_run || options.listed || options.remove_source)
    throw Error(EINVAL,
                "--update, --dry-run, --files-from and --remove-source need a source that has a name");
  if (::fcntl(input, F_GETFD) < 0) throw Error(EBADF, "the input is closed");
  ::fcntl(input, F_SETPIPE_SZ, kBlockBytes);  // Only for speed, and only if it is a pipe.
  PutTally tally(options);
  const std::optional<Gateway> gateway =
      open_for_put(socket_, {}, destination, options, deadline_of(options), tally.result);
  if (!gateway) return tally.result;

  const std::string target = or_throw(place_of(*gateway, destination));
  const std::unique_ptr<NameWriter> names = NameWriter::through(*gateway);
  if (destination.ends_with('/') || names->require_directory(target))
    throw Error(EISDIR, fmt::format("{} is a directory, and the input has no name. Add one to it.",
                                    printable(destination)));
  or_throw(prepare_directory(*names, std::string(parent_of(target)), options));

  Result<Receipt> receipt =
      (gateway->is_direct() ? send_directly : send_through_mount)(*gateway, input, target);
  if (receipt) {
    receipt->source = "-";
    tally.report_receipt(*receipt);
  } else if (protocol::has_passed(gateway->deadline)) {
    tally.result.timed_out = true;
  } else {
    tally.report_failure({"-", target},
                         fmt::format("{} is not delivered: {}", printable(target), receipt.error().message));
  }
  return tally.result;
}

}  // namespace penstock::client
