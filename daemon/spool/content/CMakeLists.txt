penstock_layer(spool/content
  SOURCES call_waiter.cc draft_writer.cc draft_writer_close.cc draft_writer_pack.cc fetch.cc handles.cc loader.cc
          open_files.cc space.cc
  USES penstock_spool_dispatch)
