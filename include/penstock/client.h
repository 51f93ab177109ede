#pragma once

// The client library of Penstock: what the `penstock` command asks of the daemon, for programs. It needs
// C++17.
//
//   penstock::client::Client daemon;
//   if (daemon.wait_strictly({"/mnt/outbox/run42"}).delivered()) remove_the_source();
//
// Paths are local paths as raw bytes, absolute or relative to the working directory. Messages and causes are
// single lines of valid UTF-8, safe to print. A call that cannot do its job throws Error.

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace penstock::client {

/// what() names the thing, the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& message) : std::runtime_error(message), code_(code) {}
  /// An errno value. ENOENT: the path is unknown, outside every mount, or another user's.
  int code() const noexcept { return code_; }

 private:
  int code_;
};

/// No daemon answers, or it stopped before the call was finished. Nothing is known about delivery.
class Unreachable : public Error {
 public:
  using Error::Error;
};

enum class State { writing, queued, sending, delivered, blocked, held, lost };

std::string_view to_string(State state);
std::optional<State> parse_state(std::string_view name);

struct File {
  std::string path;  ///< Absolute.
  State state = State::queued;
  uint32_t mode = 0;  ///< As st_mode.
  uint64_t size_bytes = 0;
  std::string digest;        ///< 32 hexadecimal digits; empty until the file is sealed.
  int64_t delivered_ns = 0;  ///< Since 1970; 0 unless it is delivered.
  std::string cause;         ///< Why it is blocked, held or lost; or, if it is queued, what it waits for.
};

struct Progress {
  uint64_t remaining_files = 0;
  uint64_t remaining_bytes = 0;
  uint64_t done_bytes = 0;
  std::vector<std::string> obstacles;  ///< What keeps the rest back, such as a peer that is away.
};

struct Patience {
  std::optional<std::chrono::milliseconds> timeout;  ///< Without one, the call takes as long as it takes.
  std::function<void(const Progress&)> on_progress;  ///< Called a few times a second, on the calling thread.
};

struct WaitOptions : Patience {
  bool strict = false;  ///< As Client::wait_strictly().
  /// Called before each `on_progress`, and once at the end, with the first few markers, links, renamed
  /// directories and removals in scope that wait for other changes. Each one's cause says for which.
  std::function<void(const std::vector<File>&)> on_waiting;
};

struct WaitResult {
  bool timed_out = false;
  Progress progress;             ///< What was left at the end.
  uint64_t failure_count = 0;    ///< Files in scope that are blocked, held or lost.
  std::vector<File> failures;    ///< The first of them.
  std::vector<File> open;        ///< The files in scope that are still being written.
  int64_t missing_since_ns = 0;  ///< If not 0, a power cut may have taken files closed after this time.

  /// Whether every file in scope that was closed before the call is durable at the destination.
  bool delivered() const { return !timed_out && failure_count == 0 && missing_since_ns == 0; }
};

struct BatchOptions : Patience {
  /// Called with each regular file that succeeds.
  std::function<void(const File&)> on_file;
  /// Called with each failure, which the message names. The rest of the batch goes on.
  std::function<void(const std::string& message)> on_failure;
};

struct PutOptions : BatchOptions {
  bool recursive = false;
  bool parents = false;  ///< Create the missing directories of the destination.
  /// Remove each file and symbolic link once it is delivered, unless it has changed. Directories stay.
  bool remove_source = false;
  /// Walk the sources once beforehand, so that progress counts all that is to come.
  bool measure_first = false;
};

struct GetOptions : BatchOptions {
  bool recursive = false;
  bool parents = false;  ///< Create the missing directories of the destination.
  /// Walk the sources once beforehand, so that progress counts all that is to come.
  bool measure_first = false;
};

struct BatchResult {
  bool timed_out = false;
  Progress progress;   ///< What was left at the end.
  uint64_t files = 0;  ///< That succeeded.
  uint64_t bytes = 0;
  uint64_t failure_count = 0;

  bool succeeded() const { return !timed_out && failure_count == 0; }
};

// The structures above are laid out as released programs expect. What came later extends them.

/// Lower-case hexadecimal values by kind: "adler32", "crc32c", "md5", "sha256" or "xxh128".
using Checksums = std::map<std::string, std::string>;

struct Receipt : File {
  std::string source;  ///< Of a put or a get, whose target is `path`.
  Checksums checksums;
};

/// Called beside `on_file` and `on_failure`. An exception from any callback ends the call, as a timeout
/// would.
struct Reports {
  std::function<void(const Receipt&)> on_receipt;
  std::function<void(const std::string& path, const std::string& message)> on_path_failure;
  std::function<void(const std::string& path, const std::string& message)> on_warning;
};

/// For an address, penstock://HOST[:PORT]/EXPORT/PATH, in place of a path in a mount. The call then needs no
/// daemon, and runs a `penstockd` of its own: the one beside this program, or else the first in $PATH.
struct DirectOptions {
  std::string key_file;
  bool encrypt = false;  ///< File data too.
};

struct FullPutOptions : PutOptions, Reports, DirectOptions {
  /// Skip what the receiver confirms that it has, by size and time.
  bool update = false;
  /// Change nothing, and report the files and links that would be sent, as `queued`.
  bool dry_run = false;
  std::vector<std::string> excludes;  ///< As for rsync.
  /// Only these paths, which are relative to the one source and keep their directories below the destination.
  std::optional<std::vector<std::string>> listed;
  std::vector<std::string> checksums;  ///< The kinds to take for an address. A mount has its own setting.
};

struct WatchOptions : FullPutOptions {
  std::chrono::milliseconds min_age = std::chrono::seconds(10);
};

struct PutResult : BatchResult {
  uint64_t skipped_files = 0;
};

struct FullGetOptions : GetOptions, Reports, DirectOptions {};

struct FullVerifyOptions : BatchOptions, Reports {
  std::vector<std::string> checksums;  ///< Kinds to take too. A receipt that lacks one gains it.
};

/// $PENSTOCK_SOCKET, or else /run/penstock/control.sock.
std::string default_socket();

/// The digest of a local file, as receipts show it. Needs no daemon.
std::string digest_of(const std::string& path);
/// The same for one of the standard checksums.
std::string checksum_of(const std::string& path, const std::string& kind);

/// Talks to one daemon. Each call has a connection of its own, so calls may run on several threads at once.
///
/// A path covers everything below it. Where a path is optional, leaving it out means every mount. Root and
/// the daemon's own user see and control all files, others only their own.
class Client {
 public:
  using Scope = std::optional<std::string>;

  explicit Client(std::string socket = default_socket()) : socket_(std::move(socket)) {}

  /// The document that `penstock status --json` prints.
  std::string status_json() const;
  /// In the Prometheus text format.
  std::string metrics() const;
  std::vector<std::string> mounts() const;

  /// Returns when all that was closed before the call is delivered or cannot be. No paths: every mount.
  [[nodiscard]] WaitResult wait(const std::vector<std::string>& paths = {},
                                const Patience& patience = {}) const;

  /// The same, but it also awaits the files that are open for writing, and then has the receiver confirm that
  /// each file is there now, by size and time. One that is not is a failure in the state `lost`. One that
  /// this process or an ancestor has open for writing is a failure at once, in the state `writing`. Throws if
  /// the daemon or the receiver is too old for it. Use this one before removing the only other copy.
  [[nodiscard]] WaitResult wait_strictly(const std::vector<std::string>& paths = {},
                                         const Patience& patience = {}) const;

  /// Either of the two, for a caller who also wants to know what waits for what.
  [[nodiscard]] WaitResult wait_with(const std::vector<std::string>& paths, const WaitOptions& options) const;

  void list(const Scope& path, std::optional<State> state,
            const std::function<void(const File&)>& visit) const;

  void list_receipts(const Scope& path, std::optional<State> state,
                     const std::function<void(const Receipt&)>& visit) const;

  /// Each returns the number of files that it acted on.
  uint64_t publish(const std::string& path) const;
  uint64_t discard(const std::string& path) const;
  uint64_t forget(const std::string& path) const;
  uint64_t retry(const Scope& path = {}) const;
  /// Forgets only what was delivered, and last changed, at least `age` ago, and passes over all else. Throws
  /// if the daemon is too old for it, and then nothing is forgotten.
  uint64_t forget_older_than(const std::string& path, std::chrono::milliseconds age) const;

  /// Each acts on the whole mount that holds the path, and is for administrators.
  void pause(const Scope& path = {}) const;
  void resume(const Scope& path = {}) const;
  void acknowledge_power_cut(const Scope& path = {}) const;

  /// Measures each part of the mount's path with so many bytes, and gives the document that
  /// `penstock bench --json` prints. For administrators.
  std::string bench_json(const std::string& mount, uint64_t size_bytes) const;

  /// Sends `sources` from where they lie to `destination`, a path in a mount that is named as for `cp`.
  /// Symbolic links and the mount's markers go last, and not at all if what they stand for has failed.
  [[nodiscard]] BatchResult put(const std::vector<std::string>& sources, const std::string& destination,
                                const PutOptions& options = {}) const;

  [[nodiscard]] PutResult put_with(const std::vector<std::string>& sources, const std::string& destination,
                                   const FullPutOptions& options) const;

  /// Reads the descriptor `input` to its end, and sends that as the file `destination`.
  [[nodiscard]] PutResult put_from(int input, const std::string& destination,
                                   const FullPutOptions& options = {}) const;

  /// Keeps sending what is finished in the directory `source` into the directory `destination`, until the
  /// timeout. It outlasts the daemon's restarts. The result's failures are those that stand at the end.
  [[nodiscard]] PutResult watch(const std::string& source, const std::string& destination,
                                const WatchOptions& options) const;

  /// The reverse: copies `sources`, which are in a mount, to `destination`, which is in none. Each file is
  /// checked, synced and then given its name. One that is cut short leaves a hidden part, from which the next
  /// call goes on. The mount's markers go last, and not at all if what they stand for has failed.
  [[nodiscard]] BatchResult get(const std::vector<std::string>& sources, const std::string& destination,
                                const GetOptions& options = {}) const;
  [[nodiscard]] BatchResult get_with(const std::vector<std::string>& sources, const std::string& destination,
                                     const FullGetOptions& options) const;

  /// Has the receiver read the files again and compare them with their receipts.
  [[nodiscard]] BatchResult verify(const std::vector<std::string>& paths,
                                   const BatchOptions& options = {}) const;
  [[nodiscard]] BatchResult verify_with(const std::vector<std::string>& paths,
                                        const FullVerifyOptions& options) const;

 private:
  std::string socket_;
};

}  // namespace penstock::client
