#include "send/known_storage.h"

#include <gtest/gtest.h>

namespace penstock::testing {
namespace {

using send::KnownStorage;

constexpr bool kInAList = false;
constexpr bool kAlone = true;

KnownStorage having_used_a() {
  KnownStorage known("", "");
  known.use({"a:1", "aa"});
  return {known.encode(), "a:1"};
}

TEST(KnownStorage, TheFirstReceiverSetsTheStandard) {
  EXPECT_TRUE(KnownStorage("", "").admits({"b:1", "bb"}, kInAList));
  const KnownStorage known = having_used_a();
  EXPECT_TRUE(known.admits({"b:1", "aa"}, kInAList));
  EXPECT_FALSE(known.admits({"b:1", "bb"}, kInAList));
  EXPECT_FALSE(known.admits({"b:1", ""}, kInAList));
  EXPECT_FALSE(known.admits({"a:1", "bb"}, kInAList)) << "another receiver has taken the address";
}

TEST(KnownStorage, AWitnessHoldsUntilOneIsMissed) {
  KnownStorage known = having_used_a();
  known.add({"b:1", "bb"});
  known.use({"b:1", "bb"});
  EXPECT_TRUE(KnownStorage(known.encode(), "b:1").admits({"a:1", "aa"}, kInAList));
  known.remove({"a:1", "aa"});
  EXPECT_FALSE(known.admits({"a:1", "aa"}, kInAList));
}

TEST(KnownStorage, NewStorageAtTheReceiverInUseNeedsAPersonsWordAndEndsWhatWasKnown) {
  KnownStorage known = having_used_a();
  known.add({"b:1", "bb"});
  const KnownStorage::Claim moved{"a:1", "new", true};
  EXPECT_FALSE(known.admits(moved, kInAList));
  ASSERT_TRUE(known.admits(moved, kAlone));
  EXPECT_TRUE(known.use(moved));
  EXPECT_FALSE(known.admits({"b:1", "bb"}, kInAList));
}

TEST(KnownStorage, AReceiverThatCannotTellJustNowForgetsNothing) {
  KnownStorage known = having_used_a();
  known.add({"b:1", "bb"});
  known.use({"a:1", "", true});
  EXPECT_TRUE(known.admits({"b:1", "bb"}, kInAList));
}

TEST(KnownStorage, ALedgerOfAnEarlierFormatKeepsToItsLastAddress) {
  const KnownStorage known("", "a:1");
  EXPECT_TRUE(known.admits({"a:1", "aa"}, kInAList));
  EXPECT_TRUE(known.admits({"c:1", "aa", true}, kInAList)) << "the same receiver at another address";
  EXPECT_FALSE(known.admits({"b:1", "bb"}, kInAList));
}

}  // namespace
}  // namespace penstock::testing
