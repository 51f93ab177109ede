#include "send/transfers/bare_request.h"

#include <optional>
#include <utility>

#include "send/message_packer.h"
#include "wire/messages.h"

namespace penstock::send {
namespace {

class BareRequest final : public OperationTransfer {
 public:
  BareRequest(TransferContext& context, spool::Operation operation)
      : OperationTransfer(context, Lane::quick, std::move(operation)) {}

  Fill fill(MessagePacker& packer) override {
    wire::Request request = make_request(0);
    const size_t command_bytes = wire::encoded_size_bound(request);
    if (!packer.has_room(command_bytes)) return Fill::blocked;
    packer.add(command_bytes,
               [self = keep(this), request = std::move(request)](const MessagePacker::Piece&) mutable {
                 return self->make_command(std::move(request));
               });
    return Fill::finished;
  }

  void on_answer(const wire::Answer& answer) override { finish(answer); }
  bool awaits_reply() const override { return sent_; }

 private:
  std::optional<wire::Command> make_command(wire::Request request) {
    if (is_cancelled()) cancel();
    if (is_over()) return std::nullopt;
    sent_ = true;
    request.id = context_.expect(*this);
    return request;
  }

  bool sent_ = false;
};

}  // namespace

std::shared_ptr<OperationTransfer> make_bare_request(TransferContext& context, spool::Operation operation) {
  return std::make_shared<BareRequest>(context, std::move(operation));
}

}  // namespace penstock::send
