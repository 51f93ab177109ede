penstock_layer(spool/content
  SOURCES block_mover.cc call_waiter.cc chores.cc draft_writer.cc draft_writer_close.cc draft_writer_pack.cc
          handles.cc joints.cc live_files.cc loader.cc open_files.cc overflow.cc remote_blocks.cc space.cc
  USES penstock_spool_dispatch)
