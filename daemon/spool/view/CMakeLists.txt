penstock_layer(spool/view
  SOURCES creations.cc destination_listing.cc foreign_nodes.cc link_counts.cc lookups.cc overlay.cc
          remote_files.cc
  USES penstock_spool_content)
