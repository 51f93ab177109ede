#include "send/hello.h"

#include <unistd.h>

#include <array>
#include <utility>
#include <variant>

#include "base/capabilities.h"
#include "link/link.h"

namespace penstock::send {

wire::Hello make_hello(const Options& options, spool::Writer writer, std::string spool_id) {
  std::array<char, 256> node{};
  ::gethostname(node.data(), node.size() - 1);
  return {.writer_id = std::move(writer.id),
          .export_name = options.export_name,
          .subdirectory = options.subdirectory,
          .node = node.data(),
          .capabilities = Capabilities::own(),
          .spool_id = std::move(spool_id),
          .last_receiver = std::move(writer.last_receiver),
          .writer_id_elsewhere = std::move(writer.id_elsewhere),
          .has_standby = options.peers.size() > 1};
}

Result<wire::Welcome> read_welcome(const wire::Command& command) {
  if (const auto* answer = std::get_if<wire::Answer>(&command);
      answer && answer->kind == wire::AnswerKind::refused) {
    return fail(answer->error);
  }
  const auto* welcome = std::get_if<wire::Welcome>(&command);
  if (welcome == nullptr) return fail(EPROTO, "the receiver did not answer the hello. Upgrade both nodes.");
  if (welcome->version != wire::kVersion) {
    return fail(link::closed::kVersion,
                "the receiver speaks protocol version {} and the sender {}. Upgrade the older one.",
                welcome->version, wire::kVersion);
  }
  return *welcome;
}

}  // namespace penstock::send
