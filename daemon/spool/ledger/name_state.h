#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "spool/api/types.h"

namespace penstock::spool {

/// When something is to be looked at, in milliseconds of the monotonic clock; recovery resets them all.
using Due = int64_t;

/// What a name still owes the destination beyond the steps in the queue, and when that enters the queue.
///
///   transition           for example                      content                attributes  turn
///   (a new name)         touch f                          unsent
///   content_changed      echo x > f                       current -> outdated
///   attributes_changed   chmod 600 f                                             owed
///   content_enqueued     its turn has come                current
///   content_given_up     penstock discard f               outdated -> current
///   attributes_passed    they entered the queue, or were                         not owed
///                        discarded
///   start_over           its first step was withdrawn     unsent
///   settle_until         any change, once f is closed                                        settling
///   hurry                penstock wait; a full spool                                         urgent
///   withhold             mv f f.part, which `hold` names                                     withheld
///   end_turn             it owes nothing that can be sent                                    idle
///
/// The ledger stores these enumerations by number: add to them, never renumber.
class NameState {
 public:
  enum class Content {
    unsent = 0,    ///< The destination does not have the name, and no step will give it.
    current = 1,   ///< It has the name with the present content, or steps will bring that.
    outdated = 2,  ///< The same, but with an earlier content.
  };

  /// In the order in which they enter the queue.
  enum class Turn {
    idle = 0,
    urgent = 1,
    urgent_directory = 2,  ///< A directory's attributes go after its content.
    settling = 3,
    withheld = 4,  ///< Never, unless it is renamed.
  };

  /// Whether the destination has the name, or steps in the queue will give it.
  bool is_promised() const { return content_ != Content::unsent; }
  bool owes_content() const { return content_ != Content::current; }
  bool owes_attributes() const { return owes_attributes_; }

  void content_changed() {
    if (content_ == Content::current) content_ = Content::outdated;
  }
  void content_enqueued() { content_ = Content::current; }
  void content_given_up() {
    if (content_ == Content::outdated) content_ = Content::current;
  }
  void start_over() { content_ = Content::unsent; }
  void attributes_changed() { owes_attributes_ = true; }
  void attributes_passed() { owes_attributes_ = false; }

  Turn turn() const { return turn_; }
  bool is_idle() const { return turn_ == Turn::idle; }
  bool is_settling() const { return turn_ == Turn::settling; }
  bool is_withheld() const { return turn_ == Turn::withheld; }
  /// While it is settling: until when.
  Due due() const { return due_; }
  /// Whether it will bring the queue a change that was made by the time that `ticket` was taken.
  bool will_bring(Id ticket) const { return !is_idle() && !is_withheld() && change_id_ <= ticket; }

  void settle_until(Due due) { set_turn(Turn::settling, due); }
  void hurry(bool is_directory) { set_turn(is_directory ? Turn::urgent_directory : Turn::urgent); }
  void withhold() { set_turn(Turn::withheld); }
  void end_turn() {
    set_turn(Turn::idle);
    change_id_ = 0;
    changed_ns_ = 0;
    ticket_ = 0;
  }

  /// An id taken at the oldest change that it owes, and the time of that change; both 0 while it is idle.
  Id change_id() const { return change_id_; }
  int64_t changed_ns() const { return changed_ns_; }
  /// Keeps the older of this change and the one that it has.
  void note_change(Id change_id, int64_t changed_ns) {
    if (change_id_ != 0 && change_id_ <= change_id) return;
    change_id_ = change_id;
    changed_ns_ = changed_ns;
  }

  /// An id taken when it last got its content or its place. As a barrier it waits for what came before.
  Id ticket() const { return ticket_; }
  void take_ticket(Id ticket) { ticket_ = std::max(ticket_, ticket); }

  /// Created the way mkstemp() does it, and not renamed since. Such a name settles for longer.
  bool is_made_like_temporary() const { return made_like_temporary_; }
  void made_like_temporary() { made_like_temporary_ = true; }
  /// Settling starts anew, lest a file that was slow to get here enter the queue under a passing name.
  void renamed(int64_t now_ns) {
    made_like_temporary_ = false;
    if (change_id_ != 0) changed_ns_ = now_ns;
  }

  /// For the ledger, which stores them in this order.
  static auto fields(auto& s) {
    return std::tie(s.content_, s.owes_attributes_, s.made_like_temporary_, s.turn_, s.due_, s.change_id_,
                    s.changed_ns_, s.ticket_);
  }

 private:
  void set_turn(Turn turn, Due due = 0) {
    turn_ = turn;
    due_ = due;
  }

  Content content_ = Content::unsent;
  bool owes_attributes_ = false;
  bool made_like_temporary_ = false;
  Turn turn_ = Turn::idle;
  Due due_ = 0;
  Id change_id_ = 0;
  int64_t changed_ns_ = 0;
  Id ticket_ = 0;
};

}  // namespace penstock::spool
