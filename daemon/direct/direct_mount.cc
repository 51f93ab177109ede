#include "direct/direct_mount.h"

#include "direct/direct_get.h"

namespace penstock::direct {
namespace {

class DirectComparison final : public spool::Comparison {
 public:
  DirectComparison(DirectOutbox& outbox, std::vector<Stamp> stamps)
      : posted_(outbox.post({.kind = spool::OperationKind::compare, .stamps = std::move(stamps)})) {}

  Result<std::optional<std::vector<Likeness>>> collect(Duration longest) override {
    std::optional<spool::Outcome> answer = TRY(posted_->collect(longest));
    if (!answer) return std::nullopt;
    return std::move(answer->findings.likenesses);
  }

 private:
  const std::unique_ptr<PostedOperation> posted_;
};

}  // namespace

Result<> DirectMount::start(send::Options options) {
  sender_ = TRY(send::Sender::start(std::move(options), outbox_));
  return {};
}

std::vector<std::string> DirectMount::obstacles() {
  std::string problem = sender_->status().problem;
  if (problem.empty()) return {};
  return {std::move(problem)};
}

std::unique_ptr<spool::Jobs> DirectMount::jobs(const spool::Caller& /*caller*/) {
  return std::make_unique<DirectJobs>(outbox_, sums_);
}

Result<std::unique_ptr<spool::Get>> DirectMount::get(const spool::Caller& /*caller*/,
                                                     const std::string& path) {
  return begin_get(outbox_, path, [this] { return !is_closing_; });
}

Result<std::unique_ptr<spool::Comparison>> DirectMount::compare(const spool::Caller& /*caller*/,
                                                                std::vector<Stamp> stamps) {
  return std::make_unique<DirectComparison>(outbox_, std::move(stamps));
}

}  // namespace penstock::direct
