#include "direct/direct_get.h"

#include <sys/stat.h>

#include <chrono>
#include <deque>

namespace penstock::direct {
namespace {

constexpr Duration kAnswerPoll = std::chrono::milliseconds(200);

class DirectGet final : public spool::Get {
 public:
  DirectGet(DirectOutbox& outbox, const std::string& path, const Sighting& seen)
      : outbox_(outbox),
        file_{.path = path,
              .state = spool::FileState::delivered,
              .attributes = seen.attributes,
              .size_bytes = seen.size_bytes},
        fingerprint_(seen.fingerprint()) {}

  Result<> find_holes(const GoOn& go_on) {
    data_ = TRY(direct::ask(outbox_, question(spool::OperationKind::map, {}), go_on)).data;
    return {};
  }

  const spool::FileReport& file() const override { return file_; }
  std::optional<std::vector<Extent>> data() const override { return data_; }

  void ask(Extent range, std::shared_ptr<std::byte> memory) override {
    const auto kind = memory ? spool::OperationKind::fetch : spool::OperationKind::digests;
    ranges_.push_back(outbox_.post(question(kind, range), {.memory = std::move(memory)}));
  }

  Result<std::optional<std::vector<Block>>> collect(Duration longest) override {
    std::optional<spool::Outcome> answer = TRY(ranges_.front()->collect(longest));
    if (!answer) return std::nullopt;
    ranges_.pop_front();
    return answer->checksum ? std::move(answer->checksum->blocks) : std::move(answer->findings.blocks);
  }

 private:
  spool::Operation question(spool::OperationKind kind, Extent range) const {
    return {.kind = kind,
            .path = file_.path,
            .attributes = file_.attributes,
            .size_bytes = file_.size_bytes,
            .range = range,
            .fingerprint = fingerprint_};
  }

  DirectOutbox& outbox_;
  const spool::FileReport file_;
  const Fingerprint fingerprint_;
  std::optional<std::vector<Extent>> data_;
  std::deque<std::unique_ptr<PostedOperation>> ranges_;
};

}  // namespace

Result<Findings> ask(DirectOutbox& outbox, spool::Operation question, const GoOn& go_on) {
  const std::unique_ptr<PostedOperation> posted = outbox.post(std::move(question));
  while (true) {
    Result<std::optional<spool::Outcome>> answer = posted->collect(kAnswerPoll);
    // The receiver's word for an export that is unusable would read as the end of this process.
    if (!answer)
      return fail(answer.error().code == EHOSTDOWN ? EIO : answer.error().code, "{}", answer.error().message);
    if (*answer) return std::move((*answer)->findings);
    TRY(check_wanted(go_on));
  }
}

Result<Sighting> look_at(DirectOutbox& outbox, const std::string& path, const GoOn& go_on) {
  Findings found = TRY(ask(outbox, {.kind = spool::OperationKind::look, .path = path}, go_on));
  if (found.sightings.empty()) return fail(ENOENT, "the export has no such name. Check the address.");
  return std::move(found.sightings.front());
}

Result<std::unique_ptr<spool::Get>> begin_get(DirectOutbox& outbox, const std::string& path,
                                              const GoOn& go_on) {
  const Sighting seen = TRY(look_at(outbox, path, go_on));
  if (!S_ISREG(seen.attributes.mode)) return fail(EINVAL, "it is not a regular file");
  auto get = std::make_unique<DirectGet>(outbox, path, seen);
  if (seen.allocated_bytes < seen.size_bytes) TRY(get->find_holes(go_on));
  return get;
}

}  // namespace penstock::direct
