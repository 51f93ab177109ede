penstock_layer(spool/dispatch
  SOURCES dispatcher.cc fences.cc hold_ups.cc in_flight.cc outcomes.cc picker.cc previews.cc remote_calls.cc
          sender_mailbox.cc sender_state.cc
  USES penstock_spool_order)
