#include "send/transfers/question.h"

#include <utility>

#include "send/message_packer.h"

namespace penstock::send {
namespace {

class Question final : public Transfer {
 public:
  Question(TransferContext& context, wire::Request request, OnAnswer on_answer)
      : Transfer(context, Lane::quick), request_(std::move(request)), on_answer_(std::move(on_answer)) {}

  Fill fill(MessagePacker& packer) override {
    if (!packer.has_room(wire::encoded_size_bound(request_))) return Fill::blocked;
    request_.id = context_.expect(*this);
    CHECK(packer.try_add(request_));
    return Fill::finished;
  }

  void on_answer(const wire::Answer& answer) override { on_answer_(answer); }
  bool awaits_reply() const override { return false; }
  void suspend() override { over_ = true; }

 private:
  wire::Request request_;
  const OnAnswer on_answer_;
};

}  // namespace

std::shared_ptr<Transfer> make_question(TransferContext& context, wire::Request request, OnAnswer on_answer) {
  return std::make_shared<Question>(context, std::move(request), std::move(on_answer));
}

}  // namespace penstock::send
