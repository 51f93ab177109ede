penstock_layer(spool/dispatch
  SOURCES dispatcher.cc fences.cc hold_ups.cc in_flight.cc inquiries.cc kept_files.cc loans.cc outcomes.cc
          picker.cc
          remote_calls.cc sender_mailbox.cc sender_state.cc side_operations.cc stream.cc streams.cc
  USES penstock_spool_source penstock_spool_order)
