#include "sending_node.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/event_loop.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/result.h"
#include "link/settings.h"
#include "spool/api/file_system.h"
#include "spool/api/options.h"
#include "spool/api/outbox.h"
#include "spool/api/types.h"
#include "support/expect.h"

namespace penstock::simulation {
namespace {

std::string_view word_for(spool::OperationKind kind) {
  constexpr std::array kWords = {"file",       "directory", "symlink", "link",   "rename", "remove",
                                 "attributes", "fetch",     "verify",  "check",  "fence",  "reveal",
                                 "keep",       "batch",     "drop",    "release"};
  return kWords.at(static_cast<size_t>(kind));
}

std::string_view word_for(spool::Outcome::Kind kind) {
  constexpr std::array kWords = {"done", "refused", "damaged", "interrupted", "postponed"};
  return kWords.at(static_cast<size_t>(kind));
}

std::string details_of(const spool::Operation& operation) {
  std::string text;
  if (operation.kind == spool::OperationKind::fetch) text += fmt::format(", from {}", operation.range.offset);
  if (operation.kept)
    text += fmt::format(", kept {:x}{}", operation.kept->id, operation.kept_is_new ? ", new" : "");
  if (operation.borrows) text += ", borrows";
  if (operation.extends) text += ", extends";
  return text;
}

}  // namespace

class SendingNode::NarratedOutbox final : public spool::Outbox {
 public:
  NarratedOutbox(Story& story, spool::Outbox& real, std::multiset<spool::Id>& unanswered)
      : story_(story), real_(real), unanswered_(unanswered) {}

  size_t operations_out() const { return out_.size(); }
  size_t operations_out(spool::OperationKind kind) const {
    return std::ranges::count_if(out_, [kind](const auto& entry) { return entry.second.kind == kind; });
  }

  std::vector<spool::Operation> take() override {
    std::vector<spool::Operation> operations = real_.take();
    for (const spool::Operation& one : operations) {
      story_.note("    out {:x}: {} {}{}{} version {:x}, {} bytes{}", one.id, word_for(one.kind), one.source,
                  one.source.empty() ? "" : " -> ", one.path, one.version, one.size_bytes, details_of(one));
      if (one.attempted && one.size_bytes > spool::kLargeContentBytes) story_.meet("a stream resumes");
      if (one.kind == spool::OperationKind::file) unanswered_.insert(one.version);
      if (one.kind == spool::OperationKind::batch && !one.kept) {
        story_.meet("blocks go ahead");
        unanswered_.insert(one.version);
      }
      out_[one.id] = one;
    }
    return operations;
  }

  void finish(spool::Id id, spool::Outcome outcome) override {
    // Only the code of an error: its message may name the scratch directory.
    const std::string code = outcome.error.message.empty() ? "" : ": " + errno_text(outcome.error.code);
    story_.note("    {} {:x}{}", word_for(outcome.kind), id, code);
    const spool::Operation& operation = out_.at(id);
    story_.meet(fmt::format("{} {}", word_for(operation.kind), word_for(outcome.kind)));
    if (operation.kind == spool::OperationKind::file && outcome.kind != spool::Outcome::Kind::interrupted)
      unanswered_.erase(unanswered_.find(operation.version));
    if (std::string_view path = operation.path; outcome.kind == spool::Outcome::Kind::refused)
      story_.meet(fmt::format("a change in {} is refused", pop_component(path)));
    if (operation.kept) {
      story_.meet(fmt::format("{} with a kept file {}", word_for(operation.kind), word_for(outcome.kind)));
    } else if (operation.borrows) {
      story_.meet(fmt::format("file that borrows {}", word_for(outcome.kind)));
    }
    if (outcome.maybe_done) story_.meet("a refused change may stand");
    out_.erase(id);
    real_.finish(id, std::move(outcome));
  }

  void set_peer_state(spool::PeerState state, std::string cause) override {
    constexpr std::array kWords = {"absent", "connected", "refusing"};
    if (state != state_) story_.note("    the peer is {}", kWords.at(static_cast<size_t>(state)));
    if (state == spool::PeerState::refusing) story_.meet("a hello is refused");
    state_ = state;
    real_.set_peer_state(state, std::move(cause));
  }

  std::string spool_id() const override { return real_.spool_id(); }
  spool::Writer writer(const std::string& address) override { return real_.writer(address); }
  void meet(const spool::Peer& peer) override { real_.meet(peer); }
  spool::Peer last_peer() override { return real_.last_peer(); }
  std::string known_storage() override { return real_.known_storage(); }
  void set_known_storage(std::string text) override { real_.set_known_storage(std::move(text)); }
  void set_listener(std::function<void()> listener) override { real_.set_listener(std::move(listener)); }
  bool wants_link() override { return real_.wants_link(); }
  bool paused() override { return real_.paused(); }
  uint64_t retries() override { return real_.retries(); }
  Result<spool::Content> open(const spool::Operation& operation) override { return real_.open(operation); }

 private:
  Story& story_;
  spool::Outbox& real_;
  std::multiset<spool::Id>& unanswered_;
  spool::PeerState state_ = spool::PeerState::absent;
  std::map<spool::Id, spool::Operation> out_;
};

SendingNode::SendingNode(Story& story, Chance& chance, testing::MemoryNetwork& network,
                         const Scratch& scratch, Options options)
    : story_(story), chance_(chance), network_(network), scratch_(scratch), options_(std::move(options)) {
  options_.spool.directory = scratch / "sender/spool";
  options_.spool.runtime_directory = scratch / "sender/run";
  testing::must(make_directories(options_.spool.runtime_directory, 0700));
}

SendingNode::~SendingNode() {
  if (process_) stop([] {});
}

void SendingNode::start() {
  process_ = std::make_unique<Process>(story_, chance_);
  EventLoop& loop = process_->loop();
  spool_ = testing::must(spool::Spool::attach(loop, options_.spool));
  unswept_bytes_ = data_bytes() - std::min(data_bytes(), spool_->file_system().usage().used_bytes);
  swept_by_ = story_.now() + std::chrono::seconds(3);
  spool_->file_system().on_progress([this] { ++progress_; });
  outbox_ = std::make_unique<NarratedOutbox>(story_, spool_->outbox(), unanswered_);
  endpoint_ = testing::must(network_.create_endpoint(loop, options_.sender.link, link::Role::sending));
  sender_ = testing::must(send::Sender::attach(loop, *endpoint_, options_.sender, *outbox_));
}

void SendingNode::stop(const std::function<void()>& let_go) {
  let_go();
  process_->finish_tasks();  // The sender would wait for its calls on the sources of puts.
  sender_.reset();
  endpoint_.reset();
  outbox_.reset();
  spool_.reset();
  process_.reset();
}

void SendingNode::kill(const std::function<void()>& let_go) {
  namespace fs = std::filesystem;
  const std::string image = scratch_ / "image";
  const std::string home = scratch_ / "sender";
  copy_tree(home, image);
  stop(let_go);
  // The lock file stays, or the spool would take itself for a copy.
  for (const std::string directory : {"spool", "run"}) {
    const fs::path from = join_path(image, directory);
    const fs::path to = join_path(home, directory);
    for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(to), {})) {
      if (path.filename() != "lock") fs::remove_all(path);
    }
    for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(from), {})) {
      if (path.filename() != "lock") fs::rename(path, to / path.filename());
    }
  }
  fs::remove_all(image);
}

uint64_t SendingNode::data_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [path, status] : list_tree(join_path(options_.spool.directory, "data"))) {
    const uint64_t taken = static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE;
    // The first page of a pack lists its blobs.
    bytes += taken - (path.ends_with(".pack") ? std::min(taken, spool::kPageBytes) : 0);
  }
  return bytes;
}

size_t SendingNode::operations_out(spool::OperationKind kind) const { return outbox_->operations_out(kind); }

size_t SendingNode::operations_out() const { return outbox_ ? outbox_->operations_out() : 0; }

}  // namespace penstock::simulation
