# The receiver's loop, which never blocks.
add_subdirectory(export)

penstock_layer(receive
  SOURCES
    group_sync_budget.cc
    command_router.cc
    export.cc
    link_context.cc
    payload.cc
    receiver.cc
    receiver_id.cc
    refusal.cc
    served_fetch.cc
    served_link.cc
    small_files.cc
    stream.cc
    sum_feeder.cc
    worker_pools.cc
  USES penstock_link penstock_disk penstock_receive_export
  PRIVATE penstock_wire)
