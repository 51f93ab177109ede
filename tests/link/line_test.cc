// The line of senders that wait for a window.

#include <algorithm>

#include "rig.h"
#include "support/manual_clock.h"

namespace penstock::testing {
namespace {

class Line : public Rig {
 protected:
  Line() : Rig(Wire::memory) {}
};

TEST_F(Line, NoneOf64SendersGetsASecondTurnBeforeAllHaveHadOne) {
  Node& to = receiver();
  std::vector<Node*> senders;
  while (senders.size() < 64) senders.push_back(&sender(to.listener->port()));
  run_until([&] { return to.listener->waiting() == 62 && to.ends.size() == 2; });
  // Each is as greedy as it can be: it yields when its link is closed, and asks again at once.
  for (size_t turn = 0; turn < 128; ++turn) {
    to.ends[turn]->link->close();
    run_until([&] {
      for (Node* const node : senders) {
        if (!node->ends.empty() && node->end().cause) node->dialer->connect();
      }
      return to.listener->waiting() == 62 && to.ends.size() == turn + 3;
    });
  }
  for (const Node* const node : senders) EXPECT_TRUE(node->ends.size() == 2 || node->ends.size() == 3);
}

TEST_F(Line, AFullLineAnswersBusy) {
  link::Settings settings = test_settings();
  settings.links = 1;
  settings.timeouts.heartbeat = 20s;
  Node& to = receiver(settings);
  Node& from = linked_sender(to, settings);
  const auto was_turned_away = [&] { return from.endpoint->counters().dial_failures > 0; };
  std::vector<std::unique_ptr<link::Dialer>> dialers;
  for (size_t i = 1; i <= 257; ++i) {
    dialers.push_back(from.endpoint->dial({{host_, to.listener->port()}}, from));
    dialers.back()->connect();
    run_until([&] { return to.listener->waiting() == i || (i == 257 && was_turned_away()); });
  }
  EXPECT_EQ(to.listener->waiting(), 256U);
  EXPECT_TRUE(std::ranges::any_of(from.failures, [](const Error& cause) {
    return cause.code == link::closed::kBusy && mentions(cause.message, "is full");
  }));
}

TEST_F(Line, AKeyWithdrawnWhileItsHolderWaitsGetsNoMessageThrough) {
  link::Settings settings = test_settings();
  settings.links = 1;
  Node& to = receiver(settings, {test_key(), test_key("old")});
  linked_sender(to);
  Node& late = sender(to.listener->port(), settings, test_key("old"));
  run_until([&] { return to.listener->waiting() == 1; });
  to.endpoint->set_keys({test_key()});
  to.end().link->close();
  run_until([&] { return to.ends.size() == 2 && to.end().cause; });
  EXPECT_EQ(to.end().cause->code, link::closed::kRefused);
  late.dialer->cancel();
}

TEST(EmptyLine, NoStallMakesASenderWaitForAFreeWindow) {
  ManualClock clock;
  const auto loop = must(EventLoop::create(clock));
  MemoryNetwork network(*loop, 1);
  Node to{};
  Node from{};
  to.endpoint = must(network.create_endpoint(test_settings(), link::Role::receiving));
  to.listener = must(to.endpoint->listen({"127.0.0.1"}, to));
  from.endpoint = must(network.create_endpoint(test_settings(), link::Role::sending));
  from.dialer = from.endpoint->dial({{"127.0.0.1"}}, from);
  from.dialer->connect();
  for (int turn = 0; turn < 100 && from.ends.empty(); ++turn) {
    loop->run_once(0s);
    clock.advance(2 * test_settings().timeouts.heartbeat);
  }
  EXPECT_EQ(from.ends.size(), 1U);
  EXPECT_TRUE(from.failures.empty()) << from.failures[0].message;
}

/// The first in line has a loop of its own, which stands still when the only window comes free.
class LineBehindAStalledSender : public Rig {
 protected:
  LineBehindAStalledSender() : Rig(Wire::tcp) {}

  void free_the_window(Duration silence) {
    link::Settings settings = test_settings();
    settings.links = 1;
    settings.timeouts.silence = silence;
    to_ = &receiver(settings);
    linked_sender(*to_);
    first_.endpoint = must(create_endpoint(settings, link::Role::sending, {test_key()}, first_loop_.get()));
    first_.dialer = first_.endpoint->dial({{host_, to_->listener->port()}}, first_);
    first_.dialer->connect();
    run_both_until([&] { return to_->listener->waiting() == 1; });
    second_ = &sender(to_->listener->port());
    run_both_until([&] { return to_->listener->waiting() == 2; });
    loop_->run_once(0ms);                      // Reads its last answer.
    run_for(3 * settings.timeouts.heartbeat);  // The first is asked whether it still waits.
    to_->end().link->close();
    run_until([&] { return to_->pools_full() || to_->ends.size() == 2; });
  }

  void run_both_until(const std::function<bool()>& done) {
    run_until([&] {
      first_loop_->run_once(0ms);
      return done();
    });
  }

  const std::unique_ptr<EventLoop> first_loop_ = must(EventLoop::create());
  Node first_;
  Node* second_ = nullptr;
  Node* to_ = nullptr;
};

TEST_F(LineBehindAStalledSender, WaitsForAnAnswerThatIsOnItsWay) {
  free_the_window(10min);
  run_for(100ms);
  ASSERT_EQ(to_->ends.size(), 1U);
  run_both_until([&] { return !first_.ends.empty(); });
  EXPECT_TRUE(second_->ends.empty());
}

TEST_F(LineBehindAStalledSender, MovesOnAtOnceIfItHangsUp) {
  free_the_window(1h);  // Patience outlasts run_until().
  first_.dialer->cancel();
  run_until([&] { return !second_->ends.empty(); });
  EXPECT_EQ(to_->listener->waiting(), 0U);
}

TEST_F(LineBehindAStalledSender, PassesItOverLongBeforeItLosesItsPlace) {
  free_the_window(20s);
  run_until([&] { return !second_->ends.empty(); });
  EXPECT_EQ(to_->listener->waiting(), 1U);
  to_->end().link->close();
  run_both_until([&] { return !first_.ends.empty(); });
  EXPECT_EQ(first_.endpoint->counters().dial_failures, 0U);
}

}  // namespace
}  // namespace penstock::testing
