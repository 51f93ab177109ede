#include "destination.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "base/clock.h"
#include "base/file_hasher.h"
#include "base/path.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::testing {
namespace {

using spool::Operation;
using spool::OperationKind;
using spool::Outcome;

Outcome outcome_of(bool succeeded) {
  if (succeeded) return {.kind = Outcome::Kind::done};
  return {.kind = Outcome::Kind::refused, .error = {errno, errno_text(errno)}};
}

bool apply_attributes(const std::string& path, const Attributes& attributes) {
  const std::array times = {to_timespec(attributes.atime_ns), to_timespec(attributes.mtime_ns)};
  return (S_ISLNK(attributes.mode) || ::chmod(path.c_str(), attributes.mode & ACCESSPERMS) == 0) &&
         ::utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) == 0;
}

/// rename(2) does nothing if both names are links to one file.
bool move_over(const std::string& from, const std::string& to) {
  return ::rename(from.c_str(), to.c_str()) == 0 && (::unlink(from.c_str()) == 0 || errno == ENOENT);
}

Checksum checksum_of(const std::string& bytes) {
  FileHasher hasher;
  hasher.write(0, bytes_of(bytes));
  return must(hasher.finish(-1));
}

std::string describe_operation(const Operation& operation) {
  constexpr std::array kKinds = {"file",       "directory", "symlink", "link",  "rename", "remove",
                                 "attributes", "fetch",     "verify",  "check", "fence"};
  const std::string source = operation.source.empty() ? "" : operation.source + " ";
  std::string text =
      fmt::format("{} {}{}", kKinds[static_cast<size_t>(operation.kind)], source, operation.path);
  for (size_t at = 0; (at = text.find(".penstock-tmp.")) != std::string::npos;)
    text.replace(at, text.find_first_of("/ ", at) - at, "HIDDEN");
  return text;
}

}  // namespace

std::map<std::string, std::string> describe_tree(const std::string& directory, bool times) {
  std::map<std::string, std::string> tree;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
    struct stat status{};
    ::lstat(entry.path().c_str(), &status);
    std::string& text = tree[entry.path().string().substr(directory.size() + 1)] =
        fmt::format("{:o}", status.st_mode);
    if (S_ISLNK(status.st_mode)) text += " -> " + std::filesystem::read_symlink(entry).string();
    if (!S_ISREG(status.st_mode)) continue;
    text += fmt::format(" {} links {} bytes {}", status.st_nlink, status.st_size,
                        checksum_of(read_file(entry.path())).digest().hex());
    if (times) text += fmt::format(" at {}", to_ns(status.st_mtim));
  }
  return tree;
}

void Destination::attach(spool::Outbox& outbox) {
  outbox_ = &outbox;
  stopping_ = false;
  has_news_ = true;
  outbox.set_listener([this] {
    const std::lock_guard lock(mutex_);
    has_news_ = true;
    wake_.notify_one();
  });
  thread_ = std::thread([this] { serve(); });
}

void Destination::detach() {
  if (!thread_.joinable()) return;
  outbox_->set_listener({});
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    wake_.notify_one();
  }
  thread_.join();
  lingering_.clear();
}

void Destination::set(Behaviour behaviour) {
  std::unique_lock lock(mutex_);
  behaviour_ = std::move(behaviour);
  has_news_ = true;
  wake_.notify_one();
}

std::vector<std::string> Destination::history() const {
  const std::lock_guard lock(mutex_);
  return history_;
}

size_t Destination::attempts() const {
  const std::lock_guard lock(mutex_);
  return attempts_;
}

void Destination::serve() {
  std::mt19937 random(1);
  std::unique_lock lock(mutex_);
  while (wake_.wait(lock, [this] { return has_news_ || stopping_; }), !stopping_) {
    has_news_ = false;
    Capabilities capabilities = Capabilities::own();
    if (!behaviour_.borrows) capabilities.bits &= ~static_cast<uint64_t>(Capability::blocks);
    const spool::Peer peer{.id = behaviour_.receiver_id,
                           .address = "here",
                           .capabilities = capabilities,
                           .allow_delete = behaviour_.allow_delete};
    if (behaviour_.connected) outbox_->meet(peer);
    outbox_->set_peer_state(behaviour_.connected ? spool::PeerState::connected : spool::PeerState::absent,
                            behaviour_.why_not);
    std::vector<Operation> operations = outbox_->take();
    attempts_ += operations.size();
    std::ranges::move(std::exchange(lingering_, {}), std::back_inserter(operations));
    std::shuffle(operations.begin(), operations.end(), random);
    std::bernoulli_distribution silent(behaviour_.silence / 2);
    for (const Operation& operation : operations) {
      Outcome outcome;
      if (operation.kind == OperationKind::file &&
          std::ranges::count(behaviour_.slow, name_of(operation.path)) > 0) {
        if (!operation.progress->cancelled) {
          lingering_.push_back(operation);
          continue;
        }
      } else if (std::ranges::count(behaviour_.refused, operation.path) > 0) {
        outcome = {.kind = Outcome::Kind::refused, .error = {EACCES, "not here"}};
      } else if (!silent(random)) {
        outcome = carry_out(operation);
        if (outcome.kind == Outcome::Kind::done) history_.push_back(describe_operation(operation));
        if (silent(random)) outcome = {};
      }
      outbox_->finish(operation.id, outcome);
    }
  }
}

std::optional<Outcome> Destination::protect(const Operation& operation) const {
  const auto refusal = [](int code) {
    return Outcome{.kind = Outcome::Kind::refused, .error = {code, errno_text(code)}};
  };
  const Result<std::string> source = read_small_file(join_path(directory_, operation.source));
  if (source && operation.digest && checksum_of(*source).digest() != operation.digest) return refusal(ENOENT);
  const bool removes = operation.kind == OperationKind::remove;
  const Result<std::string> target = read_small_file(join_path(directory_, operation.path));
  if (!target || ((removes || operation.replaces_removed) && !operation.unconfirmed)) return std::nullopt;
  return removes || *target == kSomebodyElses ? std::optional(refusal(EEXIST)) : std::nullopt;
}

bool Destination::allows(const Operation& operation) const {
  const std::string path = join_path(directory_, operation.path);
  struct stat there{};
  if (!operation.precondition || ::lstat(path.c_str(), &there) != 0 || S_ISDIR(there.st_mode)) return true;
  const Precondition& precondition = *operation.precondition;
  const bool is_link = S_ISLNK(there.st_mode);
  const auto digest_at = [](const std::string& name) {
    return std::filesystem::is_symlink(name)
               ? SentContent::of_link(std::filesystem::read_symlink(name).string()).digest
               : checksum_of(read_file(name)).digest();
  };
  const Digest digest = digest_at(path);
  const std::string source = join_path(directory_, operation.source);
  const bool moves = operation.kind == OperationKind::rename || operation.kind == OperationKind::link;
  if (moves &&
      (!std::filesystem::exists(std::filesystem::symlink_status(source)) || digest == digest_at(source)))
    return true;
  if (digest == (is_link ? SentContent::of_link(operation.source).digest : operation.digest)) return true;
  if (std::ranges::count(precondition.own, digest, &SentContent::digest) > 0) return true;
  if (precondition.newer_from_ns != 0 && to_ns(there.st_ctim) >= precondition.newer_from_ns) return false;
  return precondition.foreign_up_to_bytes >=
         (is_link ? Precondition::kAnySize : static_cast<uint64_t>(there.st_size));
}

Outcome Destination::carry_out(const Operation& operation) {
  if (operation.kind == OperationKind::fence) {
    errno = EBUSY;
    return outcome_of(std::ranges::count(behaviour_.busy, operation.path) == 0);
  }
  if (operation.kind == OperationKind::remove && !behaviour_.allow_delete) return outcome_of(true);
  if (!allows(operation))
    return {.kind = Outcome::Kind::refused, .error = {EEXIST, "it is not this spool's"}};
  if (const auto outcome = behaviour_.overwrite ? std::nullopt : protect(operation)) return *outcome;
  const std::string path = join_path(directory_, operation.path);
  const std::string source = join_path(directory_, operation.source);
  const std::string temporary = directory_ + ".temporary";
  struct stat status{};
  switch (operation.kind) {
    case OperationKind::file:
      return receive_file(operation);
    case OperationKind::directory:
      if (::mkdir(path.c_str(), 0) == 0) return outcome_of(apply_attributes(path, operation.attributes));
      return outcome_of(::lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode));
    case OperationKind::symlink:
      return outcome_of(::symlink(operation.source.c_str(), temporary.c_str()) == 0 &&
                        move_over(temporary, path));
    case OperationKind::link:
      return outcome_of(::link(source.c_str(), temporary.c_str()) == 0 && move_over(temporary, path));
    case OperationKind::rename:
      return outcome_of(move_over(source, path) ||
                        (operation.attempted && errno == ENOENT && ::lstat(path.c_str(), &status) == 0));
    case OperationKind::remove:
      return outcome_of(
          (S_ISDIR(operation.attributes.mode) ? ::rmdir(path.c_str()) : ::unlink(path.c_str())) == 0 ||
          errno == ENOENT);
    case OperationKind::attributes:
      return outcome_of(apply_attributes(path, operation.attributes));
    case OperationKind::fetch:
      return send_back(operation);
    case OperationKind::fence:
      break;
    case OperationKind::reveal:
    case OperationKind::keep:
    case OperationKind::batch:
    case OperationKind::drop:
    case OperationKind::release:
    case OperationKind::look:
    case OperationKind::list:
    case OperationKind::digests:
    case OperationKind::map:
    case OperationKind::compare:
      ADD_FAILURE() << "this was not to be handed to the sender: " << static_cast<int>(operation.kind);
      return {};
    case OperationKind::check:
    case OperationKind::verify:
      errno = ESTALE;
      return outcome_of(checksum_of(read_file(path)).digest() == operation.digest);
  }
  return {};
}

Result<> Destination::read_version(const Operation& operation, std::string& bytes) const {
  const spool::Content content = TRY(outbox_->open(operation));
  const MutableBytes memory = std::as_writable_bytes(std::span(bytes));
  TRY(read_at(content.data->get(), memory, content.offset));
  for (const spool::Loan& loan : content.loans) {
    const std::string delivered = read_file(join_path(directory_, operation.path));
    delivered.copy(&bytes[loan.range.offset], loan.range.length, loan.range.offset);
  }
  return content.confirm_unchanged ? content.confirm_unchanged() : Result<>();
}

Outcome Destination::receive_file(const Operation& operation) {
  std::string bytes(operation.size_bytes, '\0');
  Result<> read = read_version(operation, bytes);
  const Checksum checksum = checksum_of(bytes);
  if (read && operation.digest && checksum.digest() != operation.digest) read = fail(EBADMSG, "wrong digest");
  if (!read) return {.kind = Outcome::Kind::damaged, .error = read.error()};

  const std::string temporary = directory_ + ".temporary";
  write_file(temporary, bytes);
  Outcome outcome = outcome_of(apply_attributes(temporary, operation.attributes) &&
                               move_over(temporary, join_path(directory_, operation.path)));
  ::unlink(temporary.c_str());
  outcome.checksum = checksum;
  return outcome;
}

Outcome Destination::send_back(const Operation& operation) {
  const Result<std::string> bytes = read_small_file(join_path(directory_, operation.path), SIZE_MAX);
  if (!bytes) return {.kind = Outcome::Kind::refused, .error = {ESTALE, bytes.error().message}};
  std::string part = bytes->substr(std::min<uint64_t>(operation.range.offset, bytes->size()));
  part.resize(operation.range.length);
  std::ranges::copy(bytes_of(part), must(outbox_->open(operation)).memory.get());
  FileHasher hasher;
  hasher.write(operation.range.offset, bytes_of(part));
  return {.kind = Outcome::Kind::done, .checksum = must(hasher.finish(-1))};
}

}  // namespace penstock::testing
