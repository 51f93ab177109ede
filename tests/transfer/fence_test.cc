// The receiver's half of the fence between receivers.

#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "scripted_peer.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;

/// A scripted sender that knows the fence.
class Fence : public ScriptedPeer {
 protected:
  wire::Welcome join(char writer = 'z') { return say_hello(writer, Capabilities::own()); }
  void pong() { say({wire::Pong{hear<wire::Ping>().number}}); }
  bool stays_silent() {
    run_for(100ms);
    return heard.empty();
  }

  static wire::Request small_file(uint64_t id, std::string path) {
    return {.id = id,
            .path = std::move(path),
            .attributes = {S_IFREG | 0644},
            .version = id,
            .size_bytes = 4,
            .digest = digest_of("four")};
  }
  static wire::Request new_directory() {
    return {.id = 1,
            .action = wire::Action::directory,
            .path = "d",
            .attributes = {S_IFDIR | 0755},
            .version = 9};
  }
  wire::Answer fence(std::string path) {
    say({wire::Request{.id = 2,
                       .action = wire::Action::fence,
                       .path = std::move(path),
                       .version = 9,
                       .fenced_writer = std::string(16, 'z')}});
    return hear<wire::Answer>();
  }

  static std::string temporary_name() {
    return fmt::format("{}{}-9", kTemporaryPrefix, to_hex(std::string(16, 'z')));
  }
  std::string guard_path() const { return there(temporary_name() + ".guard"); }
  /// As another receiver would.
  Fd hold_guard() const {
    Fd guard = must(open_path(guard_path(), O_RDWR | O_CREAT, 0600));
    CHECK(::flock(guard.get(), LOCK_EX) == 0);
    return guard;
  }
};

TEST_F(Fence, AFileWaitsForAPingThatFollowsItsTemporary) {
  join();
  say({small_file(1, "one")}, "four");
  const wire::Ping first = hear<wire::Ping>();
  EXPECT_EQ(listing(), Paths{"TEMPORARY"});
  say({small_file(2, "two")}, "four");
  const wire::Ping second = hear<wire::Ping>();
  run_until([&] { return receiver().status().held_buffers == 0; });
  say({wire::Pong{first.number}});
  EXPECT_EQ(hear<wire::Answer>().id, 1);
  EXPECT_TRUE(stays_silent());
  EXPECT_EQ(listing(), (Paths{"TEMPORARY", "one"}));
  say({wire::Pong{second.number}});
  EXPECT_EQ(hear<wire::Answer>().kind, wire::AnswerKind::done);
  EXPECT_EQ(listing(), (Paths{"one", "two"}));
}

TEST_F(Fence, FewPingsAreOutAndOneServesMany) {
  join();
  constexpr size_t kFiles = 12;
  for (size_t id = 1; id <= kFiles; ++id) {
    say({small_file(id, std::to_string(id))}, "four");
    run_until([&] { return listing().size() == id && receiver().status().held_buffers == 0; });
    run_for(5ms);
  }
  EXPECT_LE(heard.size(), 4);
  size_t pings = 0;
  for (size_t answers = 0; answers < kFiles;) {
    run_until([&] { return !heard.empty(); });
    if (std::holds_alternative<wire::Ping>(heard.front())) {
      pong();
      ++pings;
    } else {
      EXPECT_EQ(hear<wire::Answer>().kind, wire::AnswerKind::done);
      ++answers;
    }
  }
  EXPECT_LE(pings, 5);
}

TEST_F(Fence, AStreamIsPingedAtItsStartAndEndsOnlyAfterTheAnswer) {
  join();
  say({begin(4)});
  const wire::Ping ping = hear<wire::Ping>();
  say({wire::Data{9, 0, 4, 0}, wire::End{9, digest_of("four")}}, "four");
  EXPECT_TRUE(stays_silent());
  EXPECT_EQ(listing(), Paths{"TEMPORARY"});
  say({wire::Pong{ping.number}});
  EXPECT_EQ(hear<wire::Answer>().kind, wire::AnswerKind::done);
  EXPECT_TRUE(holds("f", "four"));
}

TEST_F(Fence, AnOperationIsGuardedUntilJustBeforeItsAnswer) {
  join();
  say({new_directory()});
  const wire::Ping ping = hear<wire::Ping>();
  EXPECT_TRUE(stays_silent());
  EXPECT_EQ(listing(), Paths{"TEMPORARY"});
  EXPECT_NE(::flock(must(open_path(guard_path(), O_RDWR)).get(), LOCK_EX | LOCK_NB), 0);
  say({wire::Pong{ping.number}});
  EXPECT_EQ(hear<wire::Answer>().kind, wire::AnswerKind::done);
  EXPECT_EQ(listing(), Paths{"d"});
}

TEST_F(Fence, ARefusedReplayTakesItsOldGuardAlong) {
  join();
  write_file(there("d"), "in the way");
  write_file(guard_path(), "");
  say({new_directory()});
  pong();
  EXPECT_EQ(hear<wire::Answer>().error.code, ENOTDIR);
  EXPECT_EQ(listing(), Paths{"d"});
}

TEST_F(Fence, WithoutAGuardThePingAloneDecides) {
  must(make_directories(guard_path(), 0755));
  join();
  say({new_directory()});
  const wire::Ping ping = hear<wire::Ping>();
  EXPECT_TRUE(stays_silent());
  say({wire::Pong{ping.number}});
  EXPECT_EQ(hear<wire::Answer>().kind, wire::AnswerKind::done);
}

TEST_F(Fence, NothingHappensOrStaysIfTheLinkEndsUnanswered) {
  const std::vector<std::vector<wire::Command>> scripts{
      {small_file(1, "f")},
      {new_directory()},
      {begin(4), wire::Data{9, 0, 4, 0}, wire::End{9, digest_of("four")}}};
  join();
  for (const std::vector<wire::Command>& script : scripts) {
    say(script, "four");
    hear<wire::Ping>();
    join();  // This is answered only when the old link's work is over.
    EXPECT_EQ(listing(), Paths{});
  }
}

TEST_F(Fence, AStreamThatWasUnderWayStaysToBeResumed) {
  join();
  say({begin(8), wire::Data{9, 0, 4, 0}}, "four");
  pong();
  say({small_file(2, "later")}, "four");
  hear<wire::Ping>();
  join();
  EXPECT_EQ(temporary(), there(temporary_name()));
  EXPECT_EQ(listing(), Paths{"TEMPORARY"});
}

TEST_F(Fence, AReplayThatFindsItsFileSetsNoModeUnasked) {
  ASSERT_TRUE(done(file("f", "four", 0600)));
  wire::Begin replay{small_file(9, "f"), true};
  replay.request.attributes.mtime_ns = kSomeTimeNs;
  join();
  say({replay});
  hear<wire::Ping>();
  join();
  EXPECT_EQ(mode_there("f"), 0600);
  EXPECT_EQ(listing(), Paths{"f"});
  say({replay});
  pong();
  EXPECT_EQ(hear<wire::Answer>().kind, wire::AnswerKind::done);
  EXPECT_EQ(mode_there("f"), 0644);
  EXPECT_EQ(listing(), Paths{"f"});
}

TEST_F(Fence, AnAnswerToNoPingCostsTheLink) {
  join();
  say({wire::Pong{1}});
  run_until([&] { return closed; });
}

TEST_F(Fence, OneThatAnswersNoPingLosesItsWindow) {
  receiving.link.links = 1;
  join();
  say({new_directory()});
  hear<wire::Ping>();
  EXPECT_TRUE(done(file("f", "content")));
  run_until([&] { return listing() == Paths{"f"}; });
}

TEST_F(Fence, AFencedFileCannotBePublished) {
  join();
  say({begin(4), wire::Data{9, 0, 4, 0}}, "four");
  pong();
  EXPECT_EQ(fence("f").kind, wire::AnswerKind::done);
  say({wire::End{9, digest_of("four")}});
  EXPECT_EQ(hear<wire::Answer>().error.code, ESTALE);
  EXPECT_EQ(listing(), Paths{});
}

TEST_F(Fence, AHeldGuardRefusesAndAnIdleOneGoes) {
  Fd guard = hold_guard();
  join('y');
  const Error refusal = fence("d").error;
  EXPECT_EQ(refusal.code, EBUSY);
  EXPECT_TRUE(mentions(refusal.message, "stop or kill"));
  EXPECT_EQ(listing(), Paths{"TEMPORARY"});
  guard = Fd();
  EXPECT_EQ(fence("d").kind, wire::AnswerKind::done);
  EXPECT_EQ(listing(), Paths{});
}

TEST_F(Fence, WhatIsMissingIsDoneAndNothingElseIsTouched) {
  write_file(there("f"), "content");
  ASSERT_EQ(::symlink(".", there("link").c_str()), 0);
  join('y');
  for (const char* path : {"", "f", "f/below", "link", "link/below", "no/such/path"}) {
    EXPECT_EQ(fence(path).kind, wire::AnswerKind::done) << path;
  }
  EXPECT_EQ(fence("../outside").kind, wire::AnswerKind::refused);
  EXPECT_EQ(listing(), (Paths{"f", "link"}));
}

TEST_F(Fence, AStartRemovesIdleGuardsOfAnyAge) {
  const Fd held = hold_guard();
  write_file(there(std::string(kTemporaryPrefix) + "00-1.guard"), "");
  receiver();
  run_until([&] { return listing().size() == 1; });
  run_for(100ms);
  EXPECT_EQ(temporary(), guard_path());
}

TEST_F(Fence, AReceiverKeepsItsIdAndSharesItWithNoOther) {
  const std::string id = join().receiver_id;
  EXPECT_NE(id, "");
  restart_receiver();
  EXPECT_EQ(join().receiver_id, id);
  ASSERT_EQ(::rename(receiving.state_directory.c_str(), (scratch / "former").c_str()), 0);
  restart_receiver();
  const std::string successor = join().receiver_id;
  EXPECT_NE(successor, id);
  sending.peers[0].port = ++receiving.listen.port;
  restart_receiver();
  EXPECT_NE(join().receiver_id, successor);
}

TEST_F(Fence, AnOlderSenderIsNotPingedAndItsStatusSaysSo) {
  say_hello();
  say({small_file(1, "f"), new_directory()}, "four");
  EXPECT_EQ(hear<wire::Answer>().kind, wire::AnswerKind::done);
  EXPECT_EQ(hear<wire::Answer>().kind, wire::AnswerKind::done);
  EXPECT_EQ(receiver().status().senders.at(0).missing_protections, Capabilities().missing_protections());
}

}  // namespace
}  // namespace penstock::testing
