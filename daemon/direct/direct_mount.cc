#include "direct/direct_mount.h"

#include "direct/direct_get.h"

namespace penstock::direct {
namespace {

class DirectComparison final : public spool::Comparison {
 public:
  DirectComparison(Errands& errands, std::vector<Stamp> stamps)
      : count_(stamps.size()),
        errand_(errands.post({.kind = spool::OperationKind::compare, .stamps = std::move(stamps)})) {}

  Result<std::optional<std::vector<Likeness>>> collect(Duration longest) override {
    std::optional<spool::Outcome> answer = TRY(errand_->collect(longest));
    if (!answer) return std::nullopt;
    if (answer->findings.likenesses.size() != count_)
      return fail(EPROTO, "the receiver has compared other names");
    return std::move(answer->findings.likenesses);
  }

 private:
  const size_t count_;
  const std::unique_ptr<Errand> errand_;
};

}  // namespace

Result<> DirectMount::start(send::Options options) {
  sender_ = TRY(send::Sender::start(std::move(options), errands_));
  return {};
}

std::vector<std::string> DirectMount::obstacles() {
  std::string problem = sender_->status().problem;
  if (problem.empty()) return {};
  return {std::move(problem)};
}

std::unique_ptr<spool::Jobs> DirectMount::jobs(const spool::Caller& /*caller*/) {
  return std::make_unique<DirectJobs>(errands_, sums_);
}

Result<std::unique_ptr<spool::Get>> DirectMount::get(const spool::Caller& /*caller*/,
                                                     const std::string& path) {
  return begin_get(errands_, path, [this] { return !is_closing_; });
}

Result<std::unique_ptr<spool::Comparison>> DirectMount::compare(const spool::Caller& /*caller*/,
                                                                std::vector<Stamp> stamps) {
  return std::make_unique<DirectComparison>(errands_, std::move(stamps));
}

}  // namespace penstock::direct
