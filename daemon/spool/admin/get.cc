#include "spool/admin/get.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include "base/path.h"
#include "spool/admin/admin_call.h"
#include "spool/admin/rights.h"

namespace penstock::spool {
namespace {

/// A foreign file is known by its fingerprint, and the receiver vouches for each range. A delivered one must
/// have the digests of its receipt.
class FileGet final : public Get {
 public:
  FileGet(const GetParts& parts, User user, Id node) : parts_(parts), user_(user), node_(node) {}

  Result<> begin(Transaction& tx, const std::string& path) REQUIRES(spool_lock) {
    file_ = {.path = path, .state = FileState::delivered};
    fingerprint_ = parts_.remote.fingerprint_of(tx, node_);
    file_.attributes = TRY(parts_.view.overlay.attributes_of(tx, node_));
    if (fingerprint_) {
      file_.size_bytes = fingerprint_->size_bytes;
      return {};
    }
    const Node node = TRY(parts_.open_files.live_node(tx, node_));
    file_.size_bytes = node.size_bytes;
    const Version shown = tx.versions.get(node.shown());
    if (shown.is_delivered() && shown.blob == 0) {
      receipt_ = tx.versions.checksum_of(shown);
    } else {
      file_.state = node.is_at_rest() ? FileState::queued : node.state.value_or(FileState::lost);
    }
    return {};
  }

  const FileReport& file() const override { return file_; }

  void ask(Extent range, std::shared_ptr<std::byte> memory) override {
    Range& asked = ranges_.emplace_back(Range{range});
    if (!memory && !fingerprint_) return;
    const OperationKind kind = memory ? OperationKind::fetch : OperationKind::digests;
    asked.question =
        std::make_unique<RemoteQuestion>(parts_.view.ledger, parts_.view.inquiries,
                                         parts_.remote.places_of(node_, kind, user_, fingerprint_, range),
                                         Content{.memory = std::move(memory)});
  }

  Result<std::optional<std::vector<Block>>> collect(Duration longest) override {
    const Range& oldest = ranges_.front();
    const std::span<const Block> expected = receipt_.blocks_in(oldest.range);
    std::vector<Block> blocks(expected.begin(), expected.end());
    if (oldest.question) {
      std::optional<Outcome> answer = TRY(oldest.question->await_until(steady_time() + longest));
      if (!answer) return std::nullopt;
      blocks = answer->checksum ? std::move(answer->checksum->blocks) : std::move(answer->findings.blocks);
    }
    if (!fingerprint_ && !std::ranges::equal(blocks, expected)) {
      oldest.question->ask_next();
      return std::nullopt;
    }
    ranges_.pop_front();
    return blocks;
  }

 private:
  struct Range {
    Extent range;
    std::unique_ptr<RemoteQuestion> question;
  };

  const GetParts& parts_;
  const User user_;
  const Id node_;
  FileReport file_;
  std::optional<Fingerprint> fingerprint_;
  Checksum receipt_;
  std::deque<Range> ranges_;
};

/// As the kernel would for open(2).
Result<Id> find_readable(const GetParts& parts, const Rights& rights, std::string_view path) {
  AdminCall call(rights.user());
  for (Id node = kRoot;;) {
    const std::string_view text = pop_component(path);
    const Id own = TRY(parts.view.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<Id> {
      const Attributes attributes = TRY(parts.view.overlay.attributes_of(tx, node));
      if (text.empty() ? !S_ISREG(attributes.mode) : !S_ISDIR(attributes.mode))
        return fail(EINVAL, "it is not a regular file");
      if (!rights.may(attributes, text.empty() ? R_OK : X_OK)) return fail(EACCES, "you may not read it");
      return tx.names.child(node, text).value_or(Name()).node;
    }));
    if (text.empty()) return node;
    if (parts.options.shows_destination) {
      const Found found = TRY(parts.lookups.find(call, node, text));
      if (found.doubt && (found.node == 0 || found.doubt->code == EACCES)) return fail(*found.doubt);
      node = found.node;
    } else {
      node = own;
    }
    if (node == 0) return fail(ENOENT, "the mount has no such file");
  }
}

}  // namespace

Result<std::unique_ptr<Get>> begin_get(const GetParts& parts, const Caller& caller, const std::string& path) {
  auto get = std::make_unique<FileGet>(parts, caller.user, TRY(find_readable(parts, Rights(caller), path)));
  TRY(parts.view.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) { return get->begin(tx, path); }));
  return get;
}

}  // namespace penstock::spool
