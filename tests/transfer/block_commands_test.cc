// A peer sends commands about blocks that are malformed or out of place.

#include <gtest/gtest.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/digest.h"
#include "base/kept_name.h"
#include "base/units.h"
#include "block_work.h"
#include "rig.h"
#include "scripted_peer.h"
#include "support/files.h"
#include "wire/messages.h"

namespace penstock::testing {
namespace {

class ScriptedBlocks : public ScriptedPeer {
 protected:
  wire::Begin batch(bool is_new = false) const {
    wire::Begin command = begin(0);
    command.growing = command.batch = true;
    command.request.kept = kept;
    command.kept_is_new = is_new;
    return command;
  }
  const KeptName kept{std::string(16, 'z'), 77};
};

TEST_F(ScriptedBlocks, MalformedCommandsCostTheLinkAndNothingElse) {
  wire::Begin sealed_batch = batch(true);
  sealed_batch.growing = false;
  wire::Begin resumed_batch = batch(true);
  resumed_batch.resume = true;
  wire::Begin shrinking = begin(4);
  shrinking.request.extension = wire::Extension{{5, 0, Digest()}, Digest()};
  const std::vector<wire::Command> commands{
      sealed_batch,
      resumed_batch,
      shrinking,
      wire::Request{.id = 1, .action = wire::Action::keep, .path = "f"},
      wire::Request{.id = 1, .action = wire::Action::release},
      wire::Request{.id = 1, .action = wire::Action::release, .kept = KeptName{"short", 1}},
      wire::Request{.id = 1, .action = wire::Action::fetch, .path = "f", .offset = 1, .length = UINT64_MAX},
      wire::EndBatch{9, 1, {kMaxFileBytes / kBlockBytes}},
      wire::EndBatch{9, 1, std::vector<uint64_t>(wire::kMaxRanges + 1)},
      wire::Borrow{9, KeptName{"", 1}},
      wire::Borrow{9, std::nullopt, {{1, UINT64_MAX}}},
      wire::Borrow{9, std::nullopt, std::vector<Extent>(wire::kMaxRanges + 1)}};
  for (const wire::Command& command : commands) {
    say_hello();
    say({command});
    run_until([&] { return closed || !heard.empty(); });
    EXPECT_TRUE(heard.empty());
  }
  EXPECT_EQ(listing(), Paths{});
  EXPECT_TRUE(done(file("f", "content")));
}

TEST_F(ScriptedBlocks, CommandsOutOfPlaceCostTheirStreamButNoKeptFile) {
  say_hello();
  say({batch(true), wire::Data{9, 0, 4, 0}, wire::EndBatch{9, 1}}, "four");
  EXPECT_EQ(hear<wire::Inventory>().blocks.size(), 1U);
  EXPECT_EQ(hear<wire::Answer>().kind, wire::AnswerKind::done);
  const std::vector<std::vector<wire::Command>> scripts{
      {batch(), wire::End{9, digest_of("four")}},
      {batch(), wire::Borrow{9, kept, {{0, 4}}}},
      {batch(), wire::Data{9, kMiB, 4, 0}, wire::Data{9, 0, 4, 0}, wire::EndBatch{9, 1}},
      {begin(4), wire::Borrow{9, kept, {{0, 5}}}},
      // These ends are another batch's, and no batch's.
      {batch(), wire::EndBatch{9, 2}, wire::End{9, digest_of("four")}},
      {begin(4), wire::EndBatch{9, 1}, wire::Data{9, 4, 4, 0}}};
  for (const std::vector<wire::Command>& script : scripts) {
    say(script, "more");
    EXPECT_EQ(hear<wire::Answer>().error.code, EPROTO);
    EXPECT_EQ(listing(), (Paths{directory_of(kept), hidden_name_of(kept)}));
    EXPECT_TRUE(read_file(there(hidden_name_of(kept))).starts_with("four"));
  }
}

TEST_F(ScriptedBlocks, AnAnswerBeforeTheEndOfABatchConfirmsNothing) {
  serve();
  outbox().is_paused = true;
  Work work = batch_of(file("f", noise(kMiB)), 0, 1);
  work.operation.kept = kept;
  start(work);
  say({wire::Answer{hear<wire::Begin>().request.id, wire::AnswerKind::done}});
  EXPECT_EQ(await(work.operation.id).kind, Kind::refused);
}

}  // namespace
}  // namespace penstock::testing
